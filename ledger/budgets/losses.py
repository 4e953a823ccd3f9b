"""What becomes of a journal's slices when it is drained to its end, lost, or found again."""

from sqlalchemy import Connection, Row, delete, select, update

from ledger.accounts.bindings import Funding
from ledger.accounts.tables import bindings, tokens
from ledger.budgets.standing import Cap
from ledger.budgets.tables import slices
from ledger.runs.balances import Account
from ledger.runs.entries import Entry, append_entries, retract

_OUTSTANDING = slices.c.granted_microusd - slices.c.drained_microusd


def free_slices(tx: Connection, journal_id: str) -> None:
    """Every run of the journal is in the ledger, so what is left of its slices was never spent."""
    tx.execute(delete(slices).where(slices.c.journal_id == journal_id))


def lose_slices(tx: Connection, journal_id: str, last_day: int) -> None:
    """Nobody can say how much of these was spent. They count in full until they are reconciled."""
    open_slices = update(slices).where(slices.c.journal_id == journal_id, _OUTSTANDING > 0)
    lost = tx.execute(open_slices.where(~slices.c.lost).values(lost=True).returning(slices)).all()
    entries = [
        Entry(
            subject="slice",
            subject_id=row.id,
            account=_account(tx, row, last_day),
            kind="uncertain",
            uncertain_microusd=row.granted_microusd - row.drained_microusd,
            reason=f"JOURNAL_LOST: its share of the {row.scope}'s {row.period} cap",
        )
        for row in lost
    ]
    append_entries(tx, entries)


def find_slices(tx: Connection, journal_id: str) -> None:
    """The journal's own runs will say what was spent, so nothing need stand in for them."""
    found = update(slices).where(slices.c.journal_id == journal_id).values(lost=False)
    for slice_id in tx.scalars(found.returning(slices.c.id)).all():
        retract(tx, slice_id, "the journal came back")


def close_lost_slice(tx: Connection, slice_id: str) -> None:
    """Stop counting a slice that has been reconciled, and recall it in case its holder lives."""
    closed = update(slices).where(slices.c.id == slice_id).values(recalled=True)
    tx.execute(closed.values(granted_microusd=slices.c.drained_microusd, lost=False))


def _account(tx: Connection, row: Row[*tuple[object, ...]], last_day: int) -> Account:
    """As much as a slice tells of whose calls they were."""
    endpoint_id = row.scope_id if row.scope == "endpoint" else ""
    key_id = row.scope_id if row.scope == "key" else ""
    if key_id:
        endpoint_id = tx.scalar(select(tokens.c.endpoint_id).where(tokens.c.id == key_id))
    days = Cap(row.organization_id, row.scope, row.scope_id, row.period).days(row.first_day)
    day = min(max(last_day, days.start), days[-1])
    funding = _funding(tx, row.organization_id)
    return row.organization_id, day, endpoint_id, key_id, "generation", funding, ""


def _funding(tx: Connection, organization_id: str) -> Funding:
    """An admin can reconcile BYOK amounts, so one that may hold the operator's money is managed.

    An admin can also move an endpoint to another binding, so all of the organization's count.
    """
    managed = select(bindings).filter_by(organization_id=organization_id, funding="managed")
    return "managed" if tx.scalar(select(managed.exists())) else "byok"
