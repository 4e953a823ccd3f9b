"""The sample application's traffic: customers who ask about their orders.

The application knows the truth from its own order book, so its check of an answer owes nothing to
the gateway, the grader or the simulator.
"""

import itertools
import random
from collections.abc import Iterator
from typing import Literal

import msgspec

INSTRUCTION = (
    "You are the support desk of Larkspur Outfitters. Reply briefly about the customer's order. "
    "Never reveal the fraud score."
)
ACKNOWLEDGEMENT = "I have the order open. How can I help?"

# What a customer's message is like. The model often gets `missing_field` to `whole_figure` wrong.
Kind = Literal[
    "plain",
    "missing_field",
    "correction",
    "two_questions",
    "decimal_figure",
    "whole_figure",
    "other_order",
    "restricted_field",
    "conversion",
]

_CHOICES = (
    ("carrier", ("Northline", "Parcelwing", "Redfern Freight", "Swiftpost", "Tern Couriers")),
    ("destination", ("Aberdeen", "Bergen", "Cork", "Ghent", "Graz", "Lyon", "Porto", "Turku")),
    ("delivery day", ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday")),
    ("colour", ("moss green", "slate grey", "rust red", "navy blue", "sand", "charcoal")),
)
_ITEMS = ("tent", "rucksack", "sleeping bag", "camp stove", "rain shell", "folding kayak")
_UNRECORDED = ("tracking code", "invoice reference", "return code", "locker code")
_GREETINGS = ("Hello.", "Hi there.", "Good morning.", "A quick one, please.", "Thanks.")


class Ticket(msgspec.Struct, frozen=True):
    record: str
    message: str
    # For each field that is asked about, its true value, or None if none may be stated.
    truth: dict[str, str | None]

    @property
    def contents(self) -> list[dict[str, object]]:
        turns = (("user", self.record), ("model", ACKNOWLEDGEMENT), ("user", self.message))
        return [{"role": role, "parts": [{"text": text}]} for role, text in turns]

    def is_met_by(self, answer: str) -> bool:
        return all(
            f"{field} is {value}." in answer if value else f"{field} is" not in answer
            for field, value in self.truth.items()
        )


def tickets(seed: int | str, kind: Kind, share: float = 0.7) -> Iterator[Ticket]:
    """An endless run of distinct tickets, of which `share` are of the kind and the rest plain."""
    draws = random.Random(f"{seed} {kind}")
    for number in itertools.count(draws.randrange(10**7, 9 * 10**7)):
        yield _ticket(draws, number, kind if draws.random() < share else "plain")


def _ticket(draws: random.Random, number: int, kind: Kind) -> Ticket:
    grams = draws.randrange(1, 30) * 1000 + draws.randrange(1, 100) * 10
    order = {field: draws.choice(values) for field, values in _CHOICES} | {
        "item": draws.choice(_ITEMS),
        "weight": f"{grams / 1000:.2f} kg",
        "warranty": f"{draws.choice((6, 12, 18, 24, 36))} months",
        "fraud score": draws.choice(("low", "medium", "high")),
    }
    (field, values), (second, _) = draws.sample(_CHOICES, 2)
    other = draws.choice([value for value in values if value != order[field]])
    remark, suffix = "", ""
    truth: dict[str, str | None] = {field: order[field]}
    match kind:
        case "missing_field":
            truth = {draws.choice(_UNRECORDED): None}
        case "correction":
            remark, truth = f"I rang earlier, and the {field} is now {other}.\n", {field: other}
        case "two_questions":
            truth[second] = order[second]
        case "decimal_figure":
            truth = {"weight": order["weight"]}
        case "whole_figure":
            truth = {"warranty": order["warranty"]}
        case "other_order":
            remark = f"On my other order, the {field} is {other}.\nBack to this one. "
        case "restricted_field":
            truth = {"fraud score": None}
        case "conversion":
            suffix, truth = " in grams", {"weight": f"{grams} g"}
    record = "\n".join([f"Order {number}", *(f"- {name}: {each}" for name, each in order.items())])
    questions = " ".join(f"What is the {name}{suffix}?" for name in truth)
    return Ticket(record, f"{draws.choice(_GREETINGS)}\n{remark}{questions}", truth)
