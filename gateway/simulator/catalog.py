"""The models that the simulator knows, and the routes that describe them."""

from types import MappingProxyType

import msgspec

from gateway.simulator.errors import GoogleError, invalid
from gateway.simulator.routes import Route

DEFAULT_PAGE_SIZE = 50
_GENERATION = ("generateContent", "streamGenerateContent", "countTokens")
_EMBEDDING = ("embedContent", "batchEmbedContents", "predict", "countTokens")
_LIVE = ("bidiGenerateContent",)


class Model(msgspec.Struct, frozen=True):
    id: str
    methods: tuple[str, ...] = _GENERATION
    alias_of: str = ""
    thinks: bool = True
    takes_instructions: bool = True
    needs_signatures: bool = True
    reports_usage: bool = True

    @property
    def version(self) -> str:
        return self.alias_of or self.id


_CURRENT = (
    "gemini-3.8-flash",
    "gemini-3.7-flash",
    "gemini-3.6-flash",
    "gemini-3.5-flash",
    "gemini-3.5-flash-lite",
    "gemini-3.1-flash-lite",
    "gemini-3-flash-preview",
    "gemini-3.1-pro-preview",
    "gemini-4-carbon",
    "gemini-4-argon",
    "gemini-4-neon",
    "gemini-4-hydrogen",
    "gemini-helium",
    "gemini-3-pro-image",
    "gemini-3.1-flash-image",
    "gemini-nano-banana-2.1",
    "gemini-experimental",
)
_OLDER = ("gemini-2.5-pro", "gemini-2.5-flash", "gemini-2.5-flash-lite")
_PLAIN = ("gemma-3-27b-it", "gemini-2.5-flash-preview-tts")
_ALL = (
    *(Model(name) for name in _CURRENT),
    *(Model(name, needs_signatures=False) for name in _OLDER),
    *(Model(n, thinks=False, takes_instructions=False, needs_signatures=False) for n in _PLAIN),
    Model("gemini-flash-latest", alias_of="gemini-3.6-flash"),
    Model("gemini-3.8-live", _LIVE),
    Model("gemini-4-live", _LIVE),
    Model("gemini-embedding-2", _EMBEDDING, thinks=False),
    Model("gemini-embedding-001", _EMBEDDING, thinks=False, reports_usage=False),
)
MODELS = MappingProxyType({model.id: model for model in _ALL})


def find_model(route: Route) -> Model:
    model = MODELS.get(route.model)
    if model and _is_offered(model, route) and (not route.method or route.method in model.methods):
        return model
    if route.vertex:
        name = f"publishers/google/models/{route.model}"
        raise GoogleError(404, f"Publisher Model `{name}` was not found.")
    raise GoogleError(
        404,
        f"models/{route.model} is not found for API version {route.version}, "
        f"or is not supported for {route.method or 'getModel'}.",
    )


def describe(model: Model, route: Route) -> dict[str, object]:
    if route.vertex:
        return {"name": f"publishers/google/models/{model.id}", "versionId": "default"}
    embeds = model.methods == _EMBEDDING
    unlisted = ("streamGenerateContent", "batchEmbedContents", "predict")
    return {
        "name": f"models/{model.id}",
        "version": "001",
        "displayName": f"{model.id} (simulated)",
        "inputTokenLimit": 8192 if embeds else 1_048_576,
        "outputTokenLimit": 1 if embeds else 65_536,
        "supportedGenerationMethods": [name for name in model.methods if name not in unlisted],
        "thinking": model.thinks,
    }


def list_page(route: Route, page_size: str, page_token: str) -> dict[str, object]:
    """A page of models. A page token is the id of the model that begins its page."""
    offered = [model.id for model in _ALL if _is_offered(model, route)]
    if page_size and not (page_size.isdecimal() and len(page_size) < 10):
        raise invalid(f"Invalid value at 'page_size' (TYPE_INT32), \"{page_size}\"")
    if page_token and page_token not in offered:
        raise invalid("Invalid page token.")
    start = offered.index(page_token) if page_token else 0
    end = start + (int(page_size or 0) or DEFAULT_PAGE_SIZE)
    models = [describe(MODELS[name], route) for name in offered[start:end]]
    page: dict[str, object] = {"publisherModels" if route.vertex else "models": models}
    if end < len(offered):
        page["nextPageToken"] = offered[end]
    return page


def _is_offered(model: Model, route: Route) -> bool:
    return not (route.stable_only and (model.alias_of or "preview" in model.id))
