"""The free part of an analysis: each trajectory's checks, and the traits that it has."""

from collections.abc import Sequence

import msgspec
from sqlalchemy import Connection, bindparam, select, update

from learning.calls.work import Workshop
from learning.evaluations.analysis.tables import window_members
from learning.evaluations.analysis.window import Screening, StoredAnalysis, Trait
from learning.evaluations.checks import DeterministicCheck, asked_parts, run_checks
from learning.evaluations.sidecar.examining import Capture
from learning.evaluations.sidecar.tables import events
from learning.evidence.windows import WINDOW_SIZE
from learning.judges.cases import Case
from learning.judges.stored import open_cases
from learning.judges.transcripts import read_request
from wire.document import fields, text_of
from wire.response_format import read_format


async def screen_window(workshop: Workshop, window: StoredAnalysis) -> None:
    """Screen the trajectories that are not screened yet, a few in each transaction."""
    database = workshop.database
    unscreened = await database.read(_list_unscreened, window.id)
    for start in range(0, len(unscreened), WINDOW_SIZE):
        rest: Sequence[str] = unscreened[start : start + WINDOW_SIZE]
        while rest:
            screenings, rest = await database.read(_screen_some, workshop, window, rest)
            if screenings:
                await database.write(_store_screenings, window.id, screenings)


def _list_unscreened(tx: Connection, window_id: str) -> list[str]:
    query = select(window_members.c.member_id).filter_by(window_id=window_id)
    return sorted(tx.scalars(query.where(window_members.c.screening.is_(None))))


def _screen_some(
    tx: Connection, workshop: Workshop, window: StoredAnalysis, member_ids: Sequence[str]
) -> tuple[dict[str, Screening], Sequence[str]]:
    """With the ids that did not fit. An event keeps the checks made before it was redacted."""
    batch = open_cases(tx, workshop, window.organization_id, member_ids)
    query = select(events.c.id, events.c.capture).where(events.c.id.in_(member_ids))
    checked = {row.id: msgspec.convert(row.capture, Capture).checks for row in tx.execute(query)}
    screenings = {
        case.member_id: _screen(case, checked.get(case.member_id) or run_checks(case))
        for case in batch.cases
    }
    return screenings, batch.rest


def _screen(case: Case, checks: list[DeterministicCheck]) -> Screening:
    request = read_request(case) or {}
    media = (fields(p.get("inline_data") or p.get("file_data")) for p in asked_parts(request))
    has: dict[Trait, object] = {
        "images": any(text_of(each.get("mime_type")).startswith("image/") for each in media),
        "tools": request.get("tools"),
        "format": read_format(request),
        "secrets": any(each.id == "secret_boundary" and not each.passed for each in checks),
    }
    return Screening(checks, [trait for trait, is_there in has.items() if is_there])


def _store_screenings(tx: Connection, window_id: str, screenings: dict[str, Screening]) -> None:
    ours = update(window_members).filter_by(window_id=window_id, member_id=bindparam("member"))
    rows = [{"member": k, "screening": msgspec.to_builtins(v)} for k, v in screenings.items()]
    tx.execute(ours, rows)
