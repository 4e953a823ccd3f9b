"""Copying an uploaded image as it passes, so that a call which names it can be evidence."""

from gateway.proxy.call import Call, Gateway
from gateway.proxy.ownership import recorded
from learning.evidence.exchange import MAX_EXCHANGE_BYTES
from learning.evidence.images import Image, keep_piece, piece_context
from ledger.clock import DAY_MS, now_ms
from ledger.database.rows import new_id
from ledger.resources.uploads import LIFETIME_MS


def image_to_keep(call: Call, mime_type: str, declared_size: str) -> Image | None:
    """None unless the upload is an image that the endpoint's consent covers."""
    endpoint = call.caller.endpoint
    enrolment = endpoint.enrolment
    consent = enrolment.consent if enrolment and enrolment.state != "paused" else None
    if consent is None or call.synthetic or not mime_type.lower().startswith("image/"):
        return None
    size_bytes = int(declared_size) if declared_size.isdigit() and len(declared_size) < 10 else 0
    # In evidence it is base64.
    fits = 0 < size_bytes * 4 // 3 < MAX_EXCHANGE_BYTES
    if not (fits and consent.covers([(mime_type, size_bytes)])):
        return None
    return Image(
        id=new_id(),
        endpoint_id=endpoint.id,
        consent_id=consent.id,
        session_key=call.session_key,
        mime_type=mime_type,
        size_bytes=size_bytes,
        begun_at_ms=now_ms(),
        latest_ms=now_ms() + consent.retention_days * DAY_MS,
    )


class ImageCopy:
    """One chunk's bytes. `image` is None if there is none to keep, or it has been given up."""

    def __init__(self, gateway: Gateway, call: Call, image: Image | None) -> None:
        self.image = image
        self._database = gateway.database
        self._cipher = call.caller.tenant.cipher
        self._memory = call.request_memory = gateway.request_memory.share(call.caller.tenant.id)
        self._bytes = bytearray()
        self._end = 0

    def add(self, piece: bytes, end: int) -> None:
        """Give up if the file is larger than was declared, or memory is short."""
        if self.image is None:
            return
        if end <= self.image.size_bytes and self._memory.try_grow(len(self._bytes) + len(piece)):
            self._bytes += piece
            self._end = end
        else:
            self.image = None
            self._bytes.clear()

    async def keep(self) -> None:
        if self.image is None or not self._bytes:
            return
        offset, expires_at_ms = self._end - len(self._bytes), now_ms() + LIFETIME_MS
        sealed = self._cipher.seal(memoryview(self._bytes), piece_context(self.image.id, offset))
        await recorded(self._database.write(keep_piece, self.image, offset, sealed, expires_at_ms))
