"""The admin API as one ASGI application."""

import functools
import time
from collections.abc import Awaitable, Callable
from types import MappingProxyType

import msgspec
from litestar import Litestar, get

from gateway.api.admin_app import AdminApp
from gateway.api.call import Call, admit
from gateway.api.controllers.agent_revisions import AgentRevisions, ToolAdapters
from gateway.api.controllers.analyses import Analyses
from gateway.api.controllers.atlas import Atlases
from gateway.api.controllers.bindings import Bindings, Pools
from gateway.api.controllers.budgets import Budgets
from gateway.api.controllers.calibration import Authorities, Calibration
from gateway.api.controllers.campaigns import Campaigns, TaskPackages, Traces
from gateway.api.controllers.endpoints import Endpoints
from gateway.api.controllers.feedback import RunFeedback
from gateway.api.controllers.history import History, reply_in_contract
from gateway.api.controllers.observations import Observations
from gateway.api.controllers.organizations import Organizations, Resources
from gateway.api.controllers.pins import Pins
from gateway.api.controllers.policies import Policies
from gateway.api.controllers.policy_resources import Agents, Consents, Contracts
from gateway.api.controllers.preflight import Preflights
from gateway.api.controllers.prices import PriceOverrides, Prices
from gateway.api.controllers.proofs import Proofs, Studies
from gateway.api.controllers.reconciliations import OperatorReconciliations, Reconciliations
from gateway.api.controllers.releases import Releases
from gateway.api.controllers.remediations import Remediations
from gateway.api.controllers.runs import Runs
from gateway.api.controllers.sidecar import SidecarEvents, sidecar_starter
from gateway.api.controllers.skills import Skills
from gateway.api.controllers.tokens import Keys, OperatorTokens, Tokens
from gateway.api.controllers.usage import Usage
from gateway.api.controllers.windows import Windows
from gateway.api.controllers.withdrawals import Withdrawals
from gateway.api.lazy import Lazy
from gateway.api.mcp.route import load_mcp_server, mcp_route
from gateway.api.openapi import EVALUATION_PATHS, describe
from gateway.installation import Installation
from gateway.limits.limiter import LocalLimiter

_DOCUMENTS = MappingProxyType(
    {"/openapi.json": None, "/api/v1/evaluation-runs/openapi.json": EVALUATION_PATHS}
)

CONTROLLERS = (
    Organizations,
    OperatorTokens,
    Pools,
    Resources,
    Endpoints,
    Keys,
    Tokens,
    Bindings,
    Skills,
    Budgets,
    Runs,
    Reconciliations,
    OperatorReconciliations,
    Usage,
    Prices,
    PriceOverrides,
    Consents,
    Contracts,
    Agents,
    Policies,
    Pins,
    Observations,
    Windows,
    Releases,
    Atlases,
    Authorities,
    Calibration,
    RunFeedback,
    Withdrawals,
    Preflights,
    AgentRevisions,
    ToolAdapters,
    TaskPackages,
    Campaigns,
    Traces,
    Remediations,
    SidecarEvents,
    Analyses,
    Studies,
    Proofs,
    History,
)


def create_api(installation: Installation, on_change: Callable[[], Awaitable[None]]) -> Litestar:
    """`on_change` is awaited after each change is committed, and before the reply is sent."""
    limiter = LocalLimiter(time.monotonic)
    app = AdminApp(
        [*CONTROLLERS, openapi_document, sidecar_starter, mcp_route],
        Call,
        admit,
        reply_in_contract,
        {"installation": installation, "on_change": on_change, "limiter": limiter},
    )
    app.state.mcp = Lazy(functools.partial(load_mcp_server, app))
    app.state.documents = {
        path: Lazy(functools.partial(_encode_document, app, path)) for path in _DOCUMENTS
    }
    return app


@get(list(_DOCUMENTS), public=True, include_in_schema=False, media_type="application/json")
async def openapi_document(request: Call) -> bytes:
    document: Lazy[bytes] = request.app.state.documents[request.scope["path_template"]]
    return await document.get()


def _encode_document(app: Litestar, path: str) -> bytes:
    return msgspec.json.encode(describe(app, _DOCUMENTS[path]))
