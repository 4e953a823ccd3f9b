"""How learning reaches a model: a call, its answer, and the reasons to wait for one."""

import hashlib
from collections.abc import Awaitable, Callable
from typing import Literal, Protocol

import msgspec

from ledger.errors import LedgerError
from ledger.runs.run import Run


class ModelCall(msgspec.Struct, frozen=True):
    binding_id: str
    category: Literal["evaluation", "validation_replay"]
    model: str
    # A generateContent body. A step's answer is reused only for the same bytes.
    body: bytes
    # The stored requests that it carries or quotes. Its answer is erased with any of them.
    member_ids: tuple[str, ...] = ()


def seed_of(name: str) -> int:
    """A `generationConfig.seed` that depends on the name alone. Google takes 31 bits."""
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:4]) >> 1


class Answer(msgspec.Struct, frozen=True, array_like=True):
    """A 200, or Google's final refusal of this one request.

    It is stored, so add a field only at the end, and with a default.
    """

    run_id: str
    http_status: int
    body: bytes
    model_version: str | None
    cost_microusd: int
    duration_ms: int


# The first argument names the step, which is paid for once however often its job is run.
Ask = Callable[[str, ModelCall], Awaitable[Answer]]


class WaitingError(LedgerError):
    """The step has no outcome yet. Its job is run again at `retry_at_ms`, or after a change."""

    def __init__(self, code: str, message: str, retry_at_ms: int | None = None) -> None:
        super().__init__(message, code=code)
        self.message = message
        self.retry_at_ms = retry_at_ms


class BudgetEmptyError(WaitingError):
    """The call's worst case does not fit under one of its payer's limits."""


class UncertainCallError(WaitingError):
    """Google may have charged for the step, which is not asked again until that is reconciled."""

    def __init__(self, run_id: str, asked_at_ms: int, retry_at_ms: int | None = None) -> None:
        message = (
            f"Google may have charged for run {run_id}, whose answer never came. Its step waits "
            "until that run is reconciled, and is then asked once more."
        )
        super().__init__("uncertain_call", message, retry_at_ms)
        self.asked_at_ms = asked_at_ms


class ProviderBusyError(WaitingError):
    """The call was never sent, or was refused unbilled for a reason that is not its own."""


class PausedError(WaitingError):
    """The payer may not spend: it is paused or suspended, or its consent is withdrawn."""


class Dispatched(msgspec.Struct, frozen=True):
    """How a call that was reserved ended."""

    run: Run
    # Google's last reply, or the gateway's own error in Google's shape.
    body: bytes
    retry_after_seconds: int | None = None


class Quote(msgspec.Struct, frozen=True):
    # What the ledger should say if nothing more is heard: one uncertain attempt, at its worst case.
    run: Run
    # Sends the call, and raises nothing for a failure. It never repeats an uncertain attempt.
    dispatch: Callable[[], Awaitable[Dispatched]]


class Models(Protocol):
    async def quote(self, organization_id: str, call: ModelCall) -> Quote:
        """Sends nothing. Raises ProviderBusyError if the call has no price or no credential."""
