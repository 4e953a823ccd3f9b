"""`key`: the gateway keys that applications call models with."""

from typing import Any

import click
from msgspec import UNSET
from sqlalchemy import Connection

from gateway.cli.choices import choose_key, keys_in, names_in
from gateway.cli.limits import limits_text, limits_with
from gateway.cli.options import COUNT, clearable_option, endpoint_option, org_option, together
from gateway.cli.session import Report, Session, with_endpoint, with_session
from gateway.cli.text import SHOWN_ONCE, moment, table
from ledger.accounts.actors import Actor, Scope
from ledger.accounts.endpoints import Endpoint
from ledger.accounts.names import DEFAULT_NAME
from ledger.accounts.organizations import begin_change
from ledger.accounts.tokens import NO_LIMITS, Token, get_token, issue_token, limit_key, revoke_token
from ledger.errors import InvalidError


@click.group()
def key() -> None:
    """Gateway keys and their limits."""


_limit_options = together(
    clearable_option("--requests-per-minute", COUNT, "Calls a minute."),
    clearable_option("--tokens-per-minute", COUNT, "Tokens a minute."),
    clearable_option("--concurrency", COUNT, "Calls in flight at once."),
    click.option(
        "--model",
        "models",
        multiple=True,
        metavar="ID|PREFIX*|any",
        help="Allow only these models. Repeat it for each.",
    ),
)


@key.command()
@click.argument("name", default=DEFAULT_NAME)
@click.option("--calibration", is_flag=True, help="Let it mark calls as calibration references.")
@_limit_options
@with_endpoint
async def create(
    session: Session, chosen: Endpoint, name: str, calibration: bool, **limits: Any
) -> Report:
    """Make a key for an endpoint, and print it once."""
    wanted = limits_with(NO_LIMITS, _changes(limits))
    scopes: list[Scope] = ["learning:calibration-ingest"] if calibration else []
    issued = await session.write(
        issue_token,
        chosen.organization_id,
        "gateway",
        name,
        endpoint_id=chosen.id,
        scopes=scopes,
        limits=wanted,
    )
    made = f"Key {issued.name} ({issued.id}) of endpoint {chosen.name}:"
    return Report(issued, [made, issued.secret, SHOWN_ONCE])


@key.command("list")
@org_option
@endpoint_option
@with_session
async def list_(session: Session, org: str | None, endpoint: str | None) -> Report:
    """List an organization's keys, or one endpoint's."""
    organization_id, keys = await session.read(keys_in, org, endpoint)
    names = await session.read(names_in, organization_id)
    header = ("id", "name", "endpoint", "key", "limits", "revoked")
    rows = (
        (k.id, k.name, names[k.endpoint_id], k.hint, limits_text(k.limits), moment(k.revoked_at_ms))
        for k in keys
    )
    return Report(keys, table(header, rows, empty="There are no keys."))


@key.command()
@click.argument("key")
@org_option
@endpoint_option
@with_session
async def revoke(session: Session, key: str, org: str | None, endpoint: str | None) -> Report:
    """Revoke a key, given its id or name."""
    organization_id, chosen = await session.read(choose_key, org, endpoint, key)
    revoked = await session.write(revoke_token, organization_id, chosen.id)
    return Report(revoked, f"Key {revoked.name} ({revoked.hint}) is revoked.")


@key.command()
@click.argument("key", required=False)
@_limit_options
@org_option
@endpoint_option
@with_session
async def limit(
    session: Session, key: str | None, org: str | None, endpoint: str | None, **limits: Any
) -> Report:
    """Change the limits that are given, and keep the rest. `none` clears one.

    KEY is an id or a name, and may be left out when there is only one.
    """
    if not (changes := _changes(limits)):
        raise InvalidError("Give a limit to change, such as --requests-per-minute 600.")
    organization_id, chosen = await session.read(choose_key, org, endpoint, key)
    limited = await session.write(_change_limits, organization_id, chosen.id, changes)
    return Report(limited, f"Limits of key {limited.name}: {limits_text(limited.limits)}.")


def _change_limits(
    tx: Connection, actor: Actor, organization_id: str, key_id: str, changes: dict[str, object]
) -> Token:
    begin_change(tx, actor, organization_id)
    present = get_token(tx, actor, organization_id, key_id).limits
    return limit_key(tx, actor, organization_id, key_id, limits_with(present, changes))


def _changes(options: dict[str, Any]) -> dict[str, object]:
    """The limits that were given. None clears one."""
    models = options["models"] or UNSET
    if models is not UNSET and {"any", "none"} & set(models):
        if len(models) > 1:
            raise InvalidError("To allow every model, give `--model any` alone.")
        models = None
    given = options | {"models": models}
    return {name: value for name, value in given.items() if value is not UNSET}
