"""One request to the console: an API call that is answered with a page."""

import asyncio
import functools
import hmac
from collections.abc import Iterable
from typing import TypeAlias, TypeVar
from urllib.parse import parse_qsl, quote, unquote, urlencode

import msgspec
from litestar import Response
from litestar.datastructures import FormMultiDict

from gateway.api.call import Call
from gateway.api.decoding import decode_query
from gateway.console.sections import ROOT, holds
from ledger.accounts.endpoints import list_endpoints
from ledger.accounts.organizations import Organization
from ledger.errors import InvalidError

T = TypeVar("T", bound=msgspec.Struct)
Page: TypeAlias = Response[str]

SESSION_COOKIE = "dharma_session"
NOTICE_COOKIE = "dharma_notice"
CSRF_FIELD = "csrf"
MAX_FIELDS = 1_000


class Visit(Call):
    """`user` is the actor that the session's token stands for."""

    @property
    def organization(self) -> Organization:
        """The one that the address names."""
        organization: Organization = self.state["organization"]
        return organization

    @property
    def base(self) -> str:
        return f"{ROOT}/orgs/{self.organization.id}"

    @property
    def session_secret(self) -> str:
        return self.cookies.get(SESSION_COOKIE, "")

    @property
    def csrf_token(self) -> str:
        return hmac.new(self.session_secret.encode(), b"csrf", "sha256").hexdigest()

    @property
    def is_scripted(self) -> bool:
        """Whether one of our scripts sent it, and will deal with the answer."""
        return self.headers.get("x-requested-with") == "fetch"

    @property
    def is_https(self) -> bool:
        """Behind a proxy that ends TLS, the browser's Origin still says so."""
        claims = self.scope["scheme"], *map(self.headers.get, ("origin", "x-forwarded-proto"))
        return any(claim and claim.startswith("https") for claim in claims)

    async def form(self) -> FormMultiDict:
        """Litestar would cache the last thousand bodies, and ours hold tokens and Google keys."""
        if self.content_type[0] == "multipart/form-data":
            return await super().form()
        try:
            text = (await self.body()).decode()
            return FormMultiDict(parse_qsl(text, errors="strict", max_num_fields=MAX_FIELDS))
        except ValueError:
            raise InvalidError(f"A form is UTF-8 text, with at most {MAX_FIELDS} fields.") from None

    async def fields(self, kind: type[T]) -> T:
        """The form's text fields. One left empty counts as not given."""
        pairs = (await self.form()).multi_items()
        texts = ((name, value) for name, value in pairs if isinstance(value, str))
        return _decode(((name, value) for name, value in texts if name != CSRF_FIELD), kind, "form")

    def decode_params(self, kind: type[T]) -> T:
        return _decode(self.query_params.multi_items(), kind, "address")

    async def endpoint_names(self) -> dict[str, str]:
        endpoints = await self.read(list_endpoints, self.organization.id)
        return {endpoint.id: endpoint.name for endpoint in endpoints}

    async def page(self, template: str, /, **values: object) -> Page:
        """Rendered in a thread, since this loop also serves model calls."""
        # A poll that overtook the redirect would otherwise use the notice up unseen.
        notice = "" if self.is_scripted else unquote(self.cookies.get(NOTICE_COOKIE, ""))
        page = await asyncio.to_thread(self.render, template, notice=notice, **values)
        if notice:
            page.delete_cookie(NOTICE_COOKIE, path=ROOT)
        return page

    def render(self, template: str, /, *, notice: str = "", **values: object) -> Page:
        actor = self.scope.get("user")
        organization = self.state.get("organization")
        html = self.app.state.templates.get_template(template).render(
            actor=actor,
            can=functools.partial(holds, actor) if actor else None,
            org=organization,
            base=organization and self.base,
            path=self.scope["path"],
            link=self.link,
            csrf_token=self.csrf_token,
            notice=notice,
            **values,
        )
        return Response(html, media_type="text/html", status_code=200)

    def redirect(self, location: str, notice: str = "") -> Page:
        """The next page shows `notice`, once."""
        # A script's fetch would follow a 303 itself, and the browser would stay where it is.
        status = 204 if self.is_scripted else 303
        reply = Response("", status_code=status, headers={"Location": location})
        if notice:
            self.set_cookie(reply, NOTICE_COOKIE, quote(notice), 60)
        return reply

    def set_cookie(self, reply: Page, name: str, value: str, seconds: int) -> None:
        reply.set_cookie(
            name, value, seconds, path=ROOT, secure=self.is_https, httponly=True, samesite="lax"
        )

    def link(self, **changes: object) -> str:
        """This page's address with other query values. None takes one out."""
        query = {**dict(self.query_params.multi_items()), **changes}
        given = {name: value for name, value in query.items() if value not in (None, "")}
        return quote(self.scope["path"]) + (f"?{urlencode(given)}" if given else "")


def _decode(pairs: Iterable[tuple[str, str]], kind: type[T], source: str) -> T:
    # A browser sends a text area's line breaks as CRLF, whatever was typed.
    given = [(name, value.replace("\r\n", "\n").strip()) for name, value in pairs]
    return decode_query([(name, value) for name, value in given if value], kind, source)
