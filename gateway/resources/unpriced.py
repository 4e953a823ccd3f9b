"""Videos, search stores and Vertex's batch jobs. They are BYOK only: no reply shows a cost."""

import re

from gateway.proxy.call import Call, Gateway
from gateway.proxy.ownership import record
from gateway.proxy.refusal import RefusalError
from gateway.resources.handlers import Forward
from ledger.clock import DAY_MS, now_ms
from wire.document import fields, parse_leniently, text_of

# Longer than Google keeps an operation or the video that it made.
_OPERATION_MS = 7 * DAY_MS
_GENERATED_FILE = re.compile(rb'"uri"\s*:\s*"https?://[^/"]+/(?:download/)?v1\w*/(files/[\w-]+)')


class StartWork(Forward):
    """Starts paid work on the tenant's own credential. Its cost stays unknown."""

    repeatable = False

    async def admit(self, gateway: Gateway, call: Call) -> None:
        refuse_under_cap(call)

    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> None:
        name = text_of(fields(parse_leniently(body)).get("name"))
        if name:
            is_operation = "/operations/" in name
            expires_at_ms = now_ms() + _OPERATION_MS if is_operation else None
            await record(gateway, call, name, expires_at_ms=expires_at_ms)


class FirstCredential(Forward):
    """For a list that is Google's own, so that its pages are all from one project."""

    async def admit(self, gateway: Gateway, call: Call) -> None:
        call.credentials = call.credentials[:1]


class CreateStore(FirstCredential, StartWork):
    """An empty store costs nothing, so a cap allows it. It is made where stores are listed."""


class GetOperation(Forward):
    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> None:
        for name in set(_GENERATED_FILE.findall(body)):
            await record(gateway, call, name.decode(), expires_at_ms=now_ms() + _OPERATION_MS)


def refuse_under_cap(call: Call) -> None:
    if call.caller.caps:
        raise RefusalError(
            400,
            "COST_NOT_KNOWN",
            f"{call.request.unpriced_feature} has a cost that the gateway cannot find out, so it "
            "cannot be held under a spending cap. Use a key that no cap applies to.",
            status="FAILED_PRECONDITION",
        )
