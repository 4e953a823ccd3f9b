"""`binding`: whose Google credentials an endpoint's calls go out on."""

import sys
from typing import get_args

import click
import msgspec
from sqlalchemy import Connection, func, select

from gateway.cli.choices import choose_binding, choose_endpoint, choose_organization
from gateway.cli.files import STANDARD_INPUT, read_text
from gateway.cli.options import endpoint_option, funding_options, org_option
from gateway.cli.session import Report, Session, with_organization, with_session
from gateway.cli.text import counted, table
from ledger.accounts.actors import Actor
from ledger.accounts.bindings import Binding, Funding, create_binding, list_bindings
from ledger.accounts.credentials import (
    OwnBinding,
    Owner,
    Pool,
    StoredCredential,
    add_credential,
    list_credentials,
    owner_of,
    remove_credential,
)
from ledger.accounts.google_secrets import Kind, read_secret
from ledger.accounts.organizations import Organization
from ledger.accounts.tables import bindings, credentials
from ledger.errors import ConflictError, InvalidError, NotFoundError

_NEVER_AN_ARGUMENT = "Give a file's name or use standard input: a key is never an argument."


class BindingWithCredentials(Binding, frozen=True):
    credentials: list[StoredCredential]


@click.group()
def binding() -> None:
    """Bindings, and the Google credentials behind them."""


def _read_credential(_ctx: click.Context, _param: click.Parameter, files: tuple[str, ...]) -> str:
    """No error repeats an argument, since it may be the key itself."""
    if len(files) > 1:
        raise InvalidError(f"There is more than one argument. {_NEVER_AN_ARGUMENT}")
    if files and files[0] != STANDARD_INPUT:
        try:
            return read_text(files[0], called="the credential's file")
        except InvalidError as error:
            raise InvalidError(f"{error} {_NEVER_AN_ARGUMENT}") from None
    if sys.stdin.isatty():
        return str(click.prompt("API key", hide_input=True, err=True))
    return read_text(STANDARD_INPUT)


@binding.command()
@click.argument("text", metavar="[FILE]", nargs=-1, callback=_read_credential)
@click.option(
    "--kind",
    type=click.Choice(get_args(Kind)),
    help="By default JSON is a service account, and all else a Developer API key.",
)
@click.option("--project", help="A service account's project.  [default: its own]")
@click.option("--location", help="A service account's location.  [default: global]")
@click.option("--binding", help="Add it to this binding, not the endpoint's.")
@click.option("--pool", help="Add it to this pool of the operator's.")
@org_option
@endpoint_option
@with_session
async def add(
    session: Session,
    text: str,
    kind: Kind | None,
    project: str | None,
    location: str | None,
    **target: str | None,
) -> Report:
    """Store a Google credential from FILE or standard input.

    It goes to the endpoint's binding: among a BYOK binding's own credentials, or into the pool
    that a managed binding draws on. A pool that organizations share must be named with --pool.
    """
    secret = read_secret(text, kind, project, location)
    owner, place = await session.read(_choose_owner, **target)
    stored = await session.write(add_credential, session.keyring.master_keys(), owner, secret)
    return Report(stored, f"Stored {stored.kind} {stored.hint} ({stored.id}) in {place}.")


@binding.command()
@click.argument("name")
@funding_options
@with_organization
async def create(
    session: Session, owner: Organization, name: str, funding: Funding, pool: str | None
) -> Report:
    """Make another binding. `endpoint bind` puts it to use."""
    made = await session.write(create_binding, owner.id, name, funding, pool)
    source = f"draws on pool {made.pool}" if made.pool else "has no credentials yet"
    return Report(made, f"Binding {made.name} ({made.id}) {source}.")


@binding.command("list")
@click.option("--pool", help="List this pool's credentials instead.")
@org_option
@with_session
async def list_(session: Session, pool: str | None, org: str | None) -> Report:
    """List an organization's bindings, with their stored credentials in order of use."""
    columns = ("credential", "kind", "hint", "project", "location")
    if pool is not None:
        pooled = await session.read(list_credentials, Pool(pool))
        return Report(pooled, table(columns, _cells(pooled), empty="The pool is empty."))
    found = await session.read(_with_credentials, org)
    rows = (
        (each.name, each.funding, each.pool, *cells)
        for each in found
        for cells in _cells(each.credentials) or [(None,) * len(columns)]
    )
    header = ("binding", "funding", "pool", *columns)
    return Report(found, table(header, rows, empty="There are no bindings."))


@binding.command()
@click.argument("credential")
@with_session
async def remove(session: Session, credential: str) -> Report:
    """Remove a stored credential from its binding or pool, given its id."""
    removed = await session.write(_remove, credential)
    return Report(removed, f"Removed {removed.kind} {removed.hint}.")


def _choose_owner(
    tx: Connection,
    actor: Actor,
    org: str | None,
    endpoint: str | None,
    binding: str | None,
    pool: str | None,
) -> tuple[Owner, str]:
    """Where a credential is to go, and that place in words."""
    if pool is not None and org is endpoint is binding is None:
        return Pool(pool), _pool_in_words(tx, pool.strip())
    if binding is not None and endpoint is not None:
        raise InvalidError("Give --binding or --endpoint, not both.")
    if binding is None:
        bound = choose_endpoint(tx, actor, org, endpoint)
        org, binding = bound.organization_id, bound.binding_id
    organization = choose_organization(tx, actor, org)
    chosen = choose_binding(tx, actor, organization.id, binding)
    if pool not in (None, chosen.pool):
        raise InvalidError(f"Binding {chosen.name} does not draw on that pool.")
    if chosen.pool is None:
        return owner_of(chosen), f"BYOK binding {chosen.name} of {organization.name}"
    place = _pool_in_words(tx, chosen.pool)
    if pool is None and _count_organizations(tx, chosen.pool) > 1:
        raise ConflictError(
            f"Binding {chosen.name} of {organization.name} is managed, from {place}. To serve all "
            f"of them with this credential, add `--pool {chosen.pool}`. For a tenant's own "
            "credential, use `binding create NAME --byok` and `endpoint bind`."
        )
    return owner_of(chosen), place


def _pool_in_words(tx: Connection, pool: str) -> str:
    users = counted(_count_organizations(tx, pool), "organization")
    return f"the operator's pool {pool}, used by {users}"


def _count_organizations(tx: Connection, pool: str) -> int:
    users = func.count(bindings.c.organization_id.distinct())
    return tx.execute(select(users).where(bindings.c.pool == pool)).scalar_one()


def _with_credentials(
    tx: Connection, actor: Actor, org: str | None
) -> list[BindingWithCredentials]:
    return [
        BindingWithCredentials(
            **msgspec.structs.asdict(each), credentials=list_credentials(tx, actor, owner_of(each))
        )
        for each in list_bindings(tx, actor, choose_organization(tx, actor, org).id)
    ]


def _remove(tx: Connection, actor: Actor, credential_id: str) -> StoredCredential:
    row = tx.execute(
        select(credentials, bindings.c.organization_id)
        .outerjoin(bindings)
        .where(credentials.c.id == credential_id)
    ).first()
    if row is None:
        raise NotFoundError("No credential has that id. `dharma-gateway binding list` shows them.")
    owner = Pool(row.pool) if row.pool else OwnBinding(row.organization_id, row.binding_id)
    remove_credential(tx, actor, owner, credential_id)
    return msgspec.convert(row, StoredCredential, from_attributes=True)


def _cells(stored: list[StoredCredential]) -> list[tuple[str | None, ...]]:
    return [(c.id, c.kind, c.hint, c.project, c.location) for c in stored]
