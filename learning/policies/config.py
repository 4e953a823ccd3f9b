"""A learning policy's configuration, as the specification names it."""

import re
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from ledger.accounts.names import MAX_NAME_LENGTH, checked_name
from ledger.database.rows import View
from ledger.errors import InvalidError
from ledger.money import Microusd
from wire.scope import Scope
from wire.skill import MAX_SKILL_BYTES

PolicyState = Literal["paused", "enabled"]

DEFAULT_GRADER_MODEL = "gemini-3.8-flash"
MAX_CONTRACT_VERSION = 1_000_000
MAX_IMAGES = 3600
MAX_IMAGE_TYPES = 32

_Name = Annotated[str, Meta(min_length=1, max_length=MAX_NAME_LENGTH)]
_MODEL = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,127}")
_ImageCount = Annotated[int, Meta(ge=0, le=MAX_IMAGES)]
ImageType = Annotated[str, Meta(pattern=r"^image/[a-z0-9.+-]{1,64}$(?!\n)")]


class EvidenceContract(View, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Which requests count as representative. It is fixed before any scores are compared."""

    version: Annotated[int, Meta(ge=1, le=MAX_CONTRACT_VERSION)]
    request_shape: Literal["single_turn", "multi_turn", "any"]
    model: _Name
    image_mime_types: Annotated[tuple[ImageType, ...], Meta(max_length=MAX_IMAGE_TYPES)]
    min_images: _ImageCount
    max_images: _ImageCount

    def __post_init__(self) -> None:
        if self.min_images > self.max_images:
            raise InvalidError("`minImages` cannot be above `maxImages`.")
        if self.max_images and not self.image_mime_types:
            raise InvalidError("A contract that allows images must list their `imageMimeTypes`.")

    @property
    def scope(self) -> Scope:
        return msgspec.convert(self, Scope, from_attributes=True)


class StudyScope(View, frozen=True, forbid_unknown_fields=True):
    """Marks a bounded study, which never enrols its endpoint."""

    study_id: _Name
    purpose: Annotated[str, Meta(max_length=1000)] = ""


class PolicyConfig(View, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Exactly one of `managedAgentId` and `endpointId` is set."""

    schema: Literal["dharma.learning-policy/v1"]
    name: _Name
    managed_agent_id: str | None = None
    endpoint_id: str | None = None
    evaluation_contract_id: str
    evidence_policy_id: str
    generation_binding_id: str | None
    evaluation_binding_id: str
    batch_size: Literal[100]
    promotion_mode: Literal["automatic_gated"]
    daily_cap_microusd: Microusd
    monthly_cap_microusd: Microusd
    state: PolicyState
    rubric_learning: Literal["off", "calibrated_automatic"] = "off"
    calibration_set_id: str | None = None
    validation_evidence_contract: EvidenceContract | None = None
    study_scope: StudyScope | None = None
    # It reviews, proposes and grades. A replay uses the model that its request named.
    grader_model: str = DEFAULT_GRADER_MODEL
    # How long a canary has to gather its requests.
    canary_hours: Annotated[int, Meta(ge=1, le=14 * 24)] = 24
    # Of a learned skill. Every request in its scope pays for it.
    max_skill_bytes: Annotated[int, Meta(ge=256, le=MAX_SKILL_BYTES)] = 2048

    def __post_init__(self) -> None:
        checked_name(self.name)
        if not _MODEL.fullmatch(self.grader_model):
            raise InvalidError(f"A grader model is named like {DEFAULT_GRADER_MODEL}.")
        if (self.managed_agent_id is None) == (self.endpoint_id is None):
            raise InvalidError("Set exactly one of `managedAgentId` and `endpointId`.")
        if self.daily_cap_microusd > self.monthly_cap_microusd:
            raise InvalidError("The daily cap cannot be above the monthly cap.")
        if self.calibration_set_id is not None and self.rubric_learning == "off":
            raise InvalidError("`calibrationSetId` needs `rubricLearning: calibrated_automatic`.")

    def differs_in_substance(self, other: "PolicyConfig") -> bool:
        """Whether going from one to the other makes a new version, and so a new batch."""
        return other != msgspec.structs.replace(
            self,
            name=other.name,
            state=other.state,
            daily_cap_microusd=other.daily_cap_microusd,
            monthly_cap_microusd=other.monthly_cap_microusd,
        )
