"""An event's images: their checks, and the receipts that stand for them."""

import base64
import re
from types import MappingProxyType
from urllib.parse import urlsplit, urlunsplit

from learning.evaluations.sidecar.event import ImageReference, ImageType, InlineImage
from ledger.database.rows import View
from ledger.errors import InvalidError, TooLargeError
from wire.capture import hash_bytes

MAX_IMAGES = 8
MAX_INLINE_BYTES = 3 * 1024 * 1024

_SIGNATURES = MappingProxyType(
    {
        "image/jpeg": re.compile(rb"\xff\xd8\xff"),
        "image/png": re.compile(rb"\x89PNG\r\n\x1a\n"),
        "image/webp": re.compile(rb"RIFF.{4}WEBP", re.DOTALL),
    }
)
# Google takes either alphabet, and `base64` wraps its lines.
_STANDARD = str.maketrans("-_", "+/", "\r\n")


class ImageReceipt(View, frozen=True):
    place: str
    mime_type: ImageType
    sha256: str
    size_bytes: int
    # Of a reference, without its user, password, query and fragment.
    uri: str | None = None
    uri_redacted: bool = False


class EventImages:
    """Checks one event's images in turn, against the limits on all of them together."""

    def __init__(self) -> None:
        self.receipts: list[ImageReceipt] = []
        self._inline_bytes = 0

    def add_inline(self, place: str, image: InlineImage) -> InlineImage:
        """The image as it may be stored."""
        text = image.data.translate(_STANDARD)
        text += "=" * (-len(text) % 4)
        try:
            data = base64.b64decode(text, validate=True)
        except ValueError:
            raise _invalid(place, "is not base64") from None
        self._inline_bytes += len(data)
        if self._inline_bytes > MAX_INLINE_BYTES:
            raise TooLargeError(
                f"An event's inline images can have {MAX_INLINE_BYTES} bytes in all, decoded.",
                code="image_too_large",
            )
        if not _SIGNATURES[image.mime_type].match(data):
            raise _invalid(place, f"does not have the signature of {image.mime_type}")
        self._add(ImageReceipt(place, image.mime_type, hash_bytes(data), len(data)))
        return InlineImage(image.mime_type, text)

    def add_reference(self, place: str, image: ImageReference) -> ImageReference:
        """The reference as it may be stored."""
        try:
            url = urlsplit(image.file_uri)
        except ValueError:
            raise _invalid(place, "has no valid URL") from None
        if url.scheme != "https" or not url.hostname or not image.file_uri.isprintable():
            raise _invalid(place, "needs an HTTPS URL")
        host = url.netloc.rpartition("@")[2]
        uri = urlunsplit(("https", host, url.path, "", ""))
        digest = "sha256:" + image.sha256.strip().removeprefix("sha256:").lower()
        redacted = bool(url.query or url.fragment) or host != url.netloc
        self._add(ImageReceipt(place, image.mime_type, digest, image.size_bytes, uri, redacted))
        return ImageReference(uri, image.mime_type, digest, image.size_bytes)

    def _add(self, receipt: ImageReceipt) -> None:
        if len(self.receipts) == MAX_IMAGES:
            raise InvalidError(
                f"An event can have {MAX_IMAGES} images in all.", code="too_many_images"
            )
        self.receipts.append(receipt)


def _invalid(place: str, fault: str) -> InvalidError:
    return InvalidError(f"The image at `{place}` {fault}.", code="invalid_image")
