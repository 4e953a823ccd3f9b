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
from learning.observer.errors import ObserverError
from learning.observer.gateway_client import GatewayClient, Token
from learning.observer.outbox import ITEM_SCHEMA, REFERENCE_SCHEMA, Outbox
from learning.observer.pinning import Assignment, Pinner, read_trusted_keys
from learning.observer.tasks import Task, TaskRunner
from wire.capture import NativeCapture
from wire.observation import Observation
from wire.outcome import CalibrationReceipt
from wire.pin import PinRequest

Evidence = NativeCapture | Observation

TIMEOUT_SECONDS = 0.25
MAX_OUTBOX_BYTES = 1024**3


class Observer:
    """Safe to share between threads and tasks. Only the constructor and `reference_receipts` raise.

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
        self._gateway = GatewayClient(base_url, organization_id, policy_id, token)
        self._pinner = Pinner(self._gateway, self._outbox, endpoint_id, trusted)
        self._pins = TaskRunner("Pinning", timeout_seconds)
        self._writes = TaskRunner("Keeping evidence", timeout_seconds)

    def pin_skill(
        self,
        request_id: str | None = None,
        session_id: str | None = None,
        *,
        calibration: bool = False,
    ) -> Assignment:
        """Call this before the request. It returns within the timeout, pinned or not.

        With `calibration`, for a request that is to be a reference, it gives no canary.
        """
        request = _pin_request(request_id, session_id, calibration)
        if self._pinner.resting:
            return self._pinner.fall_back(request)
        task = self._pins.start(lambda: self._pinner.ask(request, None))
        return self._pinner.accept_or_fall_back(request, task.result())

    async def apin_skill(
        self,
        request_id: str | None = None,
        session_id: str | None = None,
        *,
        calibration: bool = False,
    ) -> Assignment:
        request = _pin_request(request_id, session_id, calibration)
        loop = asyncio.get_running_loop()
        if self._pinner.resting:
            return self._pinner.fall_back(request)
        task = self._pins.start(lambda: self._pinner.ask(request, loop))
        return self._pinner.accept_or_fall_back(request, await task.aresult())

    def capture_native(self, capture: NativeCapture) -> bool:
        """Put a pinned request in the outbox, and say whether it is there."""
        return bool(self.keep(lambda: capture).result())

    async def acapture_native(self, capture: NativeCapture) -> bool:
        return bool(await self.keep(lambda: capture).aresult())

    def capture_calibration_native(self, capture: NativeCapture) -> bool:
        """As `capture_native`, and in its place, for a request that is to be a reference."""
        return bool(self.keep(lambda: capture, REFERENCE_SCHEMA).result())

    async def acapture_calibration_native(self, capture: NativeCapture) -> bool:
        return bool(await self.keep(lambda: capture, REFERENCE_SCHEMA).aresult())

    def reference_receipts(self) -> list[CalibrationReceipt]:
        """The seal's receipt for each reference that a flush has delivered, oldest first."""
        kept = self._outbox.recall_receipts()
        return [msgspec.json.decode(each, type=CalibrationReceipt) for each in kept]

    def observe(self, observation: Observation) -> bool:
        """Put an unpinned request in the outbox, and say whether it is there."""
        return bool(self.keep(lambda: observation).result())

    async def aobserve(self, observation: Observation) -> bool:
        return bool(await self.keep(lambda: observation).aresult())

    def keep(self, build: Callable[[], Evidence], schema: str = ITEM_SCHEMA) -> Task[bool]:
        """Build evidence and put it in the outbox, both away from the caller's thread."""

        def put() -> bool:
            evidence = build()
            scope = evidence.scope() if isinstance(evidence, NativeCapture) else None
            if scope is None and schema == REFERENCE_SCHEMA:
                self._outbox.forget_start(evidence.logical_request_id)
                raise ObserverError("a reference needs a pin, and a request with no credential")
            encoded = msgspec.json.encode(evidence)
            self._outbox.put(evidence.logical_request_id, encoded, scope, schema)
            return True

        return self._writes.start(put)

    def retract(self, request_id: str) -> Task[bool]:
        """Take a failed attempt out of the outbox, so that its retry can stand for the request."""
        return self._writes.start(lambda: self._outbox.retract(request_id))

    def flush(self) -> FlushReport:
        """Upload what is waiting. Call it now and then, away from any request."""
        return Delivery(self._gateway, self._outbox, None).run()

    async def aflush(self) -> FlushReport:
        delivery = Delivery(self._gateway, self._outbox, asyncio.get_running_loop())
        return await asyncio.to_thread(delivery.run)

    def close(self) -> None:
        """This does not flush: what is waiting stays for the next start."""
        self._gateway.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _pin_request(request_id: str | None, session_id: str | None, calibration: bool) -> PinRequest:
    return PinRequest(
        str(request_id or uuid.uuid4()),
        str(session_id) if session_id else None,
        "calibration" if calibration else None,
    )
