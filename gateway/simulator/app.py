"""The ASGI application: the life of one call, and the control routes."""

import asyncio
import functools
import re
from collections.abc import Callable
from typing import Any

import msgspec

from gateway.simulator import (
    asgi,
    batches,
    caches,
    chat,
    faults,
    files,
    interactions,
    media,
    methods,
    search_stores,
)
from gateway.simulator.credentials import Credentials
from gateway.simulator.errors import GoogleError, invalid
from gateway.simulator.exchange import JSON, Reply, Request, html_reply, json_reply
from gateway.simulator.live import serve_live
from gateway.simulator.messages import (
    CONTROL_PREFIX,
    TOKEN_PATH,
    Answer,
    Fault,
    Script,
    Settings,
    Step,
    Verbatim,
)
from gateway.simulator.routes import Route, parse_route
from gateway.simulator.scenario import ORDINARY, Scenario
from gateway.simulator.services import Service

MAX_CONTROL_BYTES = 2**30
_SERVICES = (
    *chat.SERVICES,
    *interactions.SERVICES,
    *files.SERVICES,
    *caches.SERVICES,
    *batches.SERVICES,
    *media.SERVICES,
    *search_stores.SERVICES,
)
_VERTEX_PREFIXES = ("/v1beta1/", "/v1/projects/", "/v1/publishers/")


class Simulator:
    def __init__(self, settings: Settings) -> None:
        self._initial_settings = settings
        self._scenario = Scenario(settings)
        self._credentials = Credentials()

    async def __call__(self, scope: asgi.Scope, receive: asgi.Receive, send: asgi.Send) -> None:
        # A call keeps its scenario, so one that outlives a reset cannot disturb the next.
        scenario = self._scenario
        is_control = scope["path"].startswith(CONTROL_PREFIX)
        limit = MAX_CONTROL_BYTES if is_control else scenario.settings.max_body_bytes
        channel = asgi.Channel(scope, receive, send)
        if scope["type"] == "websocket":
            await serve_live(channel, scenario, self._credentials)
            return
        request = await asgi.read_request(channel, limit)
        if request is None:
            return
        if is_control:
            await asgi.write_reply(channel, self._control(request))
        elif request.path == TOKEN_PATH:
            await _deliver(channel, request, *self._exchange_token(request, scenario), scenario)
        else:
            step, reply = self._call_google(request, scenario)
            scenario.count_arrival(request)
            try:
                await _deliver(channel, request, step, reply, scenario)
            finally:
                scenario.tally.in_flight -= 1
            scenario.count_reply(reply)

    def _call_google(self, request: Request, scenario: Scenario) -> tuple[Step, Reply]:
        """A call takes a step of the script only once its route and credential are known."""
        step: Step = ORDINARY
        try:
            if route := parse_route(request.method, request.path):
                step = scenario.next_step(self._credentials.identify(request, vertex=route.vertex))
                return step, _call_model(step, request, route, scenario.settings)
            if found := _find_service(request):
                service, path = found
                caller = request.api_key
                if service.needs_key:
                    vertex = request.path.startswith(_VERTEX_PREFIXES)
                    caller = self._credentials.identify(request, vertex=vertex)
                step = scenario.next_step(caller)
                visit = scenario.visit(request, path, caller, step)
                return step, _follow(step, request, lambda: service.answer(visit))
        except GoogleError as error:
            return step, error.reply()
        return step, html_reply(404, "Not Found")

    def _exchange_token(self, request: Request, scenario: Scenario) -> tuple[Step, Reply]:
        scenario.tally.token_exchanges += 1
        step = scenario.scripted_step(TOKEN_PATH) or Answer(delay_seconds=0)
        lifetime_seconds = scenario.settings.token_lifetime_seconds
        exchange = functools.partial(self._credentials.exchange, request, lifetime_seconds)
        return step, _follow(step, request, exchange)

    def _control(self, request: Request) -> Reply:
        scenario = self._scenario
        try:
            match request.method, request.path.removeprefix(CONTROL_PREFIX):
                case "POST", "script":
                    scenario.extend_script(msgspec.json.decode(request.body, type=Script))
                    return json_reply({})
                case "PATCH", "settings":
                    scenario.configure(msgspec.json.decode(request.body, type=dict[str, Any]))
                    return json_reply(scenario.settings)
                case "GET", "calls":
                    return json_reply(list(scenario.calls))
                case "GET", "tally":
                    return json_reply(scenario.tally)
                case "POST", "reset":
                    self._scenario = Scenario(self._initial_settings)
                    return json_reply({})
        except msgspec.DecodeError as error:
            return invalid(str(error)).reply()
        return GoogleError(404, f"No control route {request.method} {request.path}.").reply()


def _find_service(request: Request) -> tuple[Service, re.Match[str]] | None:
    for service in _SERVICES:
        if service.method == request.method and (path := re.fullmatch(service.path, request.path)):
            return service, path
    return None


def _call_model(step: Step, request: Request, route: Route, settings: Settings) -> Reply:
    if isinstance(step, Answer):
        return methods.answer(request, route, settings, step.text)
    if isinstance(step, Fault):
        return faults.fail_call(step, request, route, settings)
    return _verbatim(step)


def _follow(step: Step, request: Request, answer: Callable[[], Reply]) -> Reply:
    """The reply that the step makes of a route's ordinary answer."""
    if isinstance(step, Answer):
        return answer()
    if isinstance(step, Fault):
        return faults.fail_outright(step, request) or faults.break_reply(step, request, answer())
    return _verbatim(step)


def _verbatim(step: Verbatim) -> Reply:
    return Reply(
        step.status,
        {"content-type": JSON},
        step.chunks,
        streamed=len(step.chunks) > 1,
        ending="cut" if step.cut else "whole",
    )


async def _deliver(
    channel: asgi.Channel, request: Request, step: Step, reply: Reply, scenario: Scenario
) -> None:
    call = scenario.record(request)
    may_compress = scenario.settings.gzip and reply.chunks and not isinstance(step, Verbatim)
    if may_compress and "gzip" in request.header(b"accept-encoding"):
        asgi.compress(reply)
    for name, value in step.headers.items():
        reply.headers[name.lower()] = value
    delay_seconds, chunk_delay_seconds = scenario.delays(step)
    if delay_seconds:
        await asyncio.sleep(delay_seconds)
    if call is not None:
        call.status = reply.status
    await asgi.write_reply(channel, reply, chunk_delay_seconds)
