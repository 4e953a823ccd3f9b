"""A paid step's transactions: finding its answer, reserving its call, and recording its end."""

import hmac
from collections.abc import Sequence
from typing import Any

import msgspec
from sqlalchemy import (
    ColumnElement,
    Connection,
    Row,
    bindparam,
    case,
    delete,
    insert,
    select,
    tuple_,
    update,
)

from learning.calls.leases import Lease, require_lease
from learning.calls.limits import Payer, has_room, lock_spending
from learning.calls.model import Answer, ModelCall, UncertainCallError, WaitingError
from learning.calls.tables import earmarks, holds, jobs, overages, steps
from learning.evidence.members import MissingEvidenceError, require_readable
from learning.evidence.notes import Note, delete_notes, read_notes, write_notes
from learning.evidence.places import locate_members
from ledger.accounts.vault import MasterKeys, load_cipher
from ledger.clock import DAY_MS, day_of
from ledger.database.rows import upsert
from ledger.errors import NotFoundError
from ledger.money import format_usd
from ledger.runs.ids import new_run_id
from ledger.runs.run import Run, decode_run, encode_run
from ledger.runs.store import make_way_for, store_runs
from ledger.runs.tables import runs, unresolved

# Longer than any call can take, with its retries.
CALL_MS = 15 * 60_000
# For the steps of a job that never came to an end.
KEPT_MS = 30 * DAY_MS
_EXPIRY_BATCH = 500
UNCERTAIN_RETRY_MS = 10 * 60_000
_UNDER_WAY_RETRY_MS = 5_000

_Row = Row[*tuple[Any, ...]]

# Every call runs these under the write lock, and building one takes longer than running it.
_NAMED = (steps.c.job_id == bindparam("job")) & (steps.c.step == bindparam("name"))
_FIND_STEP = select(steps).where(_NAMED)
_LOCK_STEP = _FIND_STEP.with_for_update()
_UPDATE_STEP = update(steps).where(_NAMED, steps.c.run_id == bindparam("run"))
_DROP_HOLD = delete(holds).filter_by(run_id=bindparam("run"))
_LEFT = earmarks.c.left_microusd - bindparam("spent_microusd")
_DRAW_EARMARK = (
    update(earmarks)
    .filter_by(job_id=bindparam("job"))
    .values(left_microusd=case((_LEFT > 0, _LEFT), else_=0))
)


class Step(msgspec.Struct, frozen=True):
    payer: Payer
    job_id: str
    name: str
    call: ModelCall
    lease: Lease | None


def find_answer(tx: Connection, keys: MasterKeys, step: Step, at_ms: int) -> Answer | None:
    """None if the step must be paid for. Raises WaitingError if it may not be yet."""
    row = tx.execute(_FIND_STEP, {"job": step.job_id, "name": step.name}).first()
    return _stored_answer(tx, keys, step, row, at_ms) if row else None


def reserve(
    tx: Connection, keys: MasterKeys, step: Step, quoted: Run, at_ms: int
) -> Run | Answer | None:
    """The run that may leave; an answer that came meanwhile; or None if holds are in the way."""
    payer, reserved_microusd = step.payer, quoted.uncertain_microusd
    if step.lease is not None:
        require_lease(tx, step.lease)
    lock_spending(tx, payer.organization_id)
    # Locked, so that an earlier call for the step cannot end between two of the reads that follow.
    earlier = tx.execute(_LOCK_STEP, {"job": step.job_id, "name": step.name}).first()
    if earlier and (answer := _stored_answer(tx, keys, step, earlier, at_ms)):
        return answer
    _require_evidence(tx, step, at_ms)
    wanted = f"the next call, which could cost {format_usd(reserved_microusd)}"
    managed = quoted.funding == "managed"
    if not has_room(tx, payer, step.job_id, reserved_microusd, at_ms, wanted, managed=managed):
        return None
    if earlier:
        _delete_steps(tx, (steps.c.job_id == step.job_id) & (steps.c.step == step.name))
    run = msgspec.structs.replace(
        quoted,
        id=new_run_id(payer.organization_id, at_ms),
        endpoint_id=payer.endpoint_id,
        key_id=payer.key_id,
        category=step.call.category,
        started_at_ms=at_ms,
        repeats_run_id=earlier.uncertain_run_id if earlier else None,
    )
    place = {"job_id": step.job_id, "step": step.name, "run_id": run.id}
    asked = {
        "organization_id": run.organization_id,
        "digest": _digest(tx, keys, step),
        "uncertain_run_id": run.repeats_run_id,
        "asked_at_ms": at_ms,
    }
    held = {
        "key_id": run.key_id,
        "day": day_of(at_ms),
        "reserved_microusd": reserved_microusd,
        "lease_id": step.lease and step.lease.id,
        "deadline_ms": at_ms + CALL_MS,
        "record": encode_run(run),
        "managed_for": run.organization_id if managed else None,
    }
    tx.execute(insert(steps), place | asked)
    tx.execute(insert(holds), place | held)
    return run


def settle(
    tx: Connection, keys: MasterKeys, step: Step, run: Run, answer: Answer | None, at_ms: int
) -> None:
    """It needs no lease: what was paid for is recorded, even if the call had been given up."""
    was_held = tx.execute(_DROP_HOLD, {"run": run.id}).rowcount
    if not (was_held or make_way_for(tx, run)):
        return
    is_wanted = _record(tx, step.job_id, step.name, run)
    if answer is None or not is_wanted:
        return
    content, note_id, sealed = msgspec.msgpack.encode(answer), None, None
    if step.call.member_ids:
        note = Note(step.call.member_ids, content)
        (note_id,) = write_notes(tx, keys, run.organization_id, [note], at_ms)
    else:
        sealed = load_cipher(tx, keys, run.organization_id).seal(content, run.id)
    ours = {"job": step.job_id, "name": step.name, "run": run.id}
    tx.execute(_UPDATE_STEP, ours | {"note_id": note_id, "sealed": sealed})


