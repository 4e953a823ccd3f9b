"""Batches. One is reserved when it is made, and a follow-up charges it when it has ended."""

import asyncio
from collections.abc import Iterable

import msgspec
from sqlalchemy import Connection

from gateway.proxy.call import Call, Gateway
from gateway.proxy.ownership import find_holdings, needed, record_pending, recorded
from gateway.proxy.refusal import RefusalError
from gateway.resources.handlers import Forward, unreadable_reply
from gateway.resources.listing import List
from ledger.clock import now_ms
from ledger.prices.bounds import batch_worst_case_microusd
from ledger.prices.cost import estimated_usage
from ledger.prices.price import Price
from ledger.resources.followups import note_result
from ledger.resources.holdings import read_workload
from wire.batches import Batch, read_batch, read_batch_page
from wire.usage import Demand
from wire.workload import Workload

_NOT_READ = (
    "The gateway did not read all of it as it was uploaded. Upload it through the gateway, and "
    "start again if a chunk fails."
)


class CreateBatch(Forward):
    repeatable = False

    def __init__(self, source: str | Workload, *, generates: bool) -> None:
        self._file = source if isinstance(source, str) else None
        self._workload = Workload(fault=_NOT_READ) if isinstance(source, str) else source
        self._generates = generates

    async def admit(self, gateway: Gateway, call: Call) -> None:
        if self._file is not None:
            holding = (await find_holdings(gateway, call, [self._file])).get(self._file)
            if holding and (sealed := await needed(gateway.database.read(read_workload, holding))):
                plain = call.caller.tenant.cipher.open(sealed, holding.name)
                self._workload = msgspec.msgpack.decode(plain, type=Workload)
        workload, model = self._workload, call.request.route.model
        if workload.fault and (call.shared or call.caller.caps or call.caller.limits.models):
            raise RefusalError(
                400,
                "BATCH_INPUT_UNREAD",
                f"A batch must be checked before it runs under a cap, a list of models or a "
                f"shared credential, and its input file cannot be. {workload.fault}",
                status="FAILED_PRECONDITION",
            )
        if workload.models - {model}:
            message = f"Every request of this batch must be for its model, {model}."
            raise RefusalError(400, "BATCH_MODEL_MISMATCH", message)
        if self._file is not None and workload.references:
            await find_holdings(gateway, call, workload.references)

    def worst_case_microusd(
        self, price: Price, demand: Demand, *, regional: bool, markup_basis_points: int
    ) -> int:
        return batch_worst_case_microusd(
            price,
            self._workload.demands(),
            generates=self._generates,
            markup_basis_points=markup_basis_points,
        )

    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> None:
        batch = read_batch(body)
        if batch is None or not batch.name:
            raise unreadable_reply("a batch")
        mean = Demand(text_bytes=self._workload.text_bytes // max(self._workload.size, 1))
        estimate = msgspec.structs.replace(estimated_usage(mean), tier="batch")
        await record_pending(gateway, call, batch.name, estimate)
        await _note_ended(gateway, call, [batch])


class GetBatch(Forward):
    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> None:
        if batch := await asyncio.to_thread(read_batch, body):
            await _note_ended(gateway, call, [batch])


class ListBatches(List):
    async def conclude(self, gateway: Gateway, call: Call, body: bytes) -> None:
        await _note_ended(gateway, call, await asyncio.to_thread(read_batch_page, body))


async def _note_ended(gateway: Gateway, call: Call, batches: Iterable[Batch]) -> None:
    """Record each file of results before the client hears its name, and can read or delete it."""
    ended = [batch for batch in batches if batch.ended]

    def write(tx: Connection) -> None:
        for batch in ended:
            note_result(tx, call.caller.tenant.id, batch.name, batch.results_file, now_ms())

    if ended and not call.uses_own_key:
        await recorded(gateway.database.write(write))
