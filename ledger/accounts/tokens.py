"""Gateway keys, and operator, admin and developer tokens. Only their digests are stored."""

import hashlib
import secrets
from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta
from sqlalchemy import ColumnElement, Connection, insert, select, update

from ledger.accounts.actors import Actor, Role, Scope
from ledger.accounts.endpoints import get_endpoint
from ledger.accounts.names import checked_name
from ledger.accounts.organizations import begin_change, get_organization
from ledger.accounts.tables import organizations, tokens
from ledger.clock import now_ms
from ledger.database.rows import View, fetch_all, fetch_one, new_id
from ledger.errors import ForbiddenError, InvalidError, NotFoundError, UnauthorizedError
from wire.routes import MODEL_ID

PREFIXES: dict[Role, str] = {
    "operator": "dharma_op_",
    "admin": "dharma_org_",
    "developer": "dharma_dev_",
    "gateway": "dharma_key_",
}

_Limit = Annotated[int, Meta(ge=1, le=10**12)]
_ModelPattern = Annotated[str, Meta(pattern=rf"^{MODEL_ID}\*?$")]


class KeyLimits(View, frozen=True, forbid_unknown_fields=True):
    """None is no limit."""

    requests_per_minute: _Limit | None = None
    tokens_per_minute: _Limit | None = None
    concurrency: _Limit | None = None
    # Exact ids, or prefixes that end in `*`.
    models: Annotated[tuple[_ModelPattern, ...], Meta(min_length=1, max_length=200)] | None = None


NO_LIMITS = KeyLimits()


class Token(View, frozen=True):
    id: str
    role: Role
    organization_id: str | None
    endpoint_id: str | None
    name: str
    hint: str
    scopes: tuple[Scope, ...]
    limits: KeyLimits
    created_at_ms: int
    revoked_at_ms: int | None


class IssuedToken(Token, frozen=True):
    # Shown once, and never stored.
    secret: str


def digest_of(secret: bytes) -> bytes:
    # A token has 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(secret).digest()


def issue_token(
    tx: Connection,
    actor: Actor,
    organization_id: str | None,
    role: Role,
    name: str,
    *,
    endpoint_id: str | None = None,
    scopes: Sequence[Scope] = (),
    limits: KeyLimits = NO_LIMITS,
) -> IssuedToken:
    """A gateway key needs an endpoint and may have limits. A developer token needs scopes."""
    _begin_change(tx, actor, organization_id)
    if (role == "operator") != (organization_id is None):
        raise InvalidError("An operator token is in no organization, and every other is in one.")
    if (role == "gateway") != (endpoint_id is not None):
        raise InvalidError("A gateway key needs an endpoint, and no other token takes one.")
    beyond = set(scopes) - ({"learning:calibration-ingest"} if role == "gateway" else set())
    if (role == "developer") != bool(beyond):
        raise InvalidError(
            "A developer token needs scopes, and no other token takes them. A gateway key can "
            "have learning:calibration-ingest."
        )
    if organization_id is not None and endpoint_id is not None:
        get_endpoint(tx, actor, organization_id, endpoint_id)
    token_id, secret = new_id(), PREFIXES[role] + secrets.token_hex(24)
    tx.execute(
        insert(tokens).values(
            id=token_id,
            role=role,
            organization_id=organization_id,
            endpoint_id=endpoint_id,
            name=checked_name(name),
            digest=digest_of(secret.encode()),
            hint=f"{PREFIXES[role]}...{secret[-4:]}",
            scopes=sorted(set(scopes)),
            limits=msgspec.to_builtins(limits),
            created_at_ms=now_ms(),
        )
    )
    token = get_token(tx, actor, organization_id, token_id)
    return IssuedToken(**msgspec.structs.asdict(token), secret=secret)


def revoke_token(tx: Connection, actor: Actor, organization_id: str | None, token_id: str) -> Token:
    _begin_change(tx, actor, organization_id)
    if get_token(tx, actor, organization_id, token_id).revoked_at_ms is None:
        tx.execute(update(tokens).where(tokens.c.id == token_id).values(revoked_at_ms=now_ms()))
    return get_token(tx, actor, organization_id, token_id)


def limit_key(
    tx: Connection, actor: Actor, organization_id: str, key_id: str, limits: KeyLimits
) -> Token:
    """Replace all of a gateway key's limits."""
    begin_change(tx, actor, organization_id)
    if get_token(tx, actor, organization_id, key_id).role != "gateway":
        raise InvalidError("Only a gateway key has limits.")
    stored = msgspec.to_builtins(limits)
    tx.execute(update(tokens).where(tokens.c.id == key_id).values(limits=stored))
    return get_token(tx, actor, organization_id, key_id)


def get_token(tx: Connection, actor: Actor, organization_id: str | None, token_id: str) -> Token:
    query = select(tokens).where(_visible(actor, organization_id), tokens.c.id == token_id)
    if token := fetch_one(tx, query, Token):
        return token
    raise NotFoundError("There is no such key or token.")


def list_tokens(tx: Connection, actor: Actor, organization_id: str | None) -> list[Token]:
    query = select(tokens).where(_visible(actor, organization_id))
    if organization_id is not None:
        get_organization(tx, actor, organization_id)
    return fetch_all(tx, query.order_by(tokens.c.created_at_ms, tokens.c.id), Token)


def authenticate(tx: Connection, secret: str) -> Actor:
    return actor_of(tx, tokens.c.digest == digest_of(secret.encode()))


def actor_of(tx: Connection, this_token: ColumnElement[bool]) -> Actor:
    row = tx.execute(
        select(tokens, organizations.c.suspended)
        .outerjoin(organizations, tokens.c.organization_id == organizations.c.id)
        .where(this_token, tokens.c.revoked_at_ms.is_(None))
    ).first()
    if row is None:
        raise UnauthorizedError("The token is unknown, or has been revoked.")
    if row.suspended:
        raise ForbiddenError("The organization is suspended.", code="organization_suspended")
    return Actor(
        f"token:{row.id}", row.role, row.organization_id, tuple(row.scopes), row.endpoint_id
    )


def _begin_change(tx: Connection, actor: Actor, organization_id: str | None) -> None:
    if organization_id is None:
        actor.require_operator()
    else:
        begin_change(tx, actor, organization_id)


def _visible(actor: Actor, organization_id: str | None) -> ColumnElement[bool]:
    if organization_id is None:
        actor.require_operator()
    else:
        actor.require_admin(organization_id)
    return tokens.c.organization_id == organization_id
