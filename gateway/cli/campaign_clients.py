"""Where a `campaign` command does its work: in this installation, or through a gateway's API."""

import contextlib
import os
from collections.abc import AsyncIterator
from typing import Protocol, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from gateway.cli.choices import choose_organization
from gateway.cli.session import Session
from gateway.installation import open_installation
from gateway.settings import Settings
from learning.evaluations.campaigns import catalog
from learning.evaluations.campaigns.catalog import Campaign, CampaignReport
from learning.evaluations.campaigns.drafts import Draft
from learning.evaluations.campaigns.launching import launch_campaign
from learning.evaluations.campaigns.preflight import CampaignPreflight, preflight_campaign
from learning.policies.agents import Agent, list_agents
from learning.policies.mutations import MIN_SHORT_KEY_LENGTH, mutation_of
from ledger.clock import now_ms
from ledger.errors import InvalidError, LedgerError, UnavailableError

T = TypeVar("T")

TOKEN_VARIABLE = "DHARMA_ORG_TOKEN"
_TIMEOUT_SECONDS = 60


class Client(Protocol):
    async def agents(self) -> list[Agent]: ...
    async def preflight(self, draft: Draft) -> CampaignPreflight: ...
    async def launch(self, draft: Draft, key: str) -> Campaign: ...
    async def campaign(self, campaign_id: str) -> Campaign: ...
    async def report(self, campaign_id: str) -> CampaignReport: ...


@contextlib.asynccontextmanager
async def open_client(
    settings: Settings, url: str | None, org: str | None
) -> AsyncIterator[Client]:
    if url is None:
        async with open_installation(settings) as installation:
            session = Session(installation)
            yield _Local(session, (await session.read(choose_organization, org)).id)
        return
    token = os.environ.get(TOKEN_VARIABLE, "").strip()
    if org is None or not (token.isascii() and token.isidentifier()):
        raise InvalidError(f"--url needs the organization's id in --org, and a {TOKEN_VARIABLE}.")
    try:
        headers = {"authorization": f"Bearer {token}"}
        http = httpx.AsyncClient(base_url=url, headers=headers, timeout=_TIMEOUT_SECONDS)
    except httpx.InvalidURL:
        raise InvalidError("Write --url like https://gateway.example.com.") from None
    async with http:
        yield _Remote(http, org)


class _Local:
    def __init__(self, session: Session, organization_id: str) -> None:
        self._session = session
        self._org = organization_id
        self._caller = session.database, session.actor, organization_id
        self._keys = session.keyring.master_keys()

    async def agents(self) -> list[Agent]:
        return await self._session.read(list_agents, self._org)

    async def preflight(self, draft: Draft) -> CampaignPreflight:
        return await preflight_campaign(*self._caller, self._keys, draft, now_ms())

    async def launch(self, draft: Draft, key: str) -> Campaign:
        mutation = mutation_of(key, "launch", draft.request, min_length=MIN_SHORT_KEY_LENGTH)
        return await launch_campaign(*self._caller, self._keys, draft, mutation, now_ms())

    async def campaign(self, campaign_id: str) -> Campaign:
        return await self._session.read(catalog.read_campaign, self._org, campaign_id)

    async def report(self, campaign_id: str) -> CampaignReport:
        return await self._session.read(catalog.read_report, self._org, campaign_id)


class _Remote:
    def __init__(self, http: httpx.AsyncClient, organization_id: str) -> None:
        self._http = http
        self._org = quote(organization_id, safe="")
        self._evals = f"/api/orgs/{self._org}/managed-evals"

    async def agents(self) -> list[Agent]:
        path = f"/api/v1/orgs/{self._org}/agent-fabric/managed-agents"
        return await self._call(path, list[Agent], "items")

    async def preflight(self, draft: Draft) -> CampaignPreflight:
        return await self._call(f"{self._evals}/preflight", CampaignPreflight, "preflight", draft)

    async def launch(self, draft: Draft, key: str) -> Campaign:
        return await self._call(f"{self._evals}/campaigns", Campaign, "campaign", draft, key)

    async def campaign(self, campaign_id: str) -> Campaign:
        return await self._call(self._path_of(campaign_id), Campaign, "campaign")

    async def report(self, campaign_id: str) -> CampaignReport:
        return await self._call(f"{self._path_of(campaign_id)}/report", CampaignReport)

    def _path_of(self, campaign_id: str) -> str:
        return f"{self._evals}/campaigns/{quote(campaign_id, safe='')}"

    async def _call(
        self, path: str, kind: type[T], field: str = "", draft: Draft | None = None, key: str = ""
    ) -> T:
        method, body = ("POST", msgspec.json.encode(draft.request)) if draft else ("GET", None)
        headers = {b"idempotency-key": key.encode()} if key else {}
        try:
            reply = await self._http.request(method, path, content=body, headers=headers)
        except httpx.HTTPError as error:
            cause = type(error).__name__
            raise UnavailableError(f"The gateway at --url did not answer ({cause}).") from None
        if reply.is_server_error or reply.status_code == httpx.codes.TOO_MANY_REQUESTS:
            raise UnavailableError(f"The gateway at --url answered {reply.status_code}.")
        try:
            document = msgspec.json.decode(reply.content)
            if not reply.is_success:
                raise LedgerError(document["error"]["message"])
            return msgspec.convert(document[field] if field else document, kind)
        except (msgspec.DecodeError, LookupError, TypeError):
            message = f"What answered {reply.status_code} at --url is not this gateway's admin API."
            raise InvalidError(message) from None
