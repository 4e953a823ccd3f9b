"""What is sent in a comparison, to which targets, and what the gateway should achieve on it."""

from collections.abc import Callable, Iterable

import msgspec

from loadtests.bodies import Chat, conversations, pictures, questions

_USUAL_TARGETS = ("nginx", "bare", "dharma", "portkey")


class Workload(msgspec.Struct, frozen=True):
    title: str
    chats: Callable[[], Iterable[Chat]]
    connections: int
    targets: tuple[str, ...] = _USUAL_TARGETS
    streamed: bool = False
    # Whether the clock stops at a stream's first event.
    first_event: bool = False


WORKLOADS = {
    "unary": Workload(
        "1 KB unary", questions, 64, (*_USUAL_TARGETS, "litellm", "fleet", "tenants")
    ),
    "single": Workload("1 KB unary", questions, 1, (*_USUAL_TARGETS, "litellm")),
    "stream": Workload("20-event streams", questions, 64, streamed=True),
    "first-event": Workload(
        "A stream's first event", questions, 1, streamed=True, first_event=True
    ),
    "image": Workload("A new 1 MB image each time", pictures, 8),
    "conversation": Workload("A 200-turn conversation", conversations, 16),
}
# Apart, so that each event is read and relayed on its own, as Google's are.
STREAM_SETTINGS = {"event_count": 20, "chunk_delay_seconds": 0.005}


class Goal(msgspec.Struct, frozen=True):
    """The target's CPU as a share of the peer's or, against `direct`, the µs it adds at p50."""

    workload: str
    target: str
    peer: str
    limit: float


GOALS = (
    Goal("unary", "dharma", "portkey", 1 / 6),
    Goal("unary", "dharma", "litellm", 1 / 100),
    Goal("unary", "fleet", "portkey", 1 / 3),
    Goal("unary", "tenants", "dharma", 1.1),
    Goal("single", "dharma", "direct", 300),
    Goal("stream", "dharma", "portkey", 1 / 4),
    Goal("first-event", "dharma", "direct", 1000),
    Goal("image", "dharma", "portkey", 1 / 2),
    Goal("conversation", "dharma", "portkey", 1 / 2),
)
