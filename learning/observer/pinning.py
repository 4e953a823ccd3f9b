"""Getting a request its skill: by a pin, or else the last one that was verified."""

import base64
import contextlib
import re
import threading
import time
from collections.abc import Iterable

import msgspec
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey

from learning.observer.errors import ObserverError, describe, logger
from learning.observer.gateway_client import GatewayClient, Loop, RefusedError
from learning.observer.outbox import Outbox
from wire.pin import Pin, PinRequest
from wire.skill import SignedSkill, Skill, SkillError, TrustedKeys

MISSES_BEFORE_REST = 3
REST_SECONDS = 5


class Assignment(msgspec.Struct, frozen=True):
    """The verified skill for one request. With no `pin`, it can be observed but not captured."""

    request_id: str
    session_id: str | None
    skill: Skill | None
    pin: Pin | None
    # It takes the place of `skill` in a call that it covers.
    learned_skill: Skill | None = None


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def read_trusted_keys(keys: str | Iterable[str]) -> TrustedKeys:
    listed = re.findall(r"[^\s,\ufeff]+", keys if isinstance(keys, str) else " ".join(keys))
    if not listed or not all(re.fullmatch(r"[A-Za-z0-9+/_-]{43}=", key) for key in listed):
        raise ValueError(
            "trusted_keys must be one or more Ed25519 public keys in base64. "
            "`dharma-gateway secrets public-key` prints the gateway's."
        )
    return TrustedKeys(
        Ed25519PublicKey.from_public_bytes(base64.urlsafe_b64decode(key)) for key in listed
    )


class Pinner:
    def __init__(
        self, gateway: GatewayClient, outbox: Outbox, endpoint_id: str, trusted: TrustedKeys
    ) -> None:
        self._gateway, self._outbox, self._trusted = gateway, outbox, trusted
        self._endpoint_id = endpoint_id
        self._remembering = threading.Lock()
        self._last: Pin | None = None
        # A damaged or missing file only means that there is nothing to fall back on.
        with contextlib.suppress(OSError, ValueError):
            self._last = msgspec.json.decode(outbox.recall_skill(), type=Pin)
        self._misses = 0
        self._rest_until = 0.0

    @property
    def resting(self) -> bool:
        """In an outage, most calls should not wait out the timeout."""
        return time.monotonic() < self._rest_until

    def ask(self, request: PinRequest, loop: Loop) -> Assignment:
        """Blocks for as long as the gateway takes. A late pin still refreshes the fallback."""
        self._outbox.note_start(request.request_id)
        token = self._gateway.token(loop)
        try:
            body = msgspec.json.encode(request)
            pin = self._gateway.post(token, "/skill", body, Pin, request.request_id)
        except RefusedError as refusal:
            if refusal.status != 409:
                raise
            # A paused policy gives no pins, but a rollback must still reach the application.
            logger.warning("Pinning failed: %s", refusal)
            pin = self._gateway.get(token, "/skill", {"requestId": request.request_id}, Pin)
        asked = self._gateway.organization_id, self._gateway.policy_id, self._endpoint_id
        given = pin.organization_id, pin.policy_id, pin.endpoint_id
        if given != asked or pin.request_id != request.request_id:
            raise ObserverError("the pin is for another request, policy or endpoint")
        skill, learned = self._verified(pin.skill), self._verified(pin.learned_skill)
        # As the fallback, a canary would get all of the traffic, with nobody watching.
        if not pin.canary:
            self._remember(pin)
        durable = pin if pin.pinned and pin.pin_id else None
        return Assignment(request.request_id, request.session_id, skill, durable, learned)

    def accept_or_fall_back(self, request: PinRequest, answer: Assignment | None) -> Assignment:
        """`answer` is None if no pin came in time."""
        self._misses = 0 if answer else self._misses + 1
        if self._misses >= MISSES_BEFORE_REST:
            self._rest_until = time.monotonic() + REST_SECONDS
            logger.warning("No pin came in time. None is asked for in the next %d s.", REST_SECONDS)
        return answer or self.fall_back(request)

    def fall_back(self, request: PinRequest) -> Assignment:
        skill = learned = None
        if last := self._last:
            with contextlib.suppress(ObserverError):
                skill = self._verified(last.skill)
            with contextlib.suppress(ObserverError):
                learned = self._verified(last.learned_skill)
        return Assignment(request.request_id, request.session_id, skill, None, learned)

    def _verified(self, signed: SignedSkill | None) -> Skill | None:
        if signed is None:
            return None
        try:
            organization_id = self._gateway.organization_id
            return self._trusted.verify(signed, organization_id, self._endpoint_id, now_ms())
        except SkillError as error:
            raise ObserverError(f"the skill is refused, since {error}") from None

    def _remember(self, pin: Pin) -> None:
        """A pin with no skill is remembered too: that is how a rollback to none arrives."""
        with self._remembering:
            last = self._last
            if last and last.assigned_at_ms > pin.assigned_at_ms:
                return
            self._last = pin
            if last is None or (last.skill, last.learned_skill) != (pin.skill, pin.learned_skill):
                try:
                    self._outbox.keep_skill(msgspec.json.encode(pin))
                except OSError as error:
                    logger.warning("The skill could not be saved: %s", describe(error))
