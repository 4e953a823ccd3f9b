"""Finding what is uncertain, and settling it on a person's word or by the standing rule."""

import contextlib
from collections.abc import Sequence
from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from sqlalchemy import ColumnElement, Connection, Table, delete, select

from ledger.accounts.actors import Actor
from ledger.accounts.organizations import get_organization
from ledger.budgets.losses import close_lost_slice
from ledger.clock import HOUR_MS
from ledger.database.engine import Database
from ledger.database.rows import View, fetch_all, fetch_one, upsert
from ledger.errors import ConflictError, InvalidError, LedgerError, NotFoundError
from ledger.paging import MAX_PAGE_SIZE, check_page_size
from ledger.runs.charges import Charges, Decision, Doubt, checked_reason
from ledger.runs.entries import AWAITING_RESULT, UNPRICED, resolve
from ledger.runs.receipts import Receipt, receipts_of
from ledger.runs.tables import entries, runs, standing_rule, unresolved

BATCH_SIZE = MAX_PAGE_SIZE
MAX_HOURS = 100_000


class Selection(View, frozen=True, forbid_unknown_fields=True):
    """What is left out matches everything."""

    # Counted from when the ledger called it uncertain.
    older_than_hours: Annotated[int, Meta(ge=0, le=MAX_HOURS)] | None = None
    # A code such as INTERRUPTED, UNPRICED_MODEL or JOURNAL_LOST.
    reason: str | None = None
    endpoint_id: str | None = None
    model: str | None = None


class Uncertain(Doubt, frozen=True):
    # None for a lost slice.
    receipt: Receipt | None


class UncertainPage(View, frozen=True):
    items: list[Uncertain]
    next_cursor: str | None


class Reconciled(View, frozen=True):
    count: int = 0
    # What was uncertain and no longer is, and what was charged in its place.
    cleared_microusd: int = 0
    charged_microusd: int = 0
    # Matches that the resolution cannot apply to. Naming one says why.
    skipped: int = 0


class Rule(View, frozen=True, forbid_unknown_fields=True):
    after_hours: Annotated[int, Meta(ge=1, le=MAX_HOURS)]
    resolution: Literal["release", "reserved"]
    reason: str


class StandingRule(Rule, frozen=True):
    actor: str
    set_at_ms: int


def list_uncertain(
    tx: Connection,
    actor: Actor,
    organization_id: str | None,
    selection: Selection,
    now_ms: int,
    limit: int = 100,
    cursor: str | None = None,
) -> UncertainPage:
    """Runs come oldest first. With no organization, the operator sees every one's."""
    if organization_id is not None:
        actor.require_scope(organization_id, "usage:read")
    check_page_size(limit)
    where = *_owned(tx, actor, organization_id, unresolved), *_matching(selection, now_ms)
    found = _doubts(tx, where, limit + 1, cursor)
    page = found[:limit]
    records = tx.scalars(select(runs.c.record).where(runs.c.id.in_([d.subject_id for d in page])))
    receipts = {receipt.run_id: receipt for receipt in receipts_of(tx, records.all())}
    items = [
        Uncertain(**msgspec.structs.asdict(doubt), receipt=receipts.get(doubt.subject_id))
        for doubt in page
    ]
    return UncertainPage(items, page[-1].subject_id if len(found) > limit else None)


def reconcile(
    tx: Connection,
    actor: Actor,
    organization_id: str | None,
    subject_ids: Sequence[str],
    decision: Decision,
    now_ms: int,
) -> Reconciled:
    """Reconcile all of the named runs and lost slices, or none."""
    if organization_id is not None:
        actor.require_admin(organization_id)
    wanted = {subject_id.strip().lower() for subject_id in subject_ids}
    if not 1 <= len(wanted) <= BATCH_SIZE:
        raise InvalidError(f"Name 1 to {BATCH_SIZE} runs or slices at a time.")
    where = *_owned(tx, actor, organization_id, unresolved), unresolved.c.subject_id.in_(wanted)
    found = _doubts(tx, where, BATCH_SIZE)
    if missing := wanted - {doubt.subject_id for doubt in found}:
        raise _not_uncertain(tx, actor, organization_id, min(missing))
    if any(doubt.funding == "managed" for doubt in found):
        actor.require_operator()
    charges = Charges(tx, decision, now_ms)
    amounts = {doubt.subject_id: charges.amount_microusd(doubt) for doubt in found}
    done = _settle(tx, amounts, actor.name, decision.reason)
    if done.count < len(wanted):
        raise ConflictError("Somebody else has just reconciled this.", code="already_reconciled")
    return done


async def reconcile_all(
    database: Database,
    actor: Actor,
    organization_id: str | None,
    selection: Selection,
    decision: Decision,
    now_ms: int,
) -> Reconciled:
    """Reconcile each match that the actor may, in a transaction for each batch."""
    if decision.resolution == "cost":
        raise InvalidError("A stated cost needs the runs or slices named.")
    total, cursor = Reconciled(), None
    while True:
        arguments = actor, organization_id, selection, decision, now_ms, cursor
        batch, cursor = await database.write(_reconcile_batch, *arguments)
        pairs = zip(msgspec.structs.astuple(total), msgspec.structs.astuple(batch), strict=True)
        total = Reconciled(*map(sum, pairs))
        if cursor is None:
            return total


