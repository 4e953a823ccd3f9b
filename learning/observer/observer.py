"""The observer. It calls only the gateway, and only when it is asked to."""

import asyncio
import os
import uuid
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Self
from urllib.parse import quote

import msgspec

from learning.observer.delivery import Delivery, FlushReport
from learning.observer.errands import Errand, Errands
from learning.observer.link import Link, Token
from learning.observer.outbox import Outbox
from learning.observer.pinning import Assignment, Pinner, read_trusted_keys
from wire.capture import NativeCapture
from wire.observation import Observation
from wire.pin import PinRequest

Evidence = NativeCapture | Observation

TIMEOUT_SECONDS = 0.25
MAX_OUTBOX_BYTES = 1024**3


class Observer:
    """Safe to share between threads and tasks. Only the constructor raises.

    Methods that start with `a` are the same as the others, for async code.
    """

    def __init__(
        self,
        *,
        base_url: str,
        organization_id: str,
        policy_id: str,
        endpoint_id: str,
        token: Token,
        trusted_keys: str | Iterable[str],
        outbox: str | os.PathLike[str],
        max_outbox_bytes: int = MAX_OUTBOX_BYTES,
        timeout_seconds: float = TIMEOUT_SECONDS,
    ) -> None:
        trusted = read_trusted_keys(trusted_keys)
        folder = Path(outbox).expanduser().absolute() / quote(policy_id, "")
        self._outbox = Outbox(folder, max_outbox_bytes)
        self._link = Link(base_url, organization_id, policy_id, token)
        self._pinner = Pinner(self._link, self._outbox, endpoint_id, trusted)
        self._pins = Errands("Pinning", timeout_seconds)
        self._writes = Errands("Keeping evidence", timeout_seconds)

    def pin_skill(self, request_id: str | None = None, session_id: str | None = None) -> Assignment:
        """Call this before the request. It returns within the timeout, pinned or not."""
        request = _pin_request(request_id, session_id)
        if self._pinner.resting:
            return self._pinner.fall_back(request)
        errand = self._pins.start(lambda: self._pinner.ask(request, None))
        return self._pinner.settle(request, errand.wait())

    async def apin_skill(
        self, request_id: str | None = None, session_id: str | None = None
    ) -> Assignment:
        request, loop = _pin_request(request_id, session_id), asyncio.get_running_loop()
        if self._pinner.resting:
            return self._pinner.fall_back(request)
        errand = self._pins.start(lambda: self._pinner.ask(request, loop))
        return self._pinner.settle(request, await errand.await_())

    def capture_native(self, capture: NativeCapture) -> bool:
        """Put a pinned request in the outbox, and say whether it is there."""
        return bool(self.keep(lambda: capture).wait())

    async def acapture_native(self, capture: NativeCapture) -> bool:
        return bool(await self.keep(lambda: capture).await_())

    def observe(self, observation: Observation) -> bool:
        """Put an unpinned request in the outbox, and say whether it is there."""
        return bool(self.keep(lambda: observation).wait())

    async def aobserve(self, observation: Observation) -> bool:
        return bool(await self.keep(lambda: observation).await_())

    def keep(self, build: Callable[[], Evidence]) -> Errand[bool]:
        """Build evidence and put it in the outbox, both away from the caller's thread."""

        def put() -> bool:
            evidence = build()
            scope = evidence.scope() if isinstance(evidence, NativeCapture) else None
            self._outbox.put(evidence.logical_request_id, msgspec.json.encode(evidence), scope)
            return True

        return self._writes.start(put)

    def retract(self, request_id: str) -> Errand[bool]:
        """Take a failed attempt out of the outbox, so that its retry can stand for the request."""
        return self._writes.start(lambda: self._outbox.retract(request_id))

    def flush(self) -> FlushReport:
        """Upload what is waiting. Call it now and then, away from any request."""
        return Delivery(self._link, self._outbox, None).run()

    async def aflush(self) -> FlushReport:
        delivery = Delivery(self._link, self._outbox, asyncio.get_running_loop())
        return await asyncio.to_thread(delivery.run)

    def close(self) -> None:
        """This does not flush: what is waiting stays for the next start."""
        self._link.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _pin_request(request_id: str | None, session_id: str | None) -> PinRequest:
    return PinRequest(str(request_id or uuid.uuid4()), str(session_id) if session_id else None)
