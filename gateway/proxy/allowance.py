"""A bound on the memory that large bodies take, so that a burst of them queues."""

import asyncio
from collections import Counter

# Bodies up to this size are bounded by the limit on open calls, and never wait.
UNCOUNTED_BYTES = 64 * 1024
_SMALL_BYTES = 1024 * 1024
_STRIDE_BYTES = 32 * 1024 * 1024


def room_to_go_on(size: int) -> int:
    """What a body of unknown length asks for, once it has reached `size`.

    A large one asks far ahead, so that a few finish while the rest wait holding little.
    """
    return size if size <= _SMALL_BYTES else size + -size % _STRIDE_BYTES


class Allowance:
    """One organization gets half at most, so that its uploads cannot stall the others'."""

    def __init__(self, limit_bytes: int) -> None:
        self._limit_bytes = limit_bytes
        self.used_bytes = 0
        self._used_by: Counter[str] = Counter()
        self._waiting: dict[asyncio.Future[None], tuple[Share, int]] = {}
        # Bodies of unknown length could fill the room between them, each waiting for the others.
        # So one that has begun may pass the bounds, one at a time.
        self._overdrawn: Share | None = None

    def share(self, owner: str) -> "Share":
        return Share(self, owner)

    def fits(self, share: "Share", size: int) -> bool:
        # A body larger than a bound passes it when it is alone.
        others = self.used_bytes - share.size
        owners_others = self._used_by[share.owner] - share.size
        return (not others or others + size <= self._limit_bytes) and (
            not owners_others or owners_others + size <= self._limit_bytes // 2
        )

    def resize(self, share: "Share", size: int) -> None:
        change, share.size = size - share.size, size
        self.used_bytes += change
        self._used_by[share.owner] += change
        if not self._used_by[share.owner]:
            del self._used_by[share.owner]
        if change < 0:
            if share is self._overdrawn and (not size or self.fits(share, size)):
                self._overdrawn = None
            self._grant()

    async def wait_for(self, share: "Share", size: int, seconds: float) -> bool:
        granted = asyncio.get_running_loop().create_future()
        self._waiting[granted] = (share, size)
        if share.size and self._overdrawn in (None, share):
            self._grant()
        try:
            await asyncio.wait([granted], timeout=seconds)
        finally:
            del self._waiting[granted]
        return granted.done()

    def _grant(self) -> None:
        for granted, (share, size) in self._waiting.items():
            if granted.done():
                continue
            if share.size and self._overdrawn is None and not self.fits(share, size):
                self._overdrawn = share
            if share is self._overdrawn or self.fits(share, size):
                self.resize(share, size)
                granted.set_result(None)


class Share:
    """The bytes that one body holds."""

    __slots__ = ("_allowance", "owner", "size")

    def __init__(self, allowance: Allowance, owner: str) -> None:
        self._allowance = allowance
        self.owner = owner
        self.size = 0

    def try_grow(self, size: int) -> bool:
        if size <= UNCOUNTED_BYTES or size <= self.size:
            return True
        if fits := self._allowance.fits(self, size):
            self._allowance.resize(self, size)
        return fits

    async def grow(self, size: int, wait_seconds: float) -> bool:
        return self.try_grow(size) or await self._allowance.wait_for(self, size, wait_seconds)

    def set(self, size: int) -> None:
        """Count `size`, whether or not it fits."""
        if size != self.size:
            self._allowance.resize(self, size)
