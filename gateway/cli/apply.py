"""`apply`: a tenants file, in transactions short enough for a gateway to serve beside."""

import asyncio
import threading

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli.provisioning import Change, Provisioner
from gateway.cli.session import Report, Session, with_session
from gateway.cli.tenants_file import Named, TenantSection, read_tenants, within
from gateway.cli.text import SHOWN_ONCE, counted, table
from gateway.keyring import Keyring
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import list_organizations
from ledger.accounts.revision import lock_accounts
from ledger.database.rows import View
from ledger.errors import LedgerError

BATCH_TENANTS = 50
# SQLite's other writers poll for its lock, this often at the slowest.
_PAUSE_SECONDS = 0.1


class Applied(View, frozen=True):
    dry_run: bool
    changes: list[Change]


@click.command()
@click.argument("tenants", metavar="FILE", callback=lambda _ctx, _param, file: read_tenants(file))
@click.option("--dry-run", is_flag=True, help="Print what would change, and change nothing.")
@with_session
async def apply(session: Session, tenants: Named[TenantSection], dry_run: bool) -> Report:
    """Set up the tenants in a TOML file. If anything in it is wrong, nothing is changed.

    It never deletes, and what the file leaves out stays as it is.
    """
    named = list(tenants.items())
    batches = [dict(named[n : n + BATCH_TENANTS]) for n in range(0, len(named), BATCH_TENANTS)]
    # Rehearsing all of it first is what lets a long file go in short transactions.
    rehearsed = [(batch, await _run(session, batch, commit=False)) for batch in batches]
    if dry_run:
        foretold = [change for _, changes in rehearsed for change in changes]
        changes = [msgspec.structs.replace(each, id=None, secret=None) for each in foretold]
        return Report(Applied(dry_run, changes), _lines(changes, dry_run))
    made: list[Change] = []
    try:
        for batch, changes in rehearsed:
            made += await _run(session, batch, commit=True) if changes else []
    except (LedgerError, asyncio.CancelledError) as error:
        if not made:
            raise
        # The keys made so far are shown now or never.
        cause = str(error) or "Interrupted."
        click.echo(f"Error: {cause} Run it again to make the rest of the changes.", err=True)
        return Report(Applied(dry_run, made), _lines(made, dry_run), exit_code=1)
    return Report(Applied(dry_run, made), _lines(made, dry_run))


async def _run(session: Session, batch: dict[str, TenantSection], *, commit: bool) -> list[Change]:
    if session.settings.embedded and len(batch) == BATCH_TENANTS:
        await asyncio.sleep(_PAUSE_SECONDS)
    abandoned = threading.Event()
    try:
        return await session.write(_apply, session.keyring, batch, commit, abandoned)
    finally:
        # SQLite's thread outlives a Ctrl-C, and would commit keys that nobody was shown.
        abandoned.set()


def _apply(
    tx: Connection,
    actor: Actor,
    keyring: Keyring,
    tenants: dict[str, TenantSection],
    commit: bool,
    abandoned: threading.Event,
) -> list[Change]:
    keys, signer = keyring.master_keys(), keyring.signer()
    lock_accounts(tx)
    if tx.dialect.name == "postgresql":
        # A plan made while a table was small would scan all of it, for each tenant that we add.
        tx.exec_driver_sql("SET LOCAL enable_seqscan = off")
        # That setting inflates the cost of any scan that is left, which would have it compiled.
        tx.exec_driver_sql("SET LOCAL jit = off")
    present = {each.name: each for each in list_organizations(tx, actor, named=list(tenants))}
    changes: list[Change] = []
    for name, tenant in tenants.items():
        if abandoned.is_set():
            break
        with within(f"tenant {name!r}"):
            changes += Provisioner(tx, actor, keys, signer, name, present.get(name)).provide(tenant)
    if not commit or abandoned.is_set():
        tx.rollback()
    return changes


def _lines(changes: list[Change], dry_run: bool) -> list[str]:
    if not changes:
        return ["Nothing to change."]
    rows = ((each.tenant, each.kind, each.name, each.change) for each in changes)
    lines = table(("tenant", "kind", "name", "change"), rows)
    lines.append(f"{'Would make' if dry_run else 'Made'} {counted(len(changes), 'change')}.")
    if keys := [(each.tenant, each.name, each.secret) for each in changes if each.secret]:
        lines += ["", *table(("tenant", "name", "gateway key"), keys), SHOWN_ONCE]
    return lines
