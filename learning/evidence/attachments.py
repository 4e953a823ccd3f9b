"""Inline media, taken out of an exchange and stored once for each endpoint.

An attachment is the inside of a long `data` string. It is kept decoded if encoding it again gives
the same text, and else as it was written. Either way, putting it back gives the exact bytes.
"""

from collections import Counter
from collections.abc import Mapping

import msgspec
import pybase64
from sqlalchemy import Connection, bindparam, delete, select, update

from learning.evidence.exchange import Cut, Exchange
from learning.evidence.keys import EndpointKeys
from learning.evidence.sheets import Extent, append_bytes, erase_bytes, read_bytes
from learning.evidence.stores import Store
from learning.evidence.tables import attachments
from ledger.database.rows import insert_many
from wire.media import long_data_strings

# Shorter ones are not worth a row.
MIN_ATTACHMENT_BYTES = 4096
_STAND_IN_BYTES = 64
_STANDARD, _URL_SAFE = b"+/", b"-_"
_TO_STANDARD = bytes.maketrans(_URL_SAFE, _STANDARD)

_THIS = attachments.c.digest == bindparam("wanted")
_READ = select(attachments.c.start, attachments.c.size).where(_THIS)
_USE = update(attachments).where(_THIS).values(uses=attachments.c.uses + bindparam("more"))


class Attachment(msgspec.Struct, frozen=True, gc=False):
    digest: bytes
    content: bytes
    # As in a `Cut`.
    alphabet: bytes | None
    # The same for the same media, in either alphabet of base64 and however it is escaped.
    stand_in: bytes
    decoded_bytes: int


def take_out(keys: EndpointKeys, exchange: Exchange) -> tuple[Exchange, list[Attachment]]:
    taken: list[Attachment] = []
    cuts: list[Cut] = []

    def cut(data: bytes, in_reply: bool) -> bytes:
        slim, copied = bytearray(), 0
        for start, end in long_data_strings(data, MIN_ATTACHMENT_BYTES):
            attachment = _attachment(keys, data, start, end)
            slim += data[copied:start]
            cuts.append(Cut(in_reply, len(slim), attachment.digest, attachment.alphabet))
            taken.append(attachment)
            slim += attachment.stand_in
            copied = end
        return bytes(slim) + data[copied:] if copied else data

    request, reply = cut(exchange.request, False), cut(exchange.reply, True)
    return msgspec.structs.replace(exchange, request=request, reply=reply, cuts=tuple(cuts)), taken


def put_back(tx: Connection, store: Store, keys: EndpointKeys, slim: Exchange) -> Exchange:
    """Raises InvalidTag or LookupError if one is damaged or missing: nothing else will do."""
    cuts = {cut.digest: cut for cut in slim.cuts}
    stored = {digest: _read(tx, store, keys, cut) for digest, cut in cuts.items()}

    def fill(data: bytes, in_reply: bool) -> bytes:
        pieces, copied = [], 0
        for cut in slim.cuts:
            if cut.in_reply == in_reply:
                content = stored[cut.digest]
                text = pybase64.b64encode(content, cut.alphabet) if cut.alphabet else content
                pieces += [data[copied : cut.start], text]
                copied = cut.start + _STAND_IN_BYTES
        return b"".join([*pieces, data[copied:]])

    request, reply = fill(slim.request, False), fill(slim.reply, True)
    return msgspec.structs.replace(slim, request=request, reply=reply, cuts=())


def hold_attachments(
    tx: Connection, store: Store, keys: EndpointKeys, used: list[Attachment]
) -> None:
    by_digest = {attachment.digest: attachment for attachment in used}
    rows, pieces, start = [], [], store.written_bytes
    for digest, uses in Counter(attachment.digest for attachment in used).items():
        if not tx.execute(_USE, {"wanted": digest, "more": uses}).rowcount:
            sealed = keys.cipher.seal(by_digest[digest].content, _context(by_digest[digest]))
            rows.append((digest, start, len(sealed), uses))
            pieces.append(sealed)
            start += len(sealed)
    insert_many(tx, attachments, rows)
    append_bytes(tx, store, pieces)


def release_attachments(tx: Connection, store: Store, uses: Mapping[bytes, int]) -> None:
    """Erase those that no request uses any more."""
    if not uses:
        return
    tx.execute(_USE, [{"wanted": digest, "more": -fewer} for digest, fewer in uses.items()])
    unused = delete(attachments).where(_THIS, attachments.c.uses <= 0)
    taking = unused.returning(attachments.c.start, attachments.c.size)
    rows = [row for digest in uses for row in tx.execute(taking, {"wanted": digest})]
    erase_bytes(tx, store, [Extent(*row) for row in rows])


def decoded_size(base64_text: str) -> int:
    return len(base64_text.rstrip("=")) * 3 // 4


def _attachment(keys: EndpointKeys, data: bytes, start: int, end: int) -> Attachment:
    text = memoryview(data)[start:end]
    is_standard = any(data.find(letter, start, end) >= 0 for letter in _STANDARD)
    alphabet = _STANDARD if is_standard else _URL_SAFE
    try:
        content = pybase64.b64decode(text, alphabet, validate=True)
    except ValueError:
        return _as_written(keys, bytes(text))
    rebuilt = pybase64.b64encode(content, alphabet)
    if len(rebuilt) != len(text) or not data.startswith(rebuilt, start):
        return _as_written(keys, bytes(text))
    identity = keys.digest(text if is_standard else pybase64.b64encode(content))
    # The identity itself is the digest of a copy that is stored as standard text.
    digest = keys.digest(identity)
    return Attachment(digest, content, alphabet, identity.hex().encode(), len(content))


def _as_written(keys: EndpointKeys, text: bytes) -> Attachment:
    plain = text.translate(_TO_STANDARD)
    if b"\\" in plain:
        plain = plain.replace(b"\\/", b"/").replace(b"\\u003d", b"=").replace(b"\\n", b"")
    size_bytes = (len(plain) - plain[-2:].count(b"=")) * 3 // 4
    return Attachment(keys.digest(text), text, None, keys.digest(plain).hex().encode(), size_bytes)


def _read(tx: Connection, store: Store, keys: EndpointKeys, cut: Cut) -> bytes:
    row = tx.execute(_READ, {"wanted": cut.digest}).first()
    if row is None:
        raise LookupError
    return keys.cipher.open(read_bytes(tx, store, Extent(*row)), _context(cut))


def _context(attachment: Attachment | Cut) -> str:
    """It names the form, so that a release which knows only text cannot take bytes for text."""
    form = "decoded-attachment" if attachment.alphabet else "attachment"
    return f"{form}:{attachment.digest.hex()}"
