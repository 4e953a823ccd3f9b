"""`release`: learned skills on their way to production, and the receipts for each step."""

from collections.abc import Iterator

import click

from gateway.cli.options import page_options
from gateway.cli.session import Report, Session, with_policy
from gateway.cli.text import aligned, moment, more, table
from learning.policies.policy import Policy
from learning.release import reading
from learning.release.reading import ReleaseDetail
from learning.release.receipts import ReleaseReceipt
from learning.release.records import Entry
from learning.release.rollback import roll_back_release
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.errors import NotFoundError
from ledger.paging import MAX_SHORT_PAGE_SIZE


class Shown(View, frozen=True):
    release: ReleaseDetail
    receipts: list[Entry[ReleaseReceipt]]


@click.group()
def release() -> None:
    """See and roll back the releases of learned skills."""


@release.command("list")
@page_options(20, MAX_SHORT_PAGE_SIZE)
@with_policy
async def list_(session: Session, policy: Policy, limit: int, cursor: str | None) -> Report:
    """List an endpoint's releases, newest first."""
    page = await session.read(
        reading.list_releases, policy.organization_id, policy.id, limit, cursor
    )
    rows = (
        (r.number, r.state, r.skill_revision, r.source.kind, r.cohorts, moment(r.changed_at_ms))
        for r in page.items
    )
    header = ("release", "state", "revision", "source", "cohorts", "since")
    lines = table(header, rows, empty="The endpoint has no releases.")
    return Report(page, lines + more(page.next_cursor))


@release.command()
@click.argument("name", metavar="[RELEASE]", required=False)
@with_policy
async def show(session: Session, policy: Policy, name: str | None) -> Report:
    """Show a release and its receipts. RELEASE is a number or an id: by default, the newest."""
    owner = policy.organization_id, policy.id
    if name is None:
        if not (newest := (await session.read(reading.list_releases, *owner, 1)).items):
            raise NotFoundError("The endpoint has no releases.")
        name = newest[0].id
    place = session.keyring.master_keys(), *owner, name.strip().lower()
    shown = Shown(await session.read(reading.get_release, *place, now_ms()), [])
    cursor: str | None = "0"
    while cursor:
        page = await session.read(
            reading.list_release_receipts, *place, MAX_SHORT_PAGE_SIZE, cursor
        )
        shown.receipts.extend(page.items)
        cursor = page.next_cursor
    receipts = (line for entry in shown.receipts for line in _receipt(entry.record))
    return Report(shown, [*_heading(shown.release), *receipts])


@release.command()
@click.argument("name", metavar="RELEASE")
@with_policy
async def rollback(session: Session, policy: Policy, name: str) -> Report:
    """Revoke a release's skill, or cancel it if none is serving. RELEASE is a number or an id."""
    keys = session.keyring.master_keys(), session.keyring.signer()
    place = policy.organization_id, policy.id, name.strip().lower()
    ended = await session.write(roll_back_release, *keys, *place, now_ms())
    return Report(ended, f"Release {ended.number} is {ended.state.replace('_', ' ')}.")


def _heading(found: ReleaseDetail) -> Iterator[str]:
    terms, watched = found.terms, found.monitoring
    calibration = "calibrated" if terms.grader_calibrated else "not calibrated"
    rows: list[tuple[str, object]] = [
        ("Release", f"{found.number} ({found.id})"),
        ("State", found.state),
        ("Skill", found.skill_hash),
        ("Revision", found.skill_revision),
        ("Replaces", f"revision {terms.baseline_revision}" if terms.baseline_hash else "no skill"),
        ("Model", terms.evidence_contract.model),
        ("Grader", f"{terms.grader.model}, {calibration}"),
    ]
    if found.added_cost_microusd is not None:
        added = f"{found.added_cost_microusd:+.1f} micro-USD and {found.added_latency_ms:+.0f} ms"
        rows.append(("Adds", f"{added} a request"))
    if watched:
        graded = f"{watched.graded_requests:,} of {watched.requests:,} requests graded"
        rows.append(("Monitoring", f"{watched.state}; {graded}"))
    rows += [("Waiting", f"{each.message} {each.next_step}") for each in found.blockers]
    yield from aligned(rows)
    yield ""
    yield from (f"    {line}" for line in found.text.split("\n"))
    yield ""


def _receipt(receipt: ReleaseReceipt) -> Iterator[str]:
    moved = f" -> {receipt.to_state}" if receipt.to_state != receipt.from_state else ""
    yield f"{moment(receipt.at_ms)}  {receipt.kind}{moved}: {receipt.reason}"
    if verdict := receipt.validation or receipt.canary:
        rows = (
            (
                gate.name,
                None if gate.observed is None else f"{gate.observed:.4g}",
                f"{gate.comparator} {gate.threshold:.4g}",
                gate.passed,
            )
            for gate in verdict.gates
        )
        yield from (f"    {line}" for line in table(("gate", "observed", "needs", "passed"), rows))
