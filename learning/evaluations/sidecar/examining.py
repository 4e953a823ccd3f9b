"""All that is made of an event in memory: its checks, its receipts, and the content to keep."""

from collections.abc import Iterator
from typing import Any

import msgspec

from learning.evaluations.checks import DeterministicCheck, run_checks
from learning.evaluations.redaction import Redactor
from learning.evaluations.sidecar.event import (
    MAX_PARTS,
    ContentPolicy,
    GeminiContent,
    GeminiPart,
    GeminiUsage,
    SidecarEvent,
)
from learning.evaluations.sidecar.images import EventImages, ImageReceipt
from learning.evidence.exchange import Exchange
from learning.evidence.keys import EndpointKeys
from learning.judges.cases import Case
from ledger.database.rows import View
from ledger.errors import InvalidError

_encode = msgspec.json.Encoder(order="deterministic").encode


class TextReceipt(View, frozen=True):
    """Of a text, or of a function call or result as JSON."""

    place: str
    # Equal texts on one endpoint have equal hashes. A plain one would confirm a guess at the text.
    keyed_hash: str
    size_bytes: int


class Capture(View, frozen=True):
    """What is kept of every event. It holds no content."""

    model: str
    trace_id: str | None
    agent_revision_id: str | None
    content_policy: ContentPolicy
    # Of the original call, as the sender reports it.
    provider_usage: GeminiUsage | None
    texts: list[TextReceipt]
    images: list[ImageReceipt]
    # Credentials that were removed before anything was stored.
    redacted_secrets: int
    checks: list[DeterministicCheck]


def examine(keys: EndpointKeys, event: SidecarEvent) -> tuple[Capture, Exchange]:
    request, response = map(msgspec.to_builtins, (event.gemini_request, event.gemini_response))
    images, texts = EventImages(), []
    for index, (place, part, plain) in enumerate(_parts(event, request, response)):
        if index == MAX_PARTS:
            raise InvalidError(f"An event can have {MAX_PARTS} parts in all.")
        if len(plain) != 1:
            raise InvalidError(f"The part at `{place}` must have exactly one field.")
        if part.inline_data:
            plain["inlineData"] = msgspec.to_builtins(images.add_inline(place, part.inline_data))
        elif part.file_data:
            plain["fileData"] = msgspec.to_builtins(images.add_reference(place, part.file_data))
        else:
            text = _encode(plain) if part.text is None else part.text.encode()
            texts.append(TextReceipt(place, keys.digest(text).hex(), len(text)))
    if event.semantic and any(each.uri for each in images.receipts):
        raise InvalidError(
            "The gateway fetches no URL, so it cannot score an image that is only a reference. "
            "Send its bytes as `inlineData`.",
            code="image_not_inline",
        )
    checks = run_checks(Case("", _encode(request), _encode(response)), event.redactions)
    redactor = Redactor()
    request, response = redactor.redact([request, response])
    capture = Capture(
        model=event.model.strip().removeprefix("models/"),
        trace_id=event.trace_id,
        agent_revision_id=event.agent_revision_id,
        content_policy=event.content_policy,
        provider_usage=event.gemini_response.usage_metadata,
        texts=texts,
        images=images.receipts,
        redacted_secrets=redactor.secrets,
        checks=checks,
    )
    # Not sorted: the order of a schema's properties means something.
    sent, answered = msgspec.json.encode(request), msgspec.json.encode(response)
    return capture, Exchange(sent, None, event.session_id, 200, "unary", answered)


def _parts(
    event: SidecarEvent, request: Any, response: Any
) -> Iterator[tuple[str, GeminiPart, dict[str, Any]]]:
    """Each part's place, the part, and the object that stands for it in `request` or `response`."""
    contents: list[tuple[str, GeminiContent, Any]] = []
    if instruction := event.gemini_request.system_instruction:
        place = "geminiRequest.systemInstruction"
        contents.append((place, instruction, request["systemInstruction"]))
    for index, turn in enumerate(event.gemini_request.contents):
        contents.append((f"geminiRequest.contents[{index}]", turn, request["contents"][index]))
    for candidate in event.gemini_response.candidates:
        if candidate.content:
            place = "geminiResponse.candidates[0].content"
            contents.append((place, candidate.content, response["candidates"][0]["content"]))
    for place, content, plain in contents:
        for index, part in enumerate(content.parts):
            yield f"{place}.parts[{index}]", part, plain["parts"][index]
