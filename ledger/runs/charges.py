"""What a reconciliation charges for an uncertain run or a lost slice."""

from functools import cached_property
from typing import Literal

from sqlalchemy import Connection, select

from ledger.accounts.bindings import Funding
from ledger.accounts.tables import credentials, organizations
from ledger.database.rows import View
from ledger.errors import ConflictError, InvalidError
from ledger.money import MAX_MICROUSD, Microusd, format_usd
from ledger.prices.cost import cost_microusd
from ledger.prices.overrides import layered_prices, load_overrides
from ledger.prices.table import PriceOverride, PriceTable
from ledger.runs.entries import Subject
from ledger.runs.run import Run, decode_run
from ledger.runs.tables import runs

MAX_REASON_LENGTH = 500

# Charge nothing more; what was reserved; a stated cost; or the recorded usage, at its price.
Resolution = Literal["release", "reserved", "cost", "priced"]


class Decision(View, frozen=True, forbid_unknown_fields=True):
    resolution: Resolution
    reason: str
    # The whole cost of each run or slice, with any part of it that is already settled.
    cost_microusd: Microusd | None = None

    def __post_init__(self) -> None:
        checked_reason(self.reason)
        if (self.resolution == "cost") != (self.cost_microusd is not None):
            raise InvalidError("The resolution `cost` needs an amount, and no other takes one.")
        if not 0 <= (self.cost_microusd or 0) <= MAX_MICROUSD:
            raise InvalidError(f"A cost is between $0 and {format_usd(MAX_MICROUSD)}.")


class Doubt(View, frozen=True):
    """An uncertain amount that no reconciliation has answered."""

    subject: Subject
    subject_id: str
    organization_id: str
    # Empty where a slice does not tell.
    endpoint_id: str
    key_id: str
    model: str
    funding: Funding
    uncertain_microusd: int
    reason: str
    since_ms: int


def checked_reason(reason: str) -> str:
    reason = " ".join(reason.split())
    if not 0 < len(reason) <= MAX_REASON_LENGTH or not reason.isprintable():
        raise InvalidError(f"Give a reason of 1 to {MAX_REASON_LENGTH} printable characters.")
    return reason


class Charges:
    """One decision's amounts, within one transaction."""

    def __init__(self, tx: Connection, decision: Decision, now_ms: int) -> None:
        self._tx = tx
        self._decision = decision
        self._now_ms = now_ms

    def amount_microusd(self, doubt: Doubt) -> int:
        """What to add to the settled amount. Raises ConflictError if the decision cannot apply."""
        match self._decision.resolution:
            case "release":
                return 0
            case "reserved" if doubt.uncertain_microusd:
                return doubt.uncertain_microusd
            case "reserved":
                raise ConflictError(
                    f"Nothing was reserved for {doubt.subject_id}. Price it, or state its cost."
                )
            case "cost":
                return self._rest_of(doubt, self._decision.cost_microusd or 0)
            case "priced":
                return self._priced(doubt)

    def _rest_of(self, doubt: Doubt, whole_microusd: int) -> int:
        run = self._run(doubt)
        settled_microusd = run.settled_microusd if run else 0
        if whole_microusd < settled_microusd:
            raise ConflictError(
                f"{doubt.subject_id} cannot cost less than the {format_usd(settled_microusd)} "
                "that is already settled for it."
            )
        return whole_microusd - settled_microusd

    def _priced(self, doubt: Doubt) -> int:
        run = self._run(doubt)
        if run is None or run.usage is None or run.settled_microusd:
            raise ConflictError(
                f"{doubt.subject_id} has no recorded usage that is yet to be priced."
            )
        attempt = run.attempts[-1]
        table = layered_prices(self._bundled, self._overrides, run.organization_id)
        # A price that was added afterwards serves where the run's own day had none.
        candidates = (
            table.find(attempt.backend, model, at_ms)
            for model in (run.model_version or run.model, run.model)
            for at_ms in (run.started_at_ms, self._now_ms)
        )
        price = next(filter(None, candidates), None)
        if price is None:
            raise ConflictError(f"{run.model} has no price yet. Add one, then price its runs.")
        location = select(credentials.c.location).filter_by(id=attempt.credential_id)
        markup = select(organizations.c.markup_basis_points).filter_by(id=run.organization_id)
        return cost_microusd(
            price,
            run.usage,
            regional=self._tx.scalar(location) not in (None, "global"),
            markup_basis_points=self._tx.scalars(markup).one() if run.funding == "managed" else 0,
        )

    def _run(self, doubt: Doubt) -> Run | None:
        record = self._tx.scalar(select(runs.c.record).filter_by(id=doubt.subject_id))
        return None if record is None else decode_run(record)

    @cached_property
    def _bundled(self) -> PriceTable:
        return PriceTable.bundled()

    @cached_property
    def _overrides(self) -> dict[str | None, list[PriceOverride]]:
        return load_overrides(self._tx)
