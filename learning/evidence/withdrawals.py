"""Asking for a withdrawal. What it names is unreadable at once, and the sweep then erases it."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta
from sqlalchemy import Connection, select

from learning.evidence.keys import load_endpoint_keys
from learning.evidence.places import locate_run
from learning.evidence.stores import Store, lock_store, read_store
from learning.evidence.sweep import begin_withdrawal
from learning.evidence.tables import withdrawals
from learning.evidence.tombstones import GATEWAY_PREFIX, Scope
from ledger.accounts.actors import Actor
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.vault import MasterKeys
from ledger.database.rows import View, new_id
from ledger.errors import InvalidError, NotFoundError

_Name = Annotated[str, Meta(min_length=1, max_length=16_384)]


class Target(View, frozen=True, forbid_unknown_fields=True):
    """Give exactly one. A `runId` may also be the `memberId` of an observation or a capture."""

    run_id: _Name | None = None
    logical_request_id: Annotated[str, Meta(min_length=1, max_length=256)] | None = None
    session_id: _Name | None = None
    everything: bool = False


class Withdrawal(View, frozen=True):
    id: str = msgspec.field(name="withdrawalId")
    endpoint_id: str
    scope: Scope
    status: Literal["erasing", "erased"]
    erased_requests: int
    actor: str
    requested_at_ms: int
    finished_at_ms: int | None


def withdraw(
    tx: Connection,
    actor: Actor,
    keys: MasterKeys,
    organization_id: str,
    endpoint_id: str,
    target: Target,
) -> Withdrawal:
    """Withdrawing a run or a session again gives the first withdrawal."""
    actor.require_admin(organization_id)
    get_endpoint(tx, actor, organization_id, endpoint_id)
    store = lock_store(tx, endpoint_id)
    scope, subject = _subject(tx, keys, store, target)
    withdrawal_id = begin_withdrawal(tx, store, scope, subject, actor.name)
    return get_withdrawal(tx, actor, organization_id, endpoint_id, withdrawal_id)


def get_withdrawal(
    tx: Connection, actor: Actor, organization_id: str, endpoint_id: str, withdrawal_id: str
) -> Withdrawal:
    actor.require_admin(organization_id)
    store = read_store(tx, organization_id, endpoint_id)
    job = tx.execute(select(withdrawals).filter_by(id=withdrawal_id, store_id=store.id)).first()
    if job is None:
        raise NotFoundError("There is no such withdrawal.")
    return Withdrawal(
        id=job.id,
        endpoint_id=endpoint_id,
        scope=job.scope,
        status="erasing" if job.finished_at_ms is None else "erased",
        erased_requests=job.erased_members,
        actor=job.actor,
        requested_at_ms=job.requested_at_ms,
        finished_at_ms=job.finished_at_ms,
    )


def _subject(tx: Connection, keys: MasterKeys, store: Store, target: Target) -> tuple[Scope, str]:
    if sum(map(bool, msgspec.structs.astuple(target))) != 1:
        raise InvalidError("Name exactly one of a run, a logical request, a session or everything.")
    run_id, logical_id = target.run_id, target.logical_request_id
    if logical_id and logical_id.startswith(GATEWAY_PREFIX):
        run_id = logical_id.removeprefix(GATEWAY_PREFIX)
    if run_id is not None:
        locate_run(tx, store, run_id)
        return "run", run_id
    if logical_id:
        return "logical_request", logical_id
    if target.session_id:
        endpoint_keys = load_endpoint_keys(tx, keys, store.organization_id, store.endpoint_id)
        return "session", str(endpoint_keys.session_key(target.session_id))
    return "endpoint", new_id()
