"""What review found: the Failure Atlas, the evidence for it, and each window."""

from collections.abc import Sequence
from typing import Annotated, Literal

from litestar import Controller, get
from msgspec import Meta

from gateway.api.shapes import Id, Input, Query
from gateway.console import formats
from gateway.console.charts import Chart, Series, Tone
from gateway.console.conversation import read_conversation
from gateway.console.pages.learning import POLICY, policy_of
from gateway.console.paging import SHORT_PAGE_SIZE, Paging
from gateway.console.visit import Page, Visit
from learning.evidence.windows import WINDOW_SIZE, list_windows
from learning.review.atlas import list_checkpoints, list_findings, read_atlas
from learning.review.checkpoints import Checkpoint
from learning.review.sections import read_section
from learning.review.views import FamilyView

_TONES: tuple[Tone, ...] = ("accent", "teal", "pink", "warn", "good")


class AtlasQuery(Input, frozen=True):
    version: Annotated[int, Meta(ge=1, le=10**9)] | None = None


class FamilyQuery(AtlasQuery, frozen=True):
    cursor: str | None = None


class WindowQuery(Paging, frozen=True):
    section: Literal["results", "changes", "candidates", "receipts"] = "results"


class Atlas(Controller):
    path = POLICY

    @get("/atlas")
    async def show(
        self, request: Visit, org_id: Id, policy_id: Id, params: Query[AtlasQuery]
    ) -> Page:
        policy, keys = await policy_of(request, policy_id), request.keyring.master_keys()
        atlas = await request.read(read_atlas, keys, org_id, policy_id, params.version)
        up_to = str(atlas.version + 1)
        checkpoints = await request.read(
            list_checkpoints, org_id, policy_id, SHORT_PAGE_SIZE, up_to
        )
        return await request.page(
            "learning/atlas.html",
            policy=policy,
            atlas=atlas,
            version=params.version,
            checkpoints=checkpoints.items,
            over_time=chart_families(atlas.families, checkpoints.items[::-1]),
        )

    @get("/atlas/{family_id:str}")
    async def show_family(
        self, request: Visit, org_id: Id, policy_id: Id, family_id: Id, params: Query[FamilyQuery]
    ) -> Page:
        policy = await policy_of(request, policy_id)
        place = request.keyring.master_keys(), org_id, policy_id
        atlas = await request.read(read_atlas, *place, params.version)
        return await request.page(
            "learning/family.html",
            policy=policy,
            # A family leaves the Atlas when it is closed, and its findings stay.
            family=next((each for each in atlas.families if each.id == family_id), None),
            findings=await request.read(
                list_findings, *place, family_id, SHORT_PAGE_SIZE, params.cursor
            ),
            cursor=params.cursor,
        )

    @get("/evidence/{member_id:str}")
    async def show_request(self, request: Visit, policy_id: Id, member_id: Id) -> Page:
        policy = await policy_of(request, policy_id)
        content = await read_conversation(request, policy.endpoint_id, member_id)
        return await request.page(
            "learning/evidence.html", policy=policy, member_id=member_id, content=content
        )

    @get("/windows")
    async def show_windows(
        self, request: Visit, org_id: Id, policy_id: Id, params: Query[Paging]
    ) -> Page:
        return await request.page(
            "learning/windows.html",
            policy=await policy_of(request, policy_id),
            windows=await request.read(
                list_windows, org_id, policy_id, SHORT_PAGE_SIZE, params.cursor
            ),
            cursor=params.cursor,
        )

    @get("/windows/{window_id:str}")
    async def show_window(
        self, request: Visit, org_id: Id, policy_id: Id, window_id: Id, params: Query[WindowQuery]
    ) -> Page:
        place = request.keyring.master_keys(), org_id, policy_id, window_id
        found = await request.read(read_section, *place, params.section, WINDOW_SIZE, params.cursor)
        return await request.page(
            "learning/window.html",
            policy=await policy_of(request, policy_id),
            found=found,
            cursor=params.cursor,
        )


def chart_families(families: Sequence[FamilyView], checkpoints: Sequence[Checkpoint]) -> Chart:
    """The commonest families, each as its share of the requests that a version reviewed."""
    series = [
        Series(family.name or "Unnamed family", [_share(family, c) for c in checkpoints], tone)
        for family, tone in zip(families, _TONES, strict=False)
    ]
    failing = [each.failing_requests / each.covered_requests for each in checkpoints]
    return Chart(
        "Faults in each reviewed window",
        [f"Version {each.version}" for each in checkpoints],
        [Series("Any fault", failing, "muted"), *series],
        kind="lines",
        show=formats.percent,
        least_step=0.01,
    )


def _share(family: FamilyView, checkpoint: Checkpoint) -> float | None:
    for state in checkpoint.families:
        if state.id == family.id:
            return state.requests / checkpoint.covered_requests
    return None
