"""`token`: operator, admin and developer tokens, for the admin API."""

from typing import get_args

import click
from sqlalchemy import Connection

from gateway.cli.choices import choose, choose_organization, find_token
from gateway.cli.options import org_option
from gateway.cli.session import Report, Session, with_session
from gateway.cli.text import SHOWN_ONCE, moment, table
from ledger.accounts.actors import Actor, Role, Scope
from ledger.accounts.names import DEFAULT_NAME
from ledger.accounts.tokens import Token, issue_token, list_tokens, revoke_token
from ledger.errors import InvalidError

_operator_option = click.option(
    "--operator", is_flag=True, help="The operator's tokens, not an organization's."
)


@click.group()
def token() -> None:
    """Tokens for the admin API."""


@token.command()
@click.argument("name", default=DEFAULT_NAME)
@click.option("--role", type=click.Choice(["operator", "admin", "developer"]), required=True)
@click.option(
    "--scope",
    "scopes",
    type=click.Choice(get_args(Scope)),
    multiple=True,
    help="What a developer token may do. Repeat it for each.",
)
@org_option
@with_session
async def create(
    session: Session, name: str, role: Role, scopes: tuple[Scope, ...], org: str | None
) -> Report:
    """Make a token, and print it once."""
    owner = await session.read(_choose_owner, org, role == "operator")
    issued = await session.write(issue_token, owner, role, name, scopes=scopes)
    made = f"{role.capitalize()} token {issued.name} ({issued.id}):"
    return Report(issued, [made, issued.secret, SHOWN_ONCE])


@token.command("list")
@_operator_option
@org_option
@with_session
async def list_(session: Session, operator: bool, org: str | None) -> Report:
    """List an organization's tokens, or the operator's."""
    tokens = await session.read(_tokens_of, org, operator)
    rows = (
        (t.id, t.name, t.role, t.hint, " ".join(t.scopes) or None, moment(t.revoked_at_ms))
        for t in tokens
    )
    header = ("id", "name", "role", "token", "scopes", "revoked")
    return Report(tokens, table(header, rows, empty="There are no tokens."))


@token.command()
@click.argument("token")
@_operator_option
@org_option
@with_session
async def revoke(session: Session, token: str, operator: bool, org: str | None) -> Report:
    """Revoke a token, given its id or name."""
    chosen = await session.read(_choose_token, org, operator, token)
    revoked = await session.write(revoke_token, chosen.organization_id, chosen.id)
    return Report(revoked, f"Token {revoked.name} ({revoked.hint}) is revoked.")


def _choose_owner(tx: Connection, actor: Actor, org: str | None, operator: bool) -> str | None:
    if operator and org is not None:
        raise InvalidError("An operator token is in no organization. Leave out --org.")
    return None if operator else choose_organization(tx, actor, org).id


def _tokens_of(tx: Connection, actor: Actor, org: str | None, operator: bool) -> list[Token]:
    owner = _choose_owner(tx, actor, org, operator)
    return [each for each in list_tokens(tx, actor, owner) if each.role != "gateway"]


def _choose_token(
    tx: Connection, actor: Actor, org: str | None, operator: bool, token: str
) -> Token:
    if org is None and not operator and (found := find_token(tx, actor, token)):
        return found
    tokens = _tokens_of(tx, actor, org, operator)
    return choose([t for t in tokens if t.revoked_at_ms is None or t.id == token], token, "token")
