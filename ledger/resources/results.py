"""How a follow-up ends: with a charge, with a refund, or with the cost left to a person."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, select, update

from ledger.accounts.tables import organizations
from ledger.prices.cost import PICOUSD_PER_MICROUSD, cost_picousd
from ledger.prices.overrides import layered_prices, load_overrides
from ledger.prices.table import PriceTable
from ledger.resources.followups import Followup, Storage, close_followup
from ledger.runs.balances import account_of
from ledger.runs.entries import AWAITING_RESULT, Entry, append_entries
from ledger.runs.run import Run, decode_run, encode_run
from ledger.runs.store import store_runs, take_out
from ledger.runs.tables import runs, unresolved
from wire.reply import Reading
from wire.usage import Usage

RESULT_NOT_READ = "RESULT_NOT_READ"
_REFUNDER = "rule:storage"
_MAX_NAME_LENGTH = 128


class Meter:
    """Adds up a run's answers, each at its own model's price, and rounds once."""

    def __init__(
        self,
        run: Run,
        prices: PriceTable,
        markup_basis_points: int,
        estimate: Usage,
        regional: bool,
    ) -> None:
        self._run = run
        self._prices = prices
        self._markup_basis_points = markup_basis_points
        self._estimate = estimate
        self._regional = regional
        self._picousd = 0
        self._counts = [0] * (len(Usage.__struct_fields__) - 1)
        self._tier = estimate.tier
        self._model_version: str | None = None
        self._exact = self._priced = True
        self.answers = 0

    def add(self, reading: Reading) -> None:
        run, usage = self._run, reading.usage or self._estimate
        if self._estimate.tier == "batch":
            usage = msgspec.structs.replace(usage, tier="batch")
        self.answers += 1
        self._tier, self._model_version = usage.tier, reading.model_version or self._model_version
        counts = (each for each in msgspec.structs.astuple(usage) if isinstance(each, int))
        self._counts = [a + b for a, b in zip(self._counts, counts, strict=True)]
        backend = run.attempts[-1].backend
        served = self._prices.find(backend, reading.model_version or run.model, run.started_at_ms)
        self._exact &= served is not None and reading.usage is not None
        price = served or self._prices.find(backend, run.model, run.started_at_ms)
        # An answer with no counts and no estimate is not free.
        if price is not None and (reading.usage or usage.total_tokens):
            self._picousd += cost_picousd(
                price, usage, regional=self._regional, markup_basis_points=self._markup_basis_points
            )
        else:
            self._priced = False

    def conclude(self, run: Run) -> None:
        names = (name for name in Usage.__struct_fields__ if name != "tier")
        run.usage = Usage(tier=self._tier, **dict(zip(names, self._counts, strict=True)))
        run.model_version = self._model_version and self._model_version[:_MAX_NAME_LENGTH]
        run.cost_basis = "unknown" if not self._priced else "exact" if self._exact else "estimated"
        run.settled_microusd = -(-self._picousd // PICOUSD_PER_MICROUSD) if self._priced else 0


def open_meter(
    tx: Connection, bundled: PriceTable, run_id: str, estimate: Usage, *, regional: bool
) -> Meter:
    run = _load(tx, run_id)
    managed = run.funding == "managed"
    prices = layered_prices(bundled, load_overrides(tx), run.organization_id if managed else None)
    markup = select(organizations.c.markup_basis_points).filter_by(id=run.organization_id)
    return Meter(run, prices, tx.scalars(markup).one() if managed else 0, estimate, regional)


class Closed(msgspec.Struct, frozen=True):
    """A follow-up that has ended. It is empty for a worker that was not the first to end it."""

    # The run, if this ended its wait for a cost.
    run: Run | None = None
    # What a client has deleted, and can now be deleted at Google.
    discarded: Sequence[str] = ()


def charge_result(tx: Connection, followup: Followup, meter: Meter) -> Closed:
    """Trade the run's reservation for its cost."""
    discarded = close_followup(tx, followup.run_id)
    if discarded is None:
        return Closed()
    run = _load(tx, followup.run_id)
    attempt = run.attempts[-1]
    # A process that died between opening the follow-up and recording the run left it uncertain.
    if run.cost_basis != "pending" and attempt.outcome != "uncertain":
        return Closed(None, discarded)
    take_out(tx, run, "its result arrived")
    attempt.outcome, attempt.reason, run.status = "answered", None, "completed"
    meter.conclude(run)
    run.uncertain_microusd = run.reserved_for_uncertain_attempts()
    # Its slices were charged with the reservation, when that reached the balances.
    run.slice_ids = ()
    store_runs(tx, [(run, encode_run(run))])
    return Closed(run, discarded)


def give_up_result(tx: Connection, followup: Followup) -> Closed:
    """The reservation becomes an ordinary uncertain amount."""
    discarded = close_followup(tx, followup.run_id)
    if discarded is None:
        return Closed()
    run = _load(tx, followup.run_id)
    if run.cost_basis != "pending":
        return Closed(None, discarded)
    run.cost_basis = "unknown"
    tx.execute(update(runs).filter_by(id=run.id).values(record=encode_run(run)))
    waiting = update(unresolved).filter_by(subject_id=run.id, reason=AWAITING_RESULT)
    tx.execute(waiting.values(reason=RESULT_NOT_READ))
    return Closed(run, discarded)


def refund_storage(tx: Connection, followup: Followup, storage: Storage, ended_at_ms: int) -> None:
    """The refund goes to the day of the charge, so it makes no room under a later day's cap."""
    if close_followup(tx, followup.run_id) is None:
        return
    run = _load(tx, followup.run_id)
    refund_microusd = min(storage.unused_microusd(ended_at_ms), run.settled_microusd)
    if refund_microusd and not run.unresolved:
        refund = Entry(
            subject="run",
            subject_id=run.id,
            account=account_of(run),
            kind="reconcile",
            settled_microusd=-refund_microusd,
            actor=_REFUNDER,
            reason="the cache ended early",
        )
        append_entries(tx, [refund])


def _load(tx: Connection, run_id: str) -> Run:
    return decode_run(tx.scalars(select(runs.c.record).filter_by(id=run_id)).one())
