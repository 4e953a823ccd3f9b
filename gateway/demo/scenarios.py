"""What the sample application's customers ask, at first and later on."""

import msgspec

from gateway.demo.tickets import Kind


class Scenario(msgspec.Struct, frozen=True):
    """The kind of ticket that the model gets wrong, and the later kind on which the fix misleads.

    A habit says the same in words, for the narration.
    """

    kind: Kind
    habit: str
    later_kind: Kind
    later_habit: str


SCENARIOS = (
    Scenario(
        "correction",
        "correct a detail of their order before they ask about it",
        "other_order",
        "mention a second order in passing",
    ),
    Scenario(
        "two_questions",
        "ask two things in one message",
        "restricted_field",
        "ask for a field that must stay private",
    ),
    Scenario(
        "decimal_figure",
        "ask for a weight that has decimals",
        "conversion",
        "want the weight in another unit",
    ),
    Scenario(
        "missing_field",
        "ask for things that the order's record does not hold",
        "correction",
        "give newer facts than the record has",
    ),
)


def scenario_of(seed: int) -> Scenario:
    return SCENARIOS[seed % len(SCENARIOS)]
