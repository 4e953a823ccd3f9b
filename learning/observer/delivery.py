"""Emptying the outbox into the gateway."""

import os
import time
from pathlib import Path
from typing import BinaryIO, TypeVar

import msgspec

from learning.observer.errors import ObserverError, describe, logger
from learning.observer.gateway_client import GatewayClient, Loop, RefusedError
from learning.observer.outbox import DamagedError, Item, Outbox, read_item
from wire.capture import PASSING_CONFLICTS, split_capture
from wire.outcome import CalibrationReceipt, EvidenceReceipt

R = TypeVar("R", bound=EvidenceReceipt)

MAX_ATTEMPTS = 3
MAX_WAIT_SECONDS = 5


class Refusal(msgspec.Struct, frozen=True):
    path: Path
    why: str


class FlushReport(msgspec.Struct):
    delivered: int = 0
    # What is left for a later flush.
    waiting: int = 0
    # What this flush set aside.
    refused: list[Refusal] = []
    # The ids of requests whose process died before they ended.
    interrupted: list[str] = []
    # Why the flush stopped early, if it did.
    error: str | None = None


class _NoScopeError(ObserverError):
    pass


class Delivery:
    """One pass over what is waiting."""

    def __init__(self, gateway: GatewayClient, outbox: Outbox, loop: Loop) -> None:
        self._gateway, self._outbox, self._loop = gateway, outbox, loop
        self._report = FlushReport()
        self._sends_references = True

    def run(self) -> FlushReport:
        report = self._report
        for step in (self._deliver_all, self._count_what_is_left):
            try:
                step()
            except Exception as error:  # noqa: BLE001
                report.error = describe(error)
                logger.warning("Flushing stopped: %s", report.error)
        return report

    def _deliver_all(self) -> None:
        paths = self._outbox.waiting()
        token = self._gateway.token(self._loop) if paths else ""
        for path in paths:
            with self._outbox.claim(path) as file:
                if file:
                    self._deliver(token, path, file)

    def _count_what_is_left(self) -> None:
        self._report.interrupted = self._outbox.tidy()
        self._report.waiting = len(self._outbox.waiting())

    def _deliver(self, token: str, path: Path, file: BinaryIO) -> None:
        try:
            if (item := read_item(file)) and (self._sends_references or not item.is_reference):
                (self._upload_reference if item.is_reference else self._upload)(token, item)
                path.unlink()
                self._report.delivered += 1
        except _NoScopeError as error:
            # It waits for a process whose token has the scope, and holds nothing else up.
            self._report.error, self._sends_references = str(error), False
            logger.warning("References are left waiting: %s", error)
        except ObserverError as error:
            if not _is_final(error):
                # To the back, in case the trouble is with this item alone.
                os.utime(path)
                raise
            refusal = Refusal(self._outbox.set_aside(path, str(error)), str(error))
            self._report.refused.append(refusal)
            logger.error("Evidence is set aside in %s: %s", refusal.path, refusal.why)

    def _upload(self, token: str, item: Item) -> None:
        path = "/observations/native" if item.label.scope else "/observations"
        self._send(token, path, item, EvidenceReceipt)

    def _upload_reference(self, token: str, item: Item) -> None:
        try:
            receipt = self._send(token, "/calibration-captures", item, CalibrationReceipt)
        except RefusedError as refusal:
            if refusal.code == "missing_scope":
                raise _NoScopeError(str(refusal)) from None
            raise
        if receipt.reference is None or receipt.reference.trajectory_id != receipt.member_id:
            raise ObserverError(f"the receipt for {item.label.request_id} names no reference")
        self._outbox.keep_receipt(item.label.request_id, msgspec.json.encode(receipt))

    def _send(self, token: str, path: str, item: Item, kind: type[R]) -> R:
        label, capture_hash = item.label, None
        if label.scope is None:
            receipt = self._post(token, path, item.evidence, kind, label.request_id)
        else:
            capture_hash = label.hash
            for number, packet in enumerate(split_capture(label.scope, item.evidence)):
                body, name = msgspec.json.encode(packet), f"{capture_hash} {number}"
                receipt = self._post(token, path, body, kind, name)
        if not receipt.acknowledges(label.request_id, capture_hash):
            raise ObserverError(f"the receipt for {label.request_id} does not show it sealed")
        return receipt

    def _post(self, token: str, path: str, body: bytes, kind: type[R], name: str) -> R:
        for attempt in range(1, MAX_ATTEMPTS):
            try:
                return self._gateway.post(token, path, body, kind, name)
            except RefusedError as refusal:
                wait_seconds = attempt if refusal.wait_seconds is None else refusal.wait_seconds
                if refusal.status != 429 or wait_seconds > MAX_WAIT_SECONDS:
                    raise
            time.sleep(wait_seconds)
        return self._gateway.post(token, path, body, kind, name)


def _is_final(error: ObserverError) -> bool:
    if not isinstance(error, RefusedError):
        return isinstance(error, DamagedError)
    if error.code is None or error.code in PASSING_CONFLICTS:
        return False
    return error.status in (400, 409, 413, 422) or error.code == "pin_not_found"
