"""Learning: where each endpoint's loop stands, and pausing it or changing its caps."""

from litestar import Controller, get, post

from gateway.api.shapes import Id, Input, Query
from gateway.console.paging import Paging
from gateway.console.sections import ORG, holds
from gateway.console.visit import Page, Visit
from learning.policies.access import open_policy
from learning.policies.catalog import list_policies
from learning.policies.config import PolicyState
from learning.policies.enrolment import amend_policy
from learning.policies.policy import Policy
from learning.policies.status import read_policy
from learning.release.reading import list_releases
from learning.review.atlas import read_atlas
from learning.skills.publishing import SkillRevision, list_skills
from ledger.accounts.endpoints import list_endpoints
from ledger.clock import now_ms
from ledger.money import parse_usd

LEARNING = ORG + "/learning"
POLICY = LEARNING + "/{policy_id:str}"

_POLICIES_PER_PAGE = 10
_RECENT_RELEASES = 3


class StateForm(Input, frozen=True):
    state: PolicyState


class CapsForm(Input, frozen=True):
    daily_usd: str
    monthly_usd: str


class Learning(Controller):
    @get(LEARNING)
    async def show_all(self, request: Visit, org_id: Id, params: Query[Paging]) -> Page:
        found = await request.read(list_policies, org_id, _POLICIES_PER_PAGE, params.cursor)
        policies = [await request.read(read_policy, org_id, p.id, now_ms()) for p in found.items]
        # Only a whole list of policies can show that an endpoint has none.
        is_whole = not (params.cursor or found.next_cursor)
        enrolled = {each.enrolled_endpoint_id for each in policies}
        endpoints = await request.read(list_endpoints, org_id) if is_whole else []
        return await request.page(
            "learning/policies.html",
            policies=policies,
            unenrolled=[each for each in endpoints if each.id not in enrolled],
            cursor=params.cursor,
            next_cursor=found.next_cursor,
        )

    @get(POLICY)
    async def show(self, request: Visit, org_id: Id, policy_id: Id) -> Page:
        policy = await request.read(read_policy, org_id, policy_id, now_ms())
        releases = await request.read(list_releases, org_id, policy_id, _RECENT_RELEASES)
        return await request.page(
            "learning/policy.html",
            policy=policy,
            releases=releases.items,
            atlas=await request.read(read_atlas, request.keyring.master_keys(), org_id, policy_id),
            skills=await skills_if_permitted(request, policy.endpoint_id),
        )

    @post(POLICY + "/state")
    async def set_state(self, request: Visit, policy_id: Id) -> Page:
        form = await request.fields(StateForm)
        notice = "Learning is paused." if form.state == "paused" else "Learning has resumed."
        return await _amend(request, policy_id, notice, state=form.state)

    @post(POLICY + "/caps")
    async def set_caps(self, request: Visit, policy_id: Id) -> Page:
        form = await request.fields(CapsForm)
        return await _amend(
            request,
            policy_id,
            "The caps are changed.",
            daily_cap_microusd=parse_usd(form.daily_usd),
            monthly_cap_microusd=parse_usd(form.monthly_usd),
        )


async def policy_of(request: Visit, policy_id: str) -> Policy:
    return await request.read(open_policy, request.organization.id, policy_id, "evals:read")


async def skills_if_permitted(request: Visit, endpoint_id: str) -> list[SkillRevision] | None:
    return await skills_of(request, endpoint_id) if holds(request.user, "skills:read") else None


async def skills_of(request: Visit, endpoint_id: str) -> list[SkillRevision]:
    place = request.keyring.trusted_keys(), request.organization.id, endpoint_id
    return await request.read(list_skills, *place, now_ms())


async def _amend(request: Visit, policy_id: str, notice: str, **changes: object) -> Page:
    policy = await policy_of(request, policy_id)
    await request.write(lambda tx, actor: amend_policy(tx, actor, policy, **changes))
    return request.redirect(f"{request.base}/learning/{policy.id}", notice)
