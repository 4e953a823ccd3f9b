"""A serving process's share of one cap, and the calls that wait for room in it."""

import asyncio
import secrets
import time
from collections import deque

from ledger.budgets.leases import Lease, LeaseRequest
from ledger.budgets.standing import Cap, Standing
from ledger.errors import UnavailableError


class CapReachedError(Exception):
    def __init__(self, cap: Cap, standing: Standing, day: int) -> None:
        super().__init__(f"The {cap.period} cap of {cap.scope} {cap.scope_id} has no room.")
        self.cap = cap
        self.standing = standing
        self.day = day


class Slice:
    """Amounts run from the slice's start. A call may leave only on `free_microusd`."""

    def __init__(self, cap: Cap, day: int) -> None:
        self.id = secrets.token_hex(8)
        self.cap = cap
        self.days = cap.days(day)
        self.free_microusd = 0
        self.held_microusd = 0
        self.spent_microusd = 0
        # With less than this free, it asks for more before any call has to wait.
        self.low_water_microusd = 0
        self.last_used_ms = 0
        self.giving_back = False
        self.standing: Standing | None = None
        # When the latest request left, and when the one that brought `standing` did.
        self._asked_at = self._standing_at = 0.0
        self._waiting: deque[tuple[int, asyncio.Future[None]]] = deque()

    def hold(self, microusd: int, now_ms: int) -> None:
        self.free_microusd -= microusd
        self.held_microusd += microusd
        self.last_used_ms = now_ms

    def settle(self, held_microusd: int, spent_microusd: int) -> None:
        self.held_microusd -= held_microusd
        self.spent_microusd += spent_microusd
        self.free_microusd += held_microusd - spent_microusd
        if self._waiting:
            self._wake_in_order()

    def wait_for(self, microusd: int, since: float) -> asyncio.Future[None]:
        """Done when there is room to try again; it fails when there will be none.

        A call that has been waiting for other caps `since` before our last request has its answer.
        """
        if self._standing_at > since and self._is_out_of_reach(microusd):
            raise self.refusal()
        room = asyncio.get_running_loop().create_future()
        self._waiting.append((microusd, room))
        return room

    @property
    def has_waiters(self) -> bool:
        return any(not room.done() for _, room in self._waiting)

    def lease_request(self, journal_id: str, *, in_touch: bool) -> LeaseRequest:
        waiting = [microusd for microusd, room in self._waiting if not room.done()]
        # The database must never count less than we might use, so we give up room before it does.
        # In an outage it would not come back, and smaller calls can still use it.
        if self.giving_back or (in_touch and waiting and min(waiting) > self.free_microusd):
            self.free_microusd = min(self.free_microusd, 0)
        committed = self.spent_microusd + self.held_microusd
        request = LeaseRequest(
            slice_id=self.id,
            journal_id=journal_id,
            cap=self.cap,
            day=self.days.start,
            committed_microusd=committed,
            floor_microusd=committed + max(self.free_microusd, 0),
            least_microusd=min(waiting, default=0),
            wanted_microusd=sum(waiting),
            spare=not self.giving_back,
        )
        self.giving_back = False
        self.low_water_microusd = 0
        self._asked_at = time.monotonic()
        return request

    def accept(self, lease: Lease) -> None:
        self.free_microusd = lease.usable_microusd - self.spent_microusd - self.held_microusd
        self.low_water_microusd = lease.spare_microusd // 2
        self.standing, self._standing_at = lease.standing, self._asked_at
        unpromised = self.free_microusd
        for microusd, room in self._take_waiting():
            if microusd <= unpromised:
                unpromised -= microusd
                room.set_result(None)
            elif self._is_out_of_reach(microusd):
                room.set_exception(self.refusal())
            else:
                self._waiting.append((microusd, room))

    def lease_failed(self) -> None:
        """Only a call that our own holds could make room for has reason to go on waiting."""
        self.standing = None
        for microusd, room in self._take_waiting():
            if microusd <= self.free_microusd + self.held_microusd:
                self._waiting.append((microusd, room))
            else:
                room.set_exception(self.refusal())
        self._wake_in_order()

    def refusal(self) -> Exception:
        if self.standing is None:
            return UnavailableError(
                "The budget cannot be checked while the database is unreachable."
            )
        return CapReachedError(self.cap, self.standing, self.days.start)

    def _is_out_of_reach(self, microusd: int) -> bool:
        attainable = self.standing.attainable_microusd if self.standing else None
        return attainable is not None and microusd > attainable

    def _take_waiting(self) -> list[tuple[int, asyncio.Future[None]]]:
        waiting = [(microusd, room) for microusd, room in self._waiting if not room.done()]
        self._waiting.clear()
        return waiting

    def _wake_in_order(self) -> None:
        unpromised = self.free_microusd
        while self._waiting and (self._waiting[0][1].done() or self._waiting[0][0] <= unpromised):
            microusd, room = self._waiting.popleft()
            if not room.done():
                unpromised -= microusd
                room.set_result(None)
