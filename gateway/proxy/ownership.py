"""What a call may refer to at Google, and recording what it makes there."""

import contextlib
from collections.abc import Awaitable, Collection
from typing import TypeVar

import msgspec
from sqlalchemy import Connection

from gateway.proxy.call import Call, Gateway
from gateway.proxy.refusal import RefusalError, unavailable
from ledger.clock import now_ms
from ledger.errors import NotFoundError, UnavailableError
from ledger.prices.cost import estimated_usage
from ledger.resources.followups import Followup, Result, Storage, open_followup
from ledger.resources.holdings import Asker, Holding, locate, record_holding
from wire.references import MAX_REFERENCES, held_name, kind_of
from wire.usage import Usage

T = TypeVar("T")


async def go_to_holder(gateway: Gateway, call: Call, references: Collection[str]) -> None:
    """Refuse what is another organization's, and leave the one credential that holds the rest."""
    if call.shared:
        await find_holdings(gateway, call, references)
    elif len(call.credentials) > 1:
        # Nobody's privacy hangs on the answer, so without one the first credential is tried.
        with contextlib.suppress(RefusalError):
            await find_holdings(gateway, call, references)
        call.credentials = call.credentials[:1]


async def find_holdings(
    gateway: Gateway, call: Call, references: Collection[str]
) -> dict[str, Holding]:
    """As `go_to_holder`, and return the records by reference."""
    if call.uses_own_key:
        return {}
    if len(references) > MAX_REFERENCES:
        message = f"A request may refer to {MAX_REFERENCES} resources at most."
        raise RefusalError(400, "TOO_MANY_REFERENCES", message)
    try:
        found = await needed(gateway.database.read(locate, asker_of(call), references, now_ms()))
    except NotFoundError as unowned:
        raise RefusalError(
            404,
            "RESOURCE_NOT_OWNED",
            f"{str(unowned)[:200]} has expired, or is not on record as your organization's. This "
            "endpoint's Google credential is shared, so a call can name only what you made "
            "through the gateway, or what the operator gave you with `dharma-gateway resource "
            "assign`.",
        ) from None
    call.credentials = tuple(each for each in call.credentials if each.id == found.credential_id)
    return found.holdings


def asker_of(call: Call) -> Asker:
    places = {each.id: each.place for each in call.credentials}
    return Asker(call.caller.tenant.id, call.caller.endpoint.pool or "", places, call.shared)


async def record(
    gateway: Gateway,
    call: Call,
    name: str,
    *,
    expires_at_ms: int | None = None,
    workload: bytes | None = None,
    followup: Followup | None = None,
) -> None:
    """Record what Google has just made as the caller's. Await it before the client hears of it."""
    place, name = held_name(name)
    holding = Holding(
        name=name,
        credential_id=call.credential.id,
        organization_id=call.caller.tenant.id,
        pool=call.caller.endpoint.pool or "",
        kind=kind_of(name),
        place=place,
        created_at_ms=now_ms(),
        expires_at_ms=expires_at_ms,
        first_interaction=call.first_interaction,
    )

    def write(tx: Connection) -> None:
        if not call.uses_own_key:
            record_holding(tx, holding, workload)
        if followup is not None:
            open_followup(tx, followup)

    await recorded(gateway.database.write(write))


async def record_pending(
    gateway: Gateway,
    call: Call,
    name: str,
    estimate: Usage | None = None,
    expires_at_ms: int | None = None,
) -> None:
    """Record work that goes on at Google. The run keeps its reservation until that is charged."""
    demand = call.request.demand
    terms = Result(estimate or (estimated_usage(demand) if demand else Usage()))
    await record(
        gateway, call, name, expires_at_ms=expires_at_ms, followup=followup_of(call, name, terms)
    )
    call.awaits_result = True


def followup_of(
    call: Call, name: str, terms: Result | Storage, ends_at_ms: int | None = None
) -> Followup:
    assert call.run is not None
    return Followup(
        run_id=call.run.id,
        organization_id=call.caller.tenant.id,
        credential_id=call.credential.id,
        name=held_name(name)[1],
        version=call.outbound.version,
        opened_at_ms=now_ms(),
        due_at_ms=ends_at_ms or now_ms(),
        terms=msgspec.msgpack.encode(terms),
        ends_at_ms=ends_at_ms,
    )


async def needed(transaction: Awaitable[T]) -> T:
    """Await a transaction that the call needs before it can leave. An outage refuses the call."""
    try:
        return await transaction
    except UnavailableError:
        raise unavailable("DATABASE_UNAVAILABLE", "This call needs the database.") from None


async def recorded(transaction: Awaitable[T]) -> T:
    """Await a transaction that records what Google has done. An outage fails the call."""
    try:
        return await transaction
    except UnavailableError:
        message = "Google carried out the call, but the database is down and could not record it."
        raise RefusalError(503, "NOT_RECORDED", message, retry_after_seconds=1) from None
