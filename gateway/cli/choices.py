"""Finding what an option names: by id, by name, or because it is the only one."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol, TypeVar

from sqlalchemy import Connection, select

from learning.proofs.tables import proofs
from ledger.accounts.actors import Actor
from ledger.accounts.bindings import Binding, list_bindings
from ledger.accounts.endpoints import Endpoint, get_endpoint, list_endpoints
from ledger.accounts.organizations import Organization, get_organization, list_organizations
from ledger.accounts.tables import endpoints, tokens
from ledger.accounts.tokens import Token, get_token, list_tokens
from ledger.errors import InvalidError, NotFoundError

if TYPE_CHECKING:
    from learning.policies.policy import Policy

MAX_CHOICES_SHOWN = 12


class Named(Protocol):
    @property
    def id(self) -> str: ...
    @property
    def name(self) -> str: ...


N = TypeVar("N", bound=Named)


def choose(choices: Sequence[N], wanted: str | None, noun: str, how: str = "by id or name") -> N:
    """No error repeats `wanted`, since it may be a secret that was pasted in the wrong place."""
    if wanted is None:
        matches = list(choices)
    else:
        matches = [each for each in choices if each.id == wanted.strip().lower()]
        matches = matches or [each for each in choices if each.name == wanted.strip()]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InvalidError(f"There is more than one {noun}. Choose {how}: {_listed(matches)}.")
    if choices:
        raise NotFoundError(f"There is no such {noun}. Choose {how}: {_listed(choices)}.")
    raise NotFoundError(f"There is no {noun} here.")


def choose_organization(tx: Connection, actor: Actor, org: str | None) -> Organization:
    return choose(list_organizations(tx, actor), org, "organization", "with --org")


def organization_or_all(tx: Connection, actor: Actor, org: str | None) -> str | None:
    """For commands where leaving out --org means every organization."""
    return None if org is None else choose_organization(tx, actor, org).id


def choose_endpoint(
    tx: Connection, actor: Actor, org: str | None, endpoint: str | None
) -> Endpoint:
    # A name is not enough without --org: it could be another tenant's endpoint of that name.
    if org is None and endpoint is not None:
        owner = select(endpoints.c.organization_id).where(endpoints.c.id == endpoint)
        if organization_id := tx.scalar(owner):
            return get_endpoint(tx, actor, organization_id, endpoint)
    owner_id = choose_organization(tx, actor, org).id
    choices = list_endpoints(tx, actor, owner_id)
    if endpoint is None:
        # A proof's endpoint is meant only when it is named.
        studied = set(tx.scalars(select(proofs.c.endpoint_id).filter_by(organization_id=owner_id)))
        choices = [each for each in choices if each.id not in studied]
    return choose(choices, endpoint, "endpoint", "with --endpoint")


def choose_policy(tx: Connection, actor: Actor, org: str | None, endpoint: str | None) -> "Policy":
    # Most commands have no use for it, and it would slow their start by a sixth.
    from learning.policies.enrolment import get_policy

    chosen = choose_endpoint(tx, actor, org, endpoint)
    return get_policy(tx, actor, chosen.organization_id, chosen.id)


def choose_binding(
    tx: Connection, actor: Actor, organization_id: str, binding: str | None
) -> Binding:
    return choose(list_bindings(tx, actor, organization_id), binding, "binding", "with --binding")


def choose_key(
    tx: Connection, actor: Actor, org: str | None, endpoint: str | None, key: str | None
) -> tuple[str, Token]:
    """A gateway key, after its organization's id. A revoked key is found only by its id."""
    if org is None and endpoint is None and (found := find_token(tx, actor, key)):
        org, endpoint = found.organization_id, found.endpoint_id
    organization_id, keys = keys_in(tx, actor, org, endpoint)
    choices = [each for each in keys if each.revoked_at_ms is None or each.id == key]
    return organization_id, choose(choices, key, "key")


def keys_in(
    tx: Connection, actor: Actor, org: str | None, endpoint: str | None
) -> tuple[str, list[Token]]:
    """An organization's id, and the gateway keys of the endpoint or else of all its endpoints."""
    organization_id, endpoint_id = choose_scope(tx, actor, org, endpoint)
    return organization_id, [
        token
        for token in list_tokens(tx, actor, organization_id)
        if token.role == "gateway" and endpoint_id in (None, token.endpoint_id)
    ]


def choose_scope(
    tx: Connection, actor: Actor, org: str | None, endpoint: str | None
) -> tuple[str, str | None]:
    """An organization's id, and an endpoint's only if one was named."""
    if endpoint is None:
        return choose_organization(tx, actor, org).id, None
    chosen = choose_endpoint(tx, actor, org, endpoint)
    return chosen.organization_id, chosen.id


def find_token(tx: Connection, actor: Actor, token_id: str | None) -> Token | None:
    row = tx.execute(select(tokens).where(tokens.c.id == token_id)).first()
    return None if row is None else get_token(tx, actor, row.organization_id, row.id)


def names_in(tx: Connection, actor: Actor, organization_id: str) -> dict[str | None, str]:
    """The names of an organization and of its endpoints and keys, by id."""
    named: list[Named] = [
        get_organization(tx, actor, organization_id),
        *list_endpoints(tx, actor, organization_id),
        *list_tokens(tx, actor, organization_id),
    ]
    return {each.id: each.name for each in named}


def _listed(choices: Sequence[Named]) -> str:
    shown = ", ".join(f"{each.name} ({each.id})" for each in choices[:MAX_CHOICES_SHOWN])
    more = len(choices) - MAX_CHOICES_SHOWN
    return f"{shown}, and {more:,} more" if more > 0 else shown
