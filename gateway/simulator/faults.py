"""What each named fault puts on the wire."""

from urllib.parse import urlencode

import msgspec

from gateway.simulator import methods
from gateway.simulator.errors import GoogleError, named_error
from gateway.simulator.exchange import Reply, Request, html_reply, json_reply, pretty, stream_reply
from gateway.simulator.messages import ErrorName, Fault, Settings
from gateway.simulator.routes import Route


def fail_call(fault: Fault, request: Request, route: Route, settings: Settings) -> Reply:
    if reply := fail_outright(fault, request, route.model):
        return reply
    if fault.name == "blocked_prompt":
        blocked = {"promptFeedback": {"blockReason": "SAFETY"}}
        if route.method == "streamGenerateContent":
            return stream_reply([blocked], sse=request.wants_sse)
        return json_reply(blocked)
    if route.method == "streamGenerateContent":
        return _fail_stream(fault, request, route, settings)
    return break_reply(fault, request, methods.answer(request, route, settings))


def fail_outright(fault: Fault, request: Request, model: str = "") -> Reply | None:
    """The reply, unless the fault is one that strikes after Google has accepted the call."""
    match fault.name:
        case "reset" | "hang":
            return Reply(None, ending=fault.name)
        case "not_found_html":
            return html_reply(404, "Not Found")
        case "bad_gateway":
            return html_reply(502, "Server Error")
        case "list_wrapped":
            error = _error(fault.error, fault, request, model)
            return json_reply([error.document], error.code)
        case "redirect":
            # It points back here, so that a client which follows it shows in the recorded calls.
            host, port = request.server
            query = urlencode({"key": request.api_key or request.bearer_token})
            return Reply(307, {"location": f"http://{host}:{port}/redirected?{query}"})
        case (
            "blocked_prompt"
            | "stream_error_bare"
            | "stream_error_event"
            | "stream_unfinished"
            | "stream_cut"
        ):
            return None
        case name:
            return _error(name, fault, request, model).reply()


def break_reply(fault: Fault, request: Request, whole: Reply) -> Reply:
    """A reply that is no stream becomes the error by itself, or half of its body."""
    if whole.streamed:
        return _fail_events(fault, request, whole)
    if fault.name in ("stream_error_bare", "stream_error_event"):
        return _error(fault.error, fault, request).reply()
    body = b"".join(whole.chunks)
    half = body[: len(body) // 2]
    cut = fault.name == "stream_cut"
    return Reply(whole.status, whole.headers, [half], ending="cut" if cut else "whole")


def _fail_events(fault: Fault, request: Request, whole: Reply) -> Reply:
    """For the streams that end with `[DONE]`."""
    chunks = whole.chunks[: fault.after_events]
    error = _error(fault.error, fault, request).document
    if fault.name == "stream_error_bare":
        chunks.append(pretty(error) + b"\n")
    elif fault.name == "stream_error_event":
        chunks.append(b"data: %b\n\n" % msgspec.json.encode(error))
    cut = fault.name == "stream_cut"
    return Reply(200, whole.headers, chunks, streamed=True, ending="cut" if cut else "whole")


def _fail_stream(fault: Fault, request: Request, route: Route, settings: Settings) -> Reply:
    sse = request.wants_sse
    generation = methods.generate(request, route, settings)
    events = generation.events(settings.event_count)[:-1][: fault.after_events]
    error = _error(fault.error, fault, request, route.model).document
    if fault.name == "stream_unfinished":
        return stream_reply(events, sse=sse)
    if fault.name == "stream_cut":
        reply = stream_reply(events, sse=sse)
        return Reply(200, reply.headers, reply.chunks[: len(events)], streamed=True, ending="cut")
    reply = stream_reply([*events, error], sse=sse)
    if sse and fault.name == "stream_error_bare":
        reply.chunks[-1] = pretty(error) + b"\n"
    return reply


def _error(name: ErrorName, fault: Fault, request: Request, model: str = "") -> GoogleError:
    return named_error(name, request.api_key or request.bearer_token, model, fault.retry_delay)
