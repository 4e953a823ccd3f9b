"""Finding a cohort: held-out requests in scope, one to a conversation, that no cohort has used."""

from collections.abc import Collection, Iterator

import msgspec
from sqlalchemy import Connection, select

from learning.evidence.exchange import Exchange
from learning.evidence.members import Member, read_members
from learning.release import gates
from learning.release.drift import setting_of
from learning.release.progress import Pick, Search, Setting
from learning.release.replay import can_replay
from learning.release.tables import spent_groups
from learning.release.traffic import STRETCH, Traffic
from ledger.database.rows import insert_many
from wire.scope import Scope

# Older requests say less about today's traffic, and new ones are always searched.
LOOK_BACK = 50 * STRETCH


class SearchResult(msgspec.Struct, frozen=True):
    search: Search
    # Set once the picks are a whole cohort.
    setting: Setting | None
    # There is nothing more to search until more traffic comes.
    exhausted: bool


def begin_search(end: int, floor: int = 0) -> Search:
    return Search(max(floor, end - LOOK_BACK), end, end)


def search_on(traffic: Traffic, scope: Scope, search: Search) -> SearchResult:
    """Through one stretch of new requests, and one of older ones, newest first."""
    high, low = min(search.high + STRETCH, traffic.end), max(search.low - STRETCH, search.floor)
    newer = traffic.between(search.high, high, "held_out")
    older = traffic.between(low, search.low, "held_out")
    picks = list(search.picks)
    for member in _unused(traffic.tx, [*newer, *reversed(older)], picks):
        if (exchange := _open(traffic, scope, member)) and can_replay(exchange.request):
            picks.append(Pick(member.id, int(member.content_group, 16), member.conversation))
        if len(picks) == gates.COHORT_SIZE:
            # What is left of these stretches may be needed yet.
            return _checked(traffic, scope, msgspec.structs.replace(search, picks=tuple(picks)))
    exhausted = (low, high) == (search.floor, traffic.end)
    return SearchResult(Search(search.floor, low, high, tuple(picks)), None, exhausted)


def spend(tx: Connection, picks: Collection[Pick]) -> None:
    insert_many(tx, spent_groups, [(pick.group,) for pick in picks])


def _unused(tx: Connection, members: list[Member], picks: list[Pick]) -> Iterator[Member]:
    """`picks` grows as these are taken."""
    groups = [int(member.content_group, 16) for member in members]
    spent = _find_spent(tx, groups)
    for member, group in zip(members, groups, strict=True):
        alike = (group == pick.group or member.conversation == pick.conversation for pick in picks)
        if group not in spent and not any(alike):
            yield member


def _checked(traffic: Traffic, scope: Scope, search: Search) -> SearchResult:
    """A pick may have been withdrawn, repeated or spent while the others were awaited."""
    spent = _find_spent(traffic.tx, [pick.group for pick in search.picks])
    member_ids = [pick.member_id for pick in search.picks if pick.group not in spent]
    standing = set()

    def exchanges() -> Iterator[Exchange]:
        for member in read_members(traffic.tx, traffic.store, member_ids, traffic.now_ms):
            if exchange := _open(traffic, scope, member):
                standing.add(member.id)
                yield exchange

    setting = setting_of(traffic.endpoint_keys, exchanges())
    picks = tuple(pick for pick in search.picks if pick.member_id in standing)
    whole = len(picks) == gates.COHORT_SIZE
    return SearchResult(
        msgspec.structs.replace(search, picks=picks), setting if whole else None, False
    )


def _open(traffic: Traffic, scope: Scope, member: Member) -> Exchange | None:
    if member.lane != "held_out" or member.status != "completed" or member.not_replayable:
        return None
    return traffic.open_within(scope, member)


def _find_spent(tx: Connection, groups: list[int]) -> set[int]:
    return set(tx.scalars(select(spent_groups).where(spent_groups.c.key.in_(groups))))
