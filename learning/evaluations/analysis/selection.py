"""Which stored requests are trajectories, and which of them a new window takes.

A trajectory is a request of the learning lane, or a sidecar event whose content is kept. Choosing
one changes nothing in its store, so a learning policy's own windows still have it.
"""

import heapq
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from sqlalchemy import ColumnElement, Connection, Select, select

from learning.evaluations.analysis.tables import window_members
from learning.evaluations.analysis.window import AnalysisScope
from learning.evaluations.sidecar.tables import events
from learning.evidence.lanes import Lanes
from learning.evidence.members import EvidenceRow, Member, decode_facts, describe
from learning.evidence.stores import Store, read_store
from learning.evidence.tables import evidence
from learning.policies.agents import Agent
from learning.policies.tables import agents
from ledger.accounts.tables import endpoints
from ledger.database.rows import fetch_all
from ledger.errors import NotFoundError

_PAGE = 200


class Trajectory(NamedTuple):
    """A stored request, and whose it is."""

    member_id: str
    endpoint_id: str
    agent_id: str | None


class Found(NamedTuple):
    trajectory: Trajectory
    member: Member


class Source(NamedTuple):
    store: Store
    # The agent that all of the endpoint's traffic belongs to, if there is one.
    dedicated_id: str | None
    # If there are any, only the sidecar events that name one of these.
    agent_ids: Sequence[str] = ()


def find_sources(tx: Connection, organization_id: str, scope: AnalysisScope) -> list[Source]:
    owned = set(tx.scalars(select(endpoints.c.id).filter_by(organization_id=organization_id)))
    ours = fetch_all(tx, select(agents).filter_by(organization_id=organization_id), Agent)
    if not owned.issuperset(scope.endpoint_ids):
        raise NotFoundError("There is no such endpoint.")
    wanted_agents = set(scope.organization_agent_ids)
    if not wanted_agents <= {each.id for each in ours}:
        raise NotFoundError("There is no such managed agent.")
    dedicated = {each.endpoint_id: each.id for each in ours if each.dedicated_endpoint}
    named: dict[str, list[str]] = {}
    for agent in ours:
        if agent.id in wanted_agents:
            named.setdefault(agent.endpoint_id, []).append(agent.id)
    return [
        Source(store, dedicated.get(each), () if each in dedicated else named.get(each, ()))
        for each in sorted(set(scope.endpoint_ids) or named or owned)
        if (store := read_store(tx, organization_id, each)).members
    ]


def choose_trajectories(
    tx: Connection, organization_id: str, scope: AnalysisScope, target: int, at_ms: int
) -> list[Trajectory]:
    """The newest that can be read and that no window has had, up to the target."""
    new = ~select(window_members).where(window_members.c.member_id == evidence.c.id).exists()
    kept = evidence.c.expires_at_ms.is_not(None)
    walks = [
        walk(tx, source, at_ms, min(target, _PAGE), kept, new)
        for source in find_sources(tx, organization_id, scope)
    ]
    newest = heapq.merge(*walks, key=lambda each: -each.member.completed_at_ms)
    return list(islice((each.trajectory for each in newest if not each.member.limitation), target))


def walk(
    tx: Connection, source: Source, at_ms: int, page_size: int, *where: ColumnElement[bool]
) -> Iterator[Found]:
    """An endpoint's trajectories, newest first."""
    store, query = source.store, _select_trajectories(source).where(*where)
    last = store.next_position - 1
    while True:
        among = evidence.c.position.between(store.first_position, last)
        rows = tx.execute(query.where(among).limit(page_size)).all()
        open_rows = _not_reserved(tx, rows)
        for row, member in zip(open_rows, describe(tx, store, open_rows, at_ms), strict=True):
            agent_id = row.agent_id or source.dedicated_id
            yield Found(Trajectory(row.id, store.endpoint_id, agent_id), member)
        if len(rows) < page_size:
            return
        last = rows[-1].position - 1


def _select_trajectories(source: Source) -> Select[*tuple[Any, ...]]:
    query = select(evidence, events.c.agent_id).outerjoin(events, events.c.id == evidence.c.id)
    if source.agent_ids:
        query = query.where(events.c.agent_id.in_(source.agent_ids))
    is_trajectory = (evidence.c.lane == "learning") | events.c.id.is_not(None)
    return query.where(is_trajectory).order_by(evidence.c.position.desc())


def _not_reserved(tx: Connection, rows: Sequence[EvidenceRow]) -> list[EvidenceRow]:
    """A sidecar event can repeat a request that is held out, or is a reference."""
    groups = [decode_facts(row.facts).group for row in rows]
    lanes = Lanes(tx, groups)
    return [row for row, group in zip(rows, groups, strict=True) if not lanes.is_reserved(group)]
