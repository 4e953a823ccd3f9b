"""The phases that decide whether a call may go on: authenticate, admit and limit."""

import asyncio
import re
from urllib.parse import parse_qs

import msgspec

from gateway.limits.limiter import LimitReachedError
from gateway.proxy.allowance import UNCOUNTED_BYTES
from gateway.proxy.call import Call, Gateway
from gateway.proxy.dialect import Request
from gateway.proxy.downstream import Downstream
from gateway.proxy.ownership import go_to_holder
from gateway.proxy.refusal import RefusalError
from gateway.proxy.snapshot import Pool
from gateway.proxy.stored_interactions import join_conversation
from gateway.proxy.tickets import redeem_ticket
from gateway.upstream.credential import Credential
from ledger.accounts.google_secrets import API_KEY, GoogleSecret
from ledger.accounts.tokens import PREFIXES, digest_of
from ledger.prices.cost import estimated_usage
from wire.request import BodyError
from wire.resource_routes import CHUNK_PATH
from wire.routes import GENERATIONS, Route

DEFAULT_DEADLINE_SECONDS = 600
MAX_DEADLINE_SECONDS = 3600
MAX_SESSION_ID_BYTES = 256
# A larger body is parsed in a thread, which lets other calls run between its steps.
# Only a native generation is this quick for its size: other bodies are walked value by value.
_INLINE_PARSE_BYTES = 2 * 1024 * 1024

_FORWARDED_HEADERS = frozenset(
    {
        b"api-revision",
        b"user-agent",
        b"x-goog-api-client",
        b"x-server-timeout",
        b"x-vertex-ai-llm-request-type",
        b"x-vertex-ai-llm-shared-request-type",
    }
)
_CHECKED_HEADERS = frozenset(
    {b"content-encoding", b"x-dharma-evidence-role", b"x-dharma-session-id", b"x-server-timeout"}
)
_SECONDS = re.compile(rb"[0-9]{1,9}(?:\.[0-9]{1,9})?")
_KEY_PREFIX = PREFIXES["gateway"].encode()
_OUR_PREFIXES = tuple(PREFIXES.values())
_NO_POOL = Pool()


async def authenticate(gateway: Gateway, call: Call) -> None:
    key = presented_key(call.downstream)
    if key:
        digest = digest_of(key)
    elif call.downstream.path == CHUNK_PATH:
        digest = (await redeem_ticket(gateway, call))[1].digest
    else:
        message = "Send a gateway key as x-goog-api-key, as ?key= or as a Bearer token."
        raise RefusalError(401, "API_KEY_MISSING", message)
    callers = gateway.keeper.snapshot.callers
    if digest not in callers and (not key or key.startswith(_KEY_PREFIX)):
        await gateway.keeper.catch_up()
    if (caller := callers.get(digest)) is None:
        message = (
            f"API key not valid. Use a live gateway key; it starts with {PREFIXES['gateway']}."
        )
        raise RefusalError(401, "API_KEY_INVALID", message)
    if caller.tenant.suspended:
        raise RefusalError(403, "ORGANIZATION_SUSPENDED", "This key's organization is suspended.")
    call.caller = caller


async def admit(gateway: Gateway, call: Call) -> None:
    """Check all that needs no body first, so that a doomed upload is refused at once."""
    downstream = call.downstream
    route = _find_route(gateway, call)
    _read_headers(call)
    call.shared = _choose_credentials(gateway, call, route)

    # A chunk's body is left for its handler to pass on as it arrives.
    data = b"" if route.operation == "uploadChunk" else downstream.connection.whole_body()
    if data is None:
        call.request_memory = gateway.request_memory.share(call.caller.tenant.id)
        data = await downstream.read_body(call.request_memory, gateway.settings.stall_seconds)
    try:
        if len(data) <= UNCOUNTED_BYTES or (
            len(data) <= _INLINE_PARSE_BYTES and route.operation in GENERATIONS
        ):
            request = call.dialect.parse(route, downstream.query, data)
        else:
            request = await asyncio.to_thread(call.dialect.parse, route, downstream.query, data)
    except BodyError as error:
        raise RefusalError(400, "INVALID_JSON", f"Invalid JSON payload received. {error}") from None
    if (tier := call.upstream_headers.get("x-vertex-ai-llm-shared-request-type")) is not None:
        request = _at_tier(request, tier)
    call.request = request
    if request.route is not route:
        require_allowed_model(call, request.route.model)
    if request.unpriced_feature and call.funding == "managed":
        raise _needs_own_credential(request.unpriced_feature)
    if request.references:
        await go_to_holder(gateway, call, request.references)
        if request.follows and call.caller.endpoint.enrolment:
            await join_conversation(gateway, call, request.follows)
    if request.handler is not None:
        await request.handler.admit(gateway, call)


async def limit(gateway: Gateway, call: Call) -> None:
    limits, demand = call.caller.limits, call.request.demand
    if not (limits.requests_per_minute or limits.tokens_per_minute or limits.concurrency):
        return
    tokens = estimated_usage(demand).input_tokens if demand and limits.tokens_per_minute else 0
    try:
        call.admission = await gateway.limits.limiter.admit(call.caller.key_id, limits, tokens)
    except LimitReachedError as error:
        what = error.limit_name.replace("_", " ").replace("concurrency", "calls at once")
        raise RefusalError(
            429,
            "RATE_LIMIT_EXCEEDED",
            f"This key has reached its limit of {error.limit} {what}.",
            retry_after_seconds=error.retry_after_seconds,
            metadata={"limitName": error.limit_name, "limit": str(error.limit)},
        ) from None


