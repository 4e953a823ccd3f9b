"""`apply`: a tenants file, in one transaction."""

import threading

import click
import msgspec
from sqlalchemy import Connection

from gateway.cli.init import SHOWN_ONCE
from gateway.cli.provisioning import Change, Provisioner
from gateway.cli.session import Report, Session, with_session
from gateway.cli.tenants_file import Named, TenantSection, read_tenants, within
from gateway.cli.text import counted, table
from gateway.keyring import Keyring
from ledger.accounts.actors import Actor
from ledger.accounts.organizations import list_organizations
from ledger.accounts.revision import lock_accounts
from ledger.database.rows import View


class Applied(View, frozen=True):
    dry_run: bool
    changes: list[Change]


@click.command()
@click.argument("tenants", metavar="FILE", callback=lambda _ctx, _param, file: read_tenants(file))
@click.option("--dry-run", is_flag=True, help="Print what would change, and change nothing.")
@with_session
async def apply(session: Session, tenants: Named[TenantSection], dry_run: bool) -> Report:
    """Set up the tenants in a TOML file: all of them, or on any error none.

    It never deletes, and what the file leaves out stays as it is.
    """
    abandoned = threading.Event()
    try:
        changes = await session.write(_apply, session.keyring, tenants, dry_run, abandoned)
    finally:
        # SQLite's thread outlives a Ctrl-C, and would commit keys that nobody was shown.
        abandoned.set()
    if dry_run:
        changes = [msgspec.structs.replace(each, id=None, secret=None) for each in changes]
    return Report(Applied(dry_run, changes), _lines(changes, dry_run))


def _apply(
    tx: Connection,
    actor: Actor,
    keyring: Keyring,
    tenants: Named[TenantSection],
    dry_run: bool,
    abandoned: threading.Event,
) -> list[Change]:
    keys, signer = keyring.master_keys(), keyring.signer()
    lock_accounts(tx)
    if tx.dialect.name == "postgresql":
        # A plan made while a table was small would scan all of it, for each tenant that we add.
        tx.exec_driver_sql("SET LOCAL enable_seqscan = off")
        # That setting inflates the cost of any scan that is left, which would have it compiled.
        tx.exec_driver_sql("SET LOCAL jit = off")
    present = {each.name: each for each in list_organizations(tx, actor)}
    changes: list[Change] = []
    for name, tenant in tenants.items():
        if abandoned.is_set():
            break
        with within(f"tenant {name!r}"):
            changes += Provisioner(tx, actor, keys, signer, name, present.get(name)).provide(tenant)
    if dry_run or abandoned.is_set() or not changes:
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
