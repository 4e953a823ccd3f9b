"""`evidence`: what an endpoint has kept, and withdrawing it."""

import asyncio
import time
from collections.abc import Mapping

import click
import msgspec

from gateway.cli.options import page_options
from gateway.cli.session import Report, Session, with_endpoint, with_policy
from gateway.cli.text import aligned, counted, more, table
from learning.evidence import withdrawals
from learning.evidence.feedback import Feedback
from learning.evidence.inspection import inspect_content
from learning.evidence.progress import read_progress
from learning.evidence.upkeep import erase_withdrawn
from learning.evidence.windows import list_windows
from learning.evidence.withdrawals import Target, Withdrawal, get_withdrawal
from learning.policies.policy import Policy
from ledger.accounts.endpoints import Endpoint
from ledger.clock import now_ms
from ledger.database.rows import View
from ledger.paging import MAX_SHORT_PAGE_SIZE

# How long a reader may keep us from emptying the write-ahead log.
SCRUB_PATIENCE_SECONDS = 10


class Kept(View, frozen=True):
    request: str
    reply: str
    session_id: str | None
    feedback: Feedback | None


@click.group()
def evidence() -> None:
    """See and withdraw the requests that are kept for learning."""


@evidence.command()
@with_policy
async def status(session: Session, policy: Policy) -> Report:
    """Count the endpoint's evidence by lane, and say what was not kept or cannot be replayed."""
    found = await session.database.read(read_progress, policy)
    rows = [
        ("Kept", f"{found.kept_requests:,} of {found.requests:,}, in {found.kept_bytes:,} bytes"),
        ("Lanes", _counts(msgspec.structs.asdict(found.lanes))),
        ("Windows", f"{found.windows:,}"),
        ("Next window", f"{found.partial_batch} of {found.batch_size}"),
        ("Not replayable", _counts(found.not_replayable)),
        ("Not stored", _counts(found.not_stored)),
        ("Erased", _counts(found.erased)),
    ]
    return Report(found, aligned(rows))


@evidence.command()
@page_options(20, MAX_SHORT_PAGE_SIZE)
@with_policy
async def windows(session: Session, policy: Policy, limit: int, cursor: str | None) -> Report:
    """List the frozen windows, newest first."""
    page = await session.read(list_windows, policy.organization_id, policy.id, limit, cursor)
    rows = [(each.number, each.id, each.state, each.erased_members) for each in page.items]
    lines = table(("number", "id", "status", "erased"), rows, empty="There are no windows yet.")
    return Report(page, lines + more(page.next_cursor))


@evidence.command()
@click.argument("run_id")
@with_endpoint
async def show(session: Session, chosen: Endpoint, run_id: str) -> Report:
    """Print the request, answer and feedback that are kept of a run, or of a `memberId`."""
    place = (session.keyring.master_keys(), chosen.organization_id, chosen.id, run_id, now_ms())
    content = await session.read(inspect_content, *place)
    exchange, given = content.exchange, content.feedback
    request, reply = (each.decode(errors="replace") for each in (exchange.request, exchange.reply))
    lines = ["Request:", *request.splitlines(), "Reply:", *reply.splitlines()]
    if given:
        lines += ["Feedback:", msgspec.json.encode(given).decode()]
    return Report(Kept(request, reply, exchange.session_id, given), lines)


@evidence.command()
@click.option("--run", "run_id", help="A run's id, or a `memberId`.")
@click.option("--logical-request", "logical_id", help="An observed or captured request's id.")
@click.option("--session", "session_id", help="An x-dharma-session-id. It is never kept again.")
@click.option("--everything", is_flag=True, help="All that the endpoint has kept until now.")
@with_endpoint
async def withdraw(
    session: Session,
    chosen: Endpoint,
    run_id: str | None,
    logical_id: str | None,
    session_id: str | None,
    everything: bool,
) -> Report:
    """Erase content for good, and wait until it is gone. Hashes and receipts stay."""
    target = Target(run_id, logical_id, session_id, everything)
    keys, owner = session.keyring.master_keys(), chosen.organization_id
    begun = await session.write(withdrawals.withdraw, keys, owner, chosen.id, target)
    ended = await _erase(session, owner, begun)
    text = f"Erased {counted(ended.erased_requests, 'request')} of endpoint {chosen.name}."
    if ended.status == "erased":
        return Report(ended, text)
    warning = "A long read keeps copies in SQLite's log. A running gateway clears them afterwards."
    return Report(ended, [text, warning], exit_code=1)


async def _erase(session: Session, owner: str, withdrawal: Withdrawal) -> Withdrawal:
    worked_at = time.monotonic()
    while withdrawal.status != "erased" and time.monotonic() - worked_at < SCRUB_PATIENCE_SECONDS:
        if await erase_withdrawn(session.database):
            worked_at = time.monotonic()
        # Leaves a running gateway its turn at the database.
        await asyncio.sleep(0.01)
        withdrawal = await session.read(
            get_withdrawal, owner, withdrawal.endpoint_id, withdrawal.id
        )
    return withdrawal


def _counts(by_name: Mapping[str, int]) -> str:
    named = [f"{count:,} {name.replace('_', ' ')}" for name, count in by_name.items() if count]
    return ", ".join(named) or "none"
