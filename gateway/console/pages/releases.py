"""Releases and skill revisions: what changed, how it was judged, and rolling it back."""

from typing import Annotated

from litestar import Controller, get, post
from msgspec import Meta

from gateway.api.shapes import Id, Input, Query
from gateway.console.pages.learning import (
    LEARNING,
    POLICY,
    policy_of,
    skills_if_permitted,
    skills_of,
)
from gateway.console.paging import SHORT_PAGE_SIZE, Paging
from gateway.console.visit import Page, Visit
from learning.policies.policy import Policy
from learning.release import reading
from learning.release.rollback import roll_back_release
from learning.skills.events import GATEWAY_ACTOR
from learning.skills.publishing import roll_back_skill
from ledger.accounts.endpoints import get_endpoint
from ledger.clock import now_ms
from ledger.paging import MAX_SHORT_PAGE_SIZE

_RELEASE = POLICY + "/releases/{release_id:str}"
_SKILLS = LEARNING + "/endpoints/{endpoint_id:str}/skills"
_REVISIONS_PER_PAGE = 10

Revision = Annotated[int, Meta(ge=0, le=10**9)]


class SkillQuery(Input, frozen=True):
    # The newest to show.
    revision: Revision | None = None


class RollbackForm(Input, frozen=True):
    to_revision: Revision
    # Whose page to go back to.
    policy_id: str | None = None


class Releases(Controller):
    @get(POLICY + "/releases")
    async def show_all(
        self, request: Visit, org_id: Id, policy_id: Id, params: Query[Paging]
    ) -> Page:
        paging = SHORT_PAGE_SIZE, params.cursor
        return await request.page(
            "learning/releases.html",
            policy=await policy_of(request, policy_id),
            releases=await request.read(reading.list_releases, org_id, policy_id, *paging),
            cursor=params.cursor,
        )

    @get(_RELEASE)
    async def show(
        self, request: Visit, org_id: Id, policy_id: Id, release_id: Id, params: Query[Paging]
    ) -> Page:
        place = request.keyring.master_keys(), org_id, policy_id, release_id
        release = await request.read(reading.get_release, *place, now_ms())
        paging = MAX_SHORT_PAGE_SIZE, params.cursor
        skills = await skills_if_permitted(request, release.endpoint_id)
        texts = {each.revision: each.text for each in skills or ()}
        baseline = release.terms.baseline_revision
        return await request.page(
            "learning/release.html",
            policy=await policy_of(request, policy_id),
            release=release,
            baseline_text=texts.get(baseline) if baseline else "",
            receipts=await request.read(reading.list_release_receipts, *place, *paging),
            cursor=params.cursor,
            gateway_actor=GATEWAY_ACTOR,
        )

    @post(_RELEASE + "/rollback")
    async def roll_back(self, request: Visit, org_id: Id, policy_id: Id, release_id: Id) -> Page:
        keys = request.keyring.master_keys(), request.keyring.signer()
        place = org_id, policy_id, release_id
        release = await request.write(roll_back_release, *keys, *place, now_ms())
        return request.redirect(
            f"{request.base}/learning/{release.policy_id}/releases/{release.number}",
            f"Release {release.number} is {release.state.replace('_', ' ')}.",
        )


class Skills(Controller):
    @get(POLICY + "/skills")
    async def show_for_policy(
        self, request: Visit, policy_id: Id, params: Query[SkillQuery]
    ) -> Page:
        policy = await policy_of(request, policy_id)
        return await _show_skills(request, policy.endpoint_id, policy, params.revision)

    @get(_SKILLS)
    async def show(self, request: Visit, endpoint_id: Id, params: Query[SkillQuery]) -> Page:
        """An endpoint with no policy can still serve a person's own skill."""
        return await _show_skills(request, endpoint_id, None, params.revision)

    @post(_SKILLS + "/rollback")
    async def roll_back(self, request: Visit, org_id: Id, endpoint_id: Id) -> Page:
        form = await request.fields(RollbackForm)
        policy = await policy_of(request, form.policy_id) if form.policy_id else None
        place = request.keyring.signer(), org_id, endpoint_id
        serving = (await request.write(roll_back_skill, *place, now_ms(), form.to_revision)).serving
        owner = policy.id if policy else f"endpoints/{endpoint_id}"
        notice = f"Revision {serving.revision} is served." if serving else "No skill is served."
        return request.redirect(f"{request.base}/learning/{owner}/skills", notice)


async def _show_skills(
    request: Visit, endpoint_id: str, policy: Policy | None, newest: int | None
) -> Page:
    skills = await skills_of(request, endpoint_id)
    # Each with the revision before it.
    pairs = list(zip(skills, [*skills[1:], None], strict=False))
    if newest is not None:
        pairs = [pair for pair in pairs if pair[0].revision <= newest]
    older = pairs[_REVISIONS_PER_PAGE:]
    return await request.page(
        "learning/skills.html",
        policy=policy,
        endpoint=await request.read(get_endpoint, request.organization.id, endpoint_id),
        standing=[each.revision for each in skills if each.state != "revoked"],
        pairs=pairs[:_REVISIONS_PER_PAGE],
        cursor=newest,
        next_cursor=older[0][0].revision if older else None,
    )