def presented_key(downstream: Downstream) -> bytes | None:
    if key := downstream.headers.get(b"x-goog-api-key"):
        return key
    if keys := parse_qs(downstream.query.decode()).get("key"):
        return keys[0].encode()
    scheme, _, token = downstream.headers.get(b"authorization", b"").partition(b" ")
    return token.strip() if scheme.lower() == b"bearer" else None


def _at_tier(request: Request, tier: str) -> Request:
    """Any of Vertex's tiers but `flex` may be served at the priority price."""
    if request.demand is None or tier.lower() == "flex":
        return request
    demand = msgspec.structs.replace(request.demand, priority=True)
    return msgspec.structs.replace(request, demand=demand)


def _needs_own_credential(feature: str) -> RefusalError:
    message = (
        f"{feature} is not charged by the token, so it is not served on a "
        "managed binding. Use a BYOK binding, or send a key as x-dharma-provider-key."
    )
    return RefusalError(400, "BYOK_REQUIRED", message, status="FAILED_PRECONDITION")


def _find_route(gateway: Gateway, call: Call) -> Route:
    for dialect in gateway.dialects:
        if route := dialect.route(call.downstream.method, call.downstream.path):
            break
    else:
        raise RefusalError(
            404,
            "ROUTE_NOT_SERVED",
            "The gateway does not serve this method and path, and sent nothing to Google. Its "
            "docs/serving.md lists the routes that it serves.",
        )
    call.dialect = dialect
    require_allowed_model(call, route.model)
    return route


def require_allowed_model(call: Call, model: str) -> None:
    allowed = call.caller.limits.models
    if allowed and model and not any(_matches(model, each) for each in allowed):
        message = f"This key may not call {model}. It may call: {', '.join(allowed)}."
        raise RefusalError(403, "MODEL_NOT_ALLOWED", message)


def _matches(model: str, pattern: str) -> bool:
    return model.startswith(pattern[:-1]) if pattern.endswith("*") else model == pattern


def _read_headers(call: Call) -> None:
    headers = call.downstream.headers
    call.upstream_headers = {"content-type": "application/json"}
    call.deadline = call.arrived_at + DEFAULT_DEADLINE_SECONDS
    for name in _FORWARDED_HEADERS.intersection(headers):
        if headers[name].isascii():
            call.upstream_headers[name.decode()] = headers[name].decode()

    if not _CHECKED_HEADERS.isdisjoint(headers):
        _check_headers(call, headers)


def _check_headers(call: Call, headers: dict[bytes, bytes]) -> None:
    if headers.get(b"content-encoding", b"identity").lower() != b"identity":
        raise RefusalError(400, "ENCODED_BODY", "Send the body without a Content-Encoding.")
    if (asked := headers.get(b"x-server-timeout")) is not None:
        if not _SECONDS.fullmatch(asked) or not float(asked):
            raise _bad_header("X-Server-Timeout is a number of seconds above 0.")
        call.deadline = call.arrived_at + min(float(asked), MAX_DEADLINE_SECONDS)
    if session_id := headers.get(b"x-dharma-session-id"):
        if len(session_id) > MAX_SESSION_ID_BYTES:
            raise _bad_header(f"x-dharma-session-id is at most {MAX_SESSION_ID_BYTES} bytes.")
        call.session_id = session_id.decode(errors="replace")
    if (role := headers.get(b"x-dharma-evidence-role")) is not None:
        _take_role(call, role.lower())


def _take_role(call: Call, role: bytes) -> None:
    call.synthetic, call.is_reference = role == b"synthetic", role == b"calibration"
    if not (call.synthetic or call.is_reference):
        raise _bad_header("x-dharma-evidence-role is `synthetic` or `calibration`.")
    if call.is_reference and not call.caller.may_send_references:
        message = (
            "The calibration role needs a key with the learning:calibration-ingest scope. "
            "`dharma-gateway key create --calibration` makes one."
        )
        raise RefusalError(403, "MISSING_SCOPE", message)


def _bad_header(message: str) -> RefusalError:
    return RefusalError(400, "INVALID_HEADER", message)


def _choose_credentials(gateway: Gateway, call: Call, route: Route) -> bool:
    """Say whether other organizations use the same ones."""
    endpoint = call.caller.endpoint
    if (own_key := call.downstream.headers.get(b"x-dharma-provider-key")) is not None:
        key = own_key.decode("latin-1")
        if not API_KEY.fullmatch(key) or key.startswith(_OUR_PREFIXES):
            raise _bad_header("x-dharma-provider-key must hold a Google API key.")
        secret = GoogleSecret(
            "vertex_express_key" if route.backend == "vertex" else "developer_key", key
        )
        call.credentials = (Credential("per-call", secret, gateway.settings),)
        call.funding, call.uses_own_key = "byok", True
        return False
    call.funding = endpoint.funding
    pool = gateway.keeper.snapshot.pools.get(endpoint.pool or "", _NO_POOL)
    call.credentials = endpoint.credentials if endpoint.pool is None else pool.credentials
    # An upload that began on a key of the caller's own needs no credential to go on.
    if not call.credentials and route.operation != "uploadChunk":
        fix = (
            "Add one with `dharma-gateway binding add`, or send it as x-dharma-provider-key."
            if endpoint.pool is None
            else "Set GEMINI_API_KEY and restart the gateway, or run `dharma-gateway binding add`. "
            "To try it without one, run `dharma-gateway serve --simulate`."
        )
        message = f"This endpoint has no Google credential. {fix}"
        raise RefusalError(400, "NO_CREDENTIAL", message, status="FAILED_PRECONDITION")
    return pool.shared
