"""Launching a campaign. Its tasks are checked and encrypted first, so that the write is brief."""

import asyncio
from typing import NoReturn

import msgspec
from sqlalchemy import Connection, insert

from learning.calls.leases import wake
from learning.evaluations.campaigns.campaign import CAMPAIGN_JOB, StoredCampaign
from learning.evaluations.campaigns.catalog import Campaign, view_campaign
from learning.evaluations.campaigns.drafts import Draft
from learning.evaluations.campaigns.preflight import Checked, check_draft
from learning.evaluations.campaigns.remediations import bind_backtest
from learning.evaluations.campaigns.tables import campaigns, sessions, trajectories
from learning.policies.mutations import Mutation, apply_once
from ledger.accounts.actors import Actor
from ledger.accounts.vault import Cipher, MasterKeys, load_cipher
from ledger.clock import DAY_MS
from ledger.database.engine import Database
from ledger.database.rows import insert_many, new_id
from ledger.errors import LedgerError

RETENTION_MS = 30 * DAY_MS

_Rows = list[tuple[object, ...]]


async def launch_campaign(
    database: Database,
    actor: Actor,
    organization_id: str,
    keys: MasterKeys,
    draft: Draft,
    mutation: Mutation | None,
    at_ms: int,
) -> Campaign:
    """Launching is consent to keep the tasks and their traces, encrypted, for 30 days."""
    actor.require_scope(organization_id, "evals:run")
    try:
        checked = await check_draft(database, actor, organization_id, keys, draft, at_ms)
    except LedgerError as refusal:
        # A repeat gets the first receipt, though its checks fail by now, as a backtest's do.
        return await database.write(_repeat_or_raise, organization_id, mutation, refusal)
    campaign = StoredCampaign(
        id=new_id(),
        organization_id=organization_id,
        plan=checked.plan,
        status="running",
        release_decision=None,
        launched_by=actor.name,
        launched_at_ms=at_ms,
        finished_at_ms=None,
        content_expires_at_ms=at_ms + RETENTION_MS,
    )
    cipher = await database.read(load_cipher, keys, organization_id)
    rows = await asyncio.to_thread(_rows_of, campaign.id, cipher, draft, checked)
    return await database.write(
        lambda tx: apply_once(
            tx, organization_id, mutation, Campaign, lambda: _store(tx, campaign, *rows)
        )
    )


def _repeat_or_raise(
    tx: Connection, organization_id: str, mutation: Mutation | None, refusal: LedgerError
) -> Campaign:
    def refuse() -> NoReturn:
        raise refusal

    return apply_once(tx, organization_id, mutation, Campaign, refuse)


def _rows_of(
    campaign_id: str, cipher: Cipher, draft: Draft, checked: Checked
) -> tuple[_Rows, _Rows]:
    """The sessions and the trajectories, each in the order of its table's columns."""
    session_rows: _Rows = []
    trajectory_rows: _Rows = []
    for position, task in enumerate(draft.contents.tasks):
        session_id = new_id()
        facts = task.task_id, checked.scenario_hashes[position], checked.data_roles[position]
        sealed_task = cipher.seal(msgspec.json.encode(task), session_id)
        session_rows.append((session_id, campaign_id, position, *facts, sealed_task))
        for arm in checked.plan.arms:
            place = campaign_id, session_id, len(trajectory_rows)
            trajectory_rows.append((new_id(), *place, arm, "pending", None, None, None))
    return session_rows, trajectory_rows


def _store(
    tx: Connection, campaign: StoredCampaign, session_rows: _Rows, trajectory_rows: _Rows
) -> Campaign:
    tx.execute(insert(campaigns).values(msgspec.to_builtins(campaign)))
    insert_many(tx, sessions, session_rows)
    insert_many(tx, trajectories, trajectory_rows)
    if candidate_id := campaign.plan.policy_candidate_id:
        bind_backtest(tx, candidate_id, campaign)
    wake(tx, CAMPAIGN_JOB, campaign.id, campaign.launched_at_ms)
    return view_campaign(tx, campaign)