def find_abandoned(tx: Connection, at_ms: int) -> list[str]:
    """The runs of calls whose worker has lost its lease, or has let their deadline pass."""
    leases = select(jobs.c.lease_id).where(jobs.c.lease_id.is_not(None))
    unleased = holds.c.lease_id.is_not(None) & holds.c.lease_id.not_in(leases)
    return list(tx.scalars(select(holds.c.run_id).where(unleased | (holds.c.deadline_ms <= at_ms))))


def give_up(tx: Connection, run_id: str) -> None:
    """Record an abandoned call as uncertain."""
    for row in tx.execute(delete(holds).filter_by(run_id=run_id).returning(holds)).all():
        _record(tx, row.job_id, row.step, decode_run(row.record))


def read_spending(tx: Connection, job_id: str) -> tuple[int, bool]:
    """What a job's steps have settled at, and whether that is all that they can have cost."""
    found = select(runs.c.settled_microusd, steps.c.uncertain_run_id).select_from(steps)
    ours = found.outerjoin(runs, runs.c.id == steps.c.run_id).where(steps.c.job_id == job_id)
    rows = tx.execute(ours).all()
    is_whole = all(microusd is not None and not doubtful for microusd, doubtful in rows)
    return sum(microusd or 0 for microusd, _ in rows), is_whole


def forget(tx: Connection, job_id: str) -> None:
    """Erase a finished job's answers, and free its earmark. Its runs stay in the ledger."""
    _delete_steps(tx, steps.c.job_id == job_id)
    tx.execute(delete(earmarks).filter_by(job_id=job_id))


def forget_steps(tx: Connection, job_id: str, names: Sequence[str]) -> None:
    """Erase answers that a long job has no more use for, so that its end has few to erase."""
    _delete_steps(tx, (steps.c.job_id == job_id) & steps.c.step.in_(names))


def expire_steps(tx: Connection, at_ms: int) -> int:
    """Erase one batch of old steps, and say how many. One that is still uncertain stays."""
    blocked = select(unresolved).where(unresolved.c.subject_id == steps.c.run_id).exists()
    old = select(steps.c.job_id, steps.c.step).where(
        steps.c.asked_at_ms < at_ms - KEPT_MS, ~blocked
    )
    batch = [tuple(row) for row in tx.execute(old.limit(_EXPIRY_BATCH))]
    return _delete_steps(tx, tuple_(steps.c.job_id, steps.c.step).in_(batch)) if batch else 0


def _stored_answer(
    tx: Connection, keys: MasterKeys, step: Step, row: _Row, at_ms: int
) -> Answer | None:
    if row.note_id is None and row.sealed is None:
        _require_ended(tx, row, at_ms)
        return None
    if row.digest != _digest(tx, keys, step):
        return None
    if row.note_id is None:
        found = load_cipher(tx, keys, row.organization_id).open(row.sealed, row.run_id)
    else:
        note = read_notes(tx, keys, row.organization_id, [row.note_id], at_ms)[row.note_id]
        if not isinstance(note, bytes):
            raise MissingEvidenceError(note)
        found = note
    return msgspec.msgpack.decode(found, type=Answer)


def _require_ended(tx: Connection, row: _Row, at_ms: int) -> None:
    if tx.scalar(select(holds.c.run_id).filter_by(run_id=row.run_id)):
        message = f"Run {row.run_id} is under way in another worker."
        raise WaitingError("call_under_way", message, at_ms + _UNDER_WAY_RETRY_MS)
    if tx.scalar(select(unresolved.c.subject_id).filter_by(subject_id=row.run_id)):
        raise UncertainCallError(row.run_id, row.asked_at_ms, at_ms + UNCERTAIN_RETRY_MS)


def _require_evidence(tx: Connection, step: Step, at_ms: int) -> None:
    if member_ids := step.call.member_ids:
        places = locate_members(tx, step.payer.organization_id, member_ids, at_ms)
        if places.keys() != set(member_ids):
            raise NotFoundError("There is no such stored request.")
        require_readable(member for _, member in places.values())


def _record(tx: Connection, job_id: str, step_name: str, run: Run) -> bool:
    """Put the run in the ledger, and say whether it is still its step's latest."""
    ours = {"job": job_id, "name": step_name, "run": run.id}
    uncertain_run_id = run.id if run.unresolved else run.repeats_run_id
    is_latest = tx.execute(_UPDATE_STEP, ours | {"uncertain_run_id": uncertain_run_id}).rowcount > 0
    store_runs(tx, [(run, encode_run(run))])
    spent_microusd = run.settled_microusd + run.uncertain_microusd
    tx.execute(_DRAW_EARMARK, {"job": job_id, "spent_microusd": spent_microusd})
    if (over_microusd := run.settled_microusd - run.attempts[-1].reserved_microusd) > 0:
        overage = upsert(tx, overages).values((run.key_id, run.id, over_microusd))
        tx.execute(overage.on_conflict_do_nothing())
    return is_latest


def _delete_steps(tx: Connection, where: ColumnElement[bool]) -> int:
    note_ids = tx.scalars(delete(steps).where(where).returning(steps.c.note_id)).all()
    delete_notes(tx, list(filter(None, note_ids)))
    return len(note_ids)


def _digest(tx: Connection, keys: MasterKeys, step: Step) -> bytes:
    key = load_cipher(tx, keys, step.payer.organization_id).derive_key("paid call")
    return hmac.digest(key, b"%s %s" % (step.call.model.encode(), step.call.body), "sha256")
