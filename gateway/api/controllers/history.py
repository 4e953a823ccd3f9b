"""Evidence history. It has a contract of its own: snake case, a version, and another error body."""

from collections.abc import Callable
from typing import Annotated, Any, TypeVar

from litestar import Controller, Request, Response, post
from litestar.connection import ASGIConnection
from litestar.handlers import BaseRouteHandler
from msgspec import Meta
from sqlalchemy import Connection

from gateway.api.call import Call
from gateway.api.errors import reply_to_error
from gateway.api.shapes import ROOT, Body, Query
from learning.history import reading
from learning.history.reading import (
    CONTRACT_VERSION,
    CatalogReply,
    EvidencePageReply,
    EvidenceReply,
    ResourceReply,
)
from learning.history.selections import (
    CatalogQuery,
    EvidenceQuery,
    EvidenceSelection,
    HistoryStruct,
    ResourceSelection,
)
from ledger.accounts.actors import Actor
from ledger.accounts.vault import MasterKeys
from ledger.clock import now_ms
from ledger.errors import ForbiddenError, InvalidError, NotFoundError

S = TypeVar("S")
T = TypeVar("T")

COMPANY = f"{ROOT}/company/"
MAX_BODY_BYTES = 65_536

# Where the contract's code is not the one that the rest of the API gives.
_CODES = {
    "invalid_json": "invalid_request",
    "payload_too_large": "invalid_request",
    "organization_suspended": "forbidden",
}


class CompanyChoice(HistoryStruct, frozen=True):
    company_id: Annotated[str, Meta(description="For the operator, who is in none.")] | None = None


class Versioned(HistoryStruct, frozen=True):
    contract_version: Annotated[int, Meta(extra_json_schema={"const": CONTRACT_VERSION})]


class CatalogRequest(Versioned, frozen=True):
    query: CatalogQuery


class ResourceRequest(Versioned, frozen=True):
    resource: ResourceSelection


class EvidencePageRequest(Versioned, frozen=True):
    query: EvidenceQuery


class EvidenceRequest(Versioned, frozen=True):
    evidence: EvidenceSelection


class HistoryError(HistoryStruct, frozen=True):
    code: str
    message: str


class HistoryErrorReply(Versioned, frozen=True):
    error: HistoryError


def require_admin(connection: ASGIConnection[Any, Actor, Any, Any], _: BaseRouteHandler) -> None:
    """Before the body is read, and before a slot is taken."""
    connection.user.require_admin(connection.user.organization_id or "")


class History(Controller):
    path = f"{COMPANY}learning"
    guards = (require_admin,)
    opt = {"any_organization": True, "failure": HistoryErrorReply}  # noqa: RUF012
    request_max_body_size = MAX_BODY_BYTES

    @post("/query", status_code=200)
    async def query_catalog(
        self, request: Call, params: Query[CompanyChoice], data: Body[CatalogRequest]
    ) -> CatalogReply:
        """List the company's learning resources of one kind."""
        return await retrieve(request, params.company_id, data, reading.query_catalog, data.query)

    @post("/read", status_code=200)
    async def read_resource(
        self, request: Call, params: Query[CompanyChoice], data: Body[ResourceRequest]
    ) -> ResourceReply:
        """Read a resource as it stands now, with the decisions that led there."""
        return await retrieve(
            request, params.company_id, data, reading.read_resource, data.resource
        )

    @post("/evidence/query", status_code=200)
    async def query_evidence(
        self, request: Call, params: Query[CompanyChoice], data: Body[EvidencePageRequest]
    ) -> EvidencePageReply:
        """List a resource's evidence of one kind."""
        return await retrieve(request, params.company_id, data, reading.query_evidence, data.query)

    @post("/evidence/read", status_code=200)
    async def read_evidence(
        self, request: Call, params: Query[CompanyChoice], data: Body[EvidenceRequest]
    ) -> EvidenceReply:
        """Read one receipt as it was recorded."""
        return await retrieve(
            request, params.company_id, data, reading.read_evidence, data.evidence
        )


async def retrieve(
    call: Call,
    named_company_id: str | None,
    body: Versioned,
    service: Callable[[Connection, Actor, MasterKeys, str, S, int], T],
    selection: S,
) -> T:
    """Run a service function in a retrieval slot. The console's pages come through here too."""
    company_id = _company_of(call.user, named_company_id)
    if body.contract_version != CONTRACT_VERSION:
        raise InvalidError(
            f"This server speaks `contract_version` {CONTRACT_VERSION}.",
            code="unsupported_contract_version",
        )
    async with call.installation.retrievals.take():
        return await call.read(service, call.keyring.master_keys(), company_id, selection, now_ms())


def reply_in_contract(request: Request[Any, Any, Any], error: Exception) -> Response[Any]:
    """The error body of whichever contract the path is under, even if no route has that path."""
    reply: Response[Any] = reply_to_error(request, error)
    if request.scope["path"].startswith(COMPANY):
        usual = reply.content.error
        code = "record_not_found" if isinstance(error, NotFoundError) else usual.code
        said = HistoryError(_CODES.get(code, code), usual.message)
        reply.content = HistoryErrorReply(CONTRACT_VERSION, said)
        reply.set_header("x-correlation-id", usual.correlation_id)
    return reply


def _company_of(actor: Actor, named_id: str | None) -> str:
    if actor.organization_id is None:
        if named_id is None:
            raise InvalidError("The operator is in no company. Name one with `?company_id=`.")
        return named_id
    if named_id not in (None, actor.organization_id):
        raise ForbiddenError("Only the operator may name a company.")
    return actor.organization_id
