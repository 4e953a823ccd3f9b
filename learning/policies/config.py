"""A learning policy's configuration, as the specification names it."""

from typing import Literal

import msgspec

from ledger.database.rows import View
from ledger.errors import InvalidError
from ledger.money import Microusd

PolicyState = Literal["paused", "enabled"]


class PolicyConfig(View, frozen=True, kw_only=True, forbid_unknown_fields=True):
    schema: Literal["dharma.learning-policy/v1"] = "dharma.learning-policy/v1"
    name: str
    endpoint_id: str
    evaluation_contract_id: str
    evidence_policy_id: str
    generation_binding_id: str | None
    evaluation_binding_id: str
    batch_size: Literal[100] = 100
    promotion_mode: Literal["automatic_gated"] = "automatic_gated"
    daily_cap_microusd: Microusd
    monthly_cap_microusd: Microusd
    state: PolicyState

    def __post_init__(self) -> None:
        if self.daily_cap_microusd > self.monthly_cap_microusd:
            raise InvalidError("The daily cap cannot be above the monthly cap.")

    def differs_in_substance(self, other: "PolicyConfig") -> bool:
        """Whether going from one to the other makes a new version, and so a new batch."""
        return other != msgspec.structs.replace(
            self,
            name=other.name,
            state=other.state,
            daily_cap_microusd=other.daily_cap_microusd,
            monthly_cap_microusd=other.monthly_cap_microusd,
        )