def set_standing_rule(
    tx: Connection, actor: Actor, rule: Rule | None, now_ms: int
) -> StandingRule | None:
    """None removes the rule."""
    actor.require_operator()
    if rule is None:
        tx.execute(delete(standing_rule))
        return None
    if not 1 <= rule.after_hours <= MAX_HOURS:
        raise InvalidError(f"A standing rule waits 1 to {MAX_HOURS} hours.")
    reason = checked_reason(rule.reason)
    stored = StandingRule(rule.after_hours, rule.resolution, reason, actor.name, now_ms)
    columns = msgspec.structs.asdict(stored)
    new = upsert(tx, standing_rule).values(id=1, **columns)
    tx.execute(new.on_conflict_do_update(index_elements=["id"], set_=columns))
    return stored


def get_standing_rule(tx: Connection, actor: Actor) -> StandingRule | None:
    actor.require_operator()
    return fetch_one(tx, select(standing_rule), StandingRule)


def apply_standing_rule(tx: Connection, now_ms: int) -> int:
    """Reconcile one batch of the runs that are due, and say how many there were.

    Time alone never frees a lost slice, and never makes an unpriced model free.
    """
    rule = fetch_one(tx, select(standing_rule), StandingRule)
    if rule is None:
        return 0
    where = _matching(Selection(older_than_hours=rule.after_hours), now_ms)
    where += [unresolved.c.subject == "run", unresolved.c.reason != UNPRICED]
    charging = rule.resolution == "reserved"
    if charging:
        where.append(unresolved.c.uncertain_microusd > 0)
    due = _doubts(tx, where, BATCH_SIZE)
    amounts = {doubt.subject_id: doubt.uncertain_microusd if charging else 0 for doubt in due}
    return _settle(tx, amounts, f"rule:{rule.actor}", rule.reason).count


def _reconcile_batch(
    tx: Connection,
    actor: Actor,
    organization_id: str | None,
    selection: Selection,
    decision: Decision,
    now_ms: int,
    cursor: str | None,
) -> tuple[Reconciled, str | None]:
    if organization_id is not None:
        actor.require_admin(organization_id)
    where = *_owned(tx, actor, organization_id, unresolved), *_matching(selection, now_ms)
    found = _doubts(tx, where, BATCH_SIZE, cursor)
    charges, amounts = Charges(tx, decision, now_ms), {}
    for doubt in found:
        # One journal's slices overlap, so charging them all would charge the same calls twice.
        overlaps = doubt.subject == "slice" and decision.resolution != "release"
        if not overlaps and (actor.is_operator or doubt.funding == "byok"):
            with contextlib.suppress(ConflictError):
                amounts[doubt.subject_id] = charges.amount_microusd(doubt)
    done = _settle(tx, amounts, actor.name, decision.reason)
    next_cursor = found[-1].subject_id if len(found) == BATCH_SIZE else None
    return msgspec.structs.replace(done, skipped=len(found) - len(amounts)), next_cursor


def _settle(tx: Connection, amounts: dict[str, int], actor: str, reason: str) -> Reconciled:
    made = resolve(tx, amounts, actor, checked_reason(reason))
    for entry in made:
        if entry.subject == "slice":
            close_lost_slice(tx, entry.subject_id)
    return Reconciled(
        count=len(made),
        cleared_microusd=-sum(entry.uncertain_microusd for entry in made),
        charged_microusd=sum(entry.settled_microusd for entry in made),
    )


def _doubts(
    tx: Connection, where: Sequence[ColumnElement[bool]], limit: int, cursor: str | None = None
) -> list[Doubt]:
    query = select(unresolved).where(*where, unresolved.c.subject_id > (cursor or ""))
    return fetch_all(tx, query.order_by(unresolved.c.subject_id).limit(limit), Doubt)


def _owned(
    tx: Connection, actor: Actor, organization_id: str | None, table: Table
) -> list[ColumnElement[bool]]:
    if organization_id is None:
        actor.require_operator()
        return []
    get_organization(tx, actor, organization_id)
    return [table.c.organization_id == organization_id]


def _matching(selection: Selection, now_ms: int) -> list[ColumnElement[bool]]:
    where = []
    if selection.older_than_hours is not None:
        where.append(unresolved.c.since_ms <= now_ms - selection.older_than_hours * HOUR_MS)
    if selection.reason is not None:
        code, reason = selection.reason.strip().upper(), unresolved.c.reason
        where.append((reason == code) | reason.startswith(f"{code}:", autoescape=True))
    else:
        # These need no person, and releasing one would let its cost pass a cap.
        where.append(unresolved.c.reason != AWAITING_RESULT)
    if selection.endpoint_id is not None:
        where.append(unresolved.c.endpoint_id == selection.endpoint_id)
    if selection.model is not None:
        where.append(unresolved.c.model == selection.model.removeprefix("models/"))
    return where


def _not_uncertain(
    tx: Connection, actor: Actor, organization_id: str | None, subject_id: str
) -> LedgerError:
    query = select(entries).filter_by(subject_id=subject_id).order_by(entries.c.id.desc())
    if last := tx.execute(query.where(*_owned(tx, actor, organization_id, entries))).first():
        return ConflictError(
            f"{subject_id} has already been reconciled, by {last.actor} ({last.reason}).",
            code="already_reconciled",
        )
    run = select(runs.c.id).filter_by(id=subject_id)
    if tx.scalar(run.where(*_owned(tx, actor, organization_id, runs))):
        return ConflictError(f"The cost of {subject_id} is known, so there is nothing to settle.")
    return NotFoundError(f"The ledger has no run or lost slice {subject_id!r}.")
