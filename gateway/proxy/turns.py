"""Which credential an attempt goes out on, and when."""

import asyncio
import random
import time

from gateway.limits.cooldowns import Cooldowns
from gateway.proxy.call import Call
from gateway.upstream.credential import Credential
from gateway.upstream.retries import MAX_WAIT_SECONDS

# After a daily quota, one call an hour finds out whether the quota has been raised.
MAX_REST_SECONDS = 3600
_NAP_SECONDS = 0.5
_SPREAD_SECONDS = 0.05


class Turns:
    """One call's view of its credentials. They are tried in order, so Google's caches stay warm."""

    __slots__ = ("_call", "_cooldowns", "_not_before", "_waited_seconds")

    def __init__(self, cooldowns: Cooldowns, call: Call) -> None:
        self._cooldowns = cooldowns
        self._call = call
        # When this call may use again each credential that has failed it.
        self._not_before: dict[Credential, float] = {}
        self._waited_seconds = 0.0

    def rest(self, credential: Credential, seconds: float, *, for_all_calls: bool) -> None:
        self._not_before[credential] = time.monotonic() + seconds
        if for_all_calls and not self._call.uses_own_key:
            self._cooldowns.rest(self._key(credential), min(seconds, MAX_REST_SECONDS))

    def soonest(self) -> tuple[Credential, float]:
        """The best credential, and the wait for it. One that has not failed this call wins."""
        best: tuple[Credential, float] | None = None
        for credential in self._call.credentials:
            wait_seconds = self._cooldowns.remaining_seconds(self._key(credential))
            if credential in self._not_before:
                own_seconds = self._not_before[credential] - time.monotonic()
                wait_seconds = max(wait_seconds, own_seconds)
            elif not wait_seconds:
                return credential, 0.0
            if best is None or wait_seconds < best[1]:
                best = credential, wait_seconds
        assert best is not None
        return best

    async def next(self) -> Credential | None:
        """Wait for a credential. None if the wait would not fit, or the client has gone."""
        while not self._call.downstream.connection.closed:
            if not self._cooldowns and not self._not_before:
                return self._call.credentials[0]
            credential, wait_seconds = self.soonest()
            if wait_seconds >= self._call.seconds_left:
                return None
            if wait_seconds <= 0:
                return credential
            if self._waited_seconds + wait_seconds > MAX_WAIT_SECONDS:
                return None
            # In naps, to notice a hang-up or another credential; spread, so as not to wake as one.
            nap_seconds = min(wait_seconds, _NAP_SECONDS)
            await asyncio.sleep(nap_seconds + random.random() * _SPREAD_SECONDS)
            self._waited_seconds += nap_seconds
        return None

    def _key(self, credential: Credential) -> str:
        # Google's quota for counting tokens is apart from a model's quota for generating.
        request = self._call.request
        return (
            f"{credential.id} {request.route.model if request.demand else request.route.operation}"
        )
