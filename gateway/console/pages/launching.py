"""New evaluation: an agent, a package, its preflight, and one launch.

Until the launch, the package is kept only by the browser, which sends it for each step.
"""

import asyncio
import re
from typing import Annotated

from litestar import Controller, get, post
from litestar.datastructures import UploadFile
from msgspec import Meta

from gateway.api.decoding import decode_body
from gateway.api.shapes import Id, Input, Query
from gateway.console.pages.campaigns import CAMPAIGNS
from gateway.console.sections import holds
from gateway.console.visit import Page, Visit
from learning.evaluations.campaigns.agents import set_up_agent
from learning.evaluations.campaigns.drafts import Draft, check_package, draft_package
from learning.evaluations.campaigns.faults import MAX_FAULTS_SHOWN, Fault, FaultsError
from learning.evaluations.campaigns.launching import launch_campaign
from learning.evaluations.campaigns.package import MAX_PACKAGE_BYTES, PackageFile, package_template
from learning.evaluations.campaigns.preflight import preflight_campaign
from learning.policies.agents import Behaviour, list_agents
from learning.policies.config import DEFAULT_GRADER_MODEL
from learning.policies.mutations import mutation_of
from ledger.accounts.bindings import list_bindings
from ledger.accounts.organizations import OrganizationChange, change_organization
from ledger.clock import now_ms
from ledger.database.rows import new_id
from ledger.errors import InvalidError, TooLargeError

# With room for the form's other fields.
_MAX_FORM_BYTES = MAX_PACKAGE_BYTES + 64 * 1024
_MALFORMED = re.compile(r"JSON is malformed: (?P<cause>.*) \(byte (?P<offset>\d+)\)")
_MISFIT = re.compile(r"is not valid: (?P<cause>.*?)(?: - at `(?P<place>[^`]*)`)?\.$")


class Choices(Input, frozen=True):
    agent_id: str | None = None
    # The remediation candidate that a backtest is for.
    candidate_id: str | None = None


class AgentForm(Input, frozen=True):
    name: str
    model: str
    binding_id: str
    instruction: str = ""


class PackageForm(Input, frozen=True):
    agent_id: str
    candidate_id: str | None = None
    sample: bool = False


class LaunchForm(PackageForm, frozen=True, kw_only=True):
    # Both come from the preflight that the user has read.
    maximum_credits: Annotated[int, Meta(ge=0)]
    launch_key: str


class Launching(Controller):
    path = CAMPAIGNS

    @get("/new")
    async def show(self, request: Visit, org_id: Id, params: Query[Choices]) -> Page:
        request.user.require_scope(org_id, "evals:run")
        agents = await request.read(list_agents, org_id)
        bindings = await request.read(list_bindings, org_id) if holds(request.user, "admin") else []
        return await request.page(
            "campaigns/new.html",
            agents=[(each.id, each.name) for each in agents],
            bindings=[(each.id, each.name) for each in bindings],
            chosen=params,
            model=DEFAULT_GRADER_MODEL,
            max_package_bytes=MAX_PACKAGE_BYTES,
        )

    @get("/template.json", media_type="application/json")
    async def download_template(self) -> bytes:
        return package_template()

    @post("/grant")
    async def grant(self, request: Visit, org_id: Id) -> Page:
        await request.write(change_organization, org_id, OrganizationChange(learning_granted=True))
        return request.redirect(f"{request.base}/campaigns/new", "Learning is granted.")

    @post("/agents")
    async def create_agent(self, request: Visit, org_id: Id) -> Page:
        form, keys = await request.fields(AgentForm), request.keyring.master_keys()
        behaviour = Behaviour(form.model, form.instruction)
        agent = await request.write(
            set_up_agent, org_id, keys, form.name, form.binding_id, behaviour
        )
        return request.redirect(
            f"{request.base}/campaigns/new?agentId={agent.id}", "The agent is ready."
        )

    @post("/preflight", request_max_body_size=_MAX_FORM_BYTES)
    async def preflight(self, request: Visit, org_id: Id) -> Page:
        """Answers with the part of the page that `launching.js` fills."""
        form, keys = await request.fields(PackageForm), request.keyring.master_keys()
        try:
            draft = await _read_draft(request, form, None)
            plan = await preflight_campaign(
                request.installation.database, request.user, org_id, keys, draft, now_ms()
            )
        except FaultsError as error:
            shown, count = error.faults[:MAX_FAULTS_SHOWN], len(error.faults)
            return await request.page("campaigns/faults.html", faults=shown, count=count)
        return await request.page("campaigns/preflight.html", plan=plan, launch_key=new_id())

    @post("/launch", request_max_body_size=_MAX_FORM_BYTES)
    async def launch(self, request: Visit, org_id: Id) -> Page:
        form, keys = await request.fields(LaunchForm), request.keyring.master_keys()
        draft = await _read_draft(request, form, form.maximum_credits)
        mutation = mutation_of(form.launch_key, "launch", draft.request)
        campaign = await launch_campaign(
            request.installation.database, request.user, org_id, keys, draft, mutation, now_ms()
        )
        return request.redirect(f"{request.base}/campaigns/{campaign.id}")


async def _read_draft(request: Visit, form: PackageForm, maximum_credits: int | None) -> Draft:
    """Only for a visitor who may launch, and off the loop that serves model calls."""
    request.user.require_scope(request.organization.id, "evals:run")
    data = package_template() if form.sample else await _read_upload(request)

    def read() -> Draft:
        package = _decode(data)
        choices = form.agent_id, form.candidate_id, maximum_credits
        return draft_package(package, check_package(package), *choices)

    async with request.installation.intakes:
        return await asyncio.to_thread(read)


async def _read_upload(request: Visit) -> bytes:
    upload = (await request.form()).get("package")
    data = await upload.read() if isinstance(upload, UploadFile) else b""
    if not data:
        raise InvalidError("Choose a package: a JSON file that is not empty.")
    if len(data) > MAX_PACKAGE_BYTES:
        raise TooLargeError(f"A package is at most {MAX_PACKAGE_BYTES >> 20} MiB.")
    return data


def _decode(data: bytes) -> PackageFile:
    """The API's errors speak of a body and a byte. An editor's user needs a file and a line."""
    try:
        return decode_body(data, PackageFile)
    except InvalidError as error:
        fault = Fault("$", str(error).replace("The body", "The file"))
        if malformed := _MALFORMED.search(fault.message):
            before = data.decode("utf-8-sig").encode()[: int(malformed["offset"])]
            line = before.count(b"\n") + 1
            fault = Fault(f"Line {line}", f"This is not valid JSON: {malformed['cause']}.")
        elif misfit := _MISFIT.search(fault.message):
            fault = Fault(misfit["place"] or "$", f"{misfit['cause']}.")
        raise FaultsError([fault]) from None
