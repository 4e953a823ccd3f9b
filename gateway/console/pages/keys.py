"""Gateway keys, and admin and developer tokens."""

from typing import Literal, get_args

import msgspec
from litestar import Controller, get, post

from gateway.api.decoding import convert
from gateway.api.shapes import Id, Input, Query
from gateway.console.paging import PAGE_SIZE, Numbered
from gateway.console.sections import ORG
from gateway.console.visit import Page, Visit
from ledger.accounts.actors import Scope
from ledger.accounts.tokens import (
    KeyLimits,
    Token,
    issue_token,
    limit_key,
    list_tokens,
    revoke_token,
)

Tab = Literal["keys", "tokens", "revoked"]


class Listing(Numbered, frozen=True):
    tab: Tab = "keys"


class NewToken(Input, frozen=True):
    role: Literal["gateway", "admin", "developer"]
    name: str = ""
    endpoint_id: str | None = None
    scopes: tuple[Scope, ...] = ()


class LimitsForm(Input, frozen=True):
    requests_per_minute: int | None = None
    tokens_per_minute: int | None = None
    concurrency: int | None = None
    models: str = ""


class Keys(Controller):
    path = ORG + "/keys"

    @get()
    async def show(self, request: Visit, org_id: Id, params: Query[Listing]) -> Page:
        newest_first = reversed(await request.read(list_tokens, org_id))
        listed = [token for token in newest_first if _tab_of(token) == params.tab][params.offset :]
        return await request.page(
            "keys.html",
            tokens=listed[:PAGE_SIZE],
            paging=params,
            has_more=len(listed) > PAGE_SIZE,
            endpoints=await request.endpoint_names(),
            scopes=get_args(Scope),
        )

    @post()
    async def issue(self, request: Visit, org_id: Id) -> Page:
        new = await request.fields(NewToken)
        token = await request.write(
            issue_token, org_id, new.role, new.name, endpoint_id=new.endpoint_id, scopes=new.scopes
        )
        return await request.page("key_issued.html", token=token, tab=_tab_of(token))

    @post("/{token_id:str}/limits")
    async def limit(self, request: Visit, org_id: Id, token_id: Id) -> Page:
        form = await request.fields(LimitsForm)
        given = msgspec.to_builtins(form) | {
            "models": form.models.replace(",", " ").split() or None
        }
        limits = convert(given, KeyLimits, "form", strict=True)
        key = await request.write(limit_key, org_id, token_id, limits)
        return request.redirect(f"{request.base}/keys", f"The limits of {key.name} are saved.")

    @post("/{token_id:str}/revoke")
    async def revoke(self, request: Visit, org_id: Id, token_id: Id) -> Page:
        token = await request.write(revoke_token, org_id, token_id)
        tab = "keys" if token.role == "gateway" else "tokens"
        return request.redirect(f"{request.base}/keys?tab={tab}", f"{token.name} is revoked.")


def _tab_of(token: Token) -> Tab:
    if token.revoked_at_ms is not None:
        return "revoked"
    return "keys" if token.role == "gateway" else "tokens"
