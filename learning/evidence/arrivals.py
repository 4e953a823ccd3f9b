"""A request on its way into the store. All that needs no lock is worked out here."""

from collections.abc import Sequence

import msgspec

from learning.evidence.attachments import MIN_ATTACHMENT_BYTES, Attachment, decoded_size, take_out
from learning.evidence.contents import read_contents
from learning.evidence.exchange import decode_exchange, encode_exchange
from learning.evidence.keys import EndpointKeys
from learning.evidence.lanes import conversation_key, earlier_groups
from learning.evidence.members import Facts
from ledger.accounts.vault import TAG_BYTES


class Arrival(msgspec.Struct, gc=False):
    id: str
    started_at_ms: int
    facts: Facts
    sealed: bytes
    session_key: int
    earlier_groups: Sequence[int]
    attachments: Sequence[Attachment]
    # The MIME type and decoded size of each of the request's inline parts.
    media: Sequence[tuple[str, int]]


def prepare(
    keys: EndpointKeys,
    member_id: str,
    started_at_ms: int,
    facts: Facts,
    plain: bytes,
    sealed: bytes | None = None,
) -> Arrival:
    """Completes `facts`. `plain` is an encoded exchange, and `sealed` the same if it is at hand."""
    exchange = decode_exchange(plain)
    attachments: Sequence[Attachment] = ()
    if len(plain) > MIN_ATTACHMENT_BYTES and b'"data"' in plain:
        exchange, attachments = take_out(keys, exchange)
    if attachments:
        plain, sealed = encode_exchange(exchange), None
        facts.attachments = tuple(attachment.digest for attachment in attachments)
    contents = read_contents(exchange.request)
    turn_keys = keys.turn_keys(contents.turns)
    session_key = keys.session_key(exchange.session_id) if exchange.session_id else 0
    sealed = sealed or keys.cipher.seal(plain, member_id)
    facts.tag = sealed[-TAG_BYTES:]
    facts.not_replayable = facts.not_replayable or contents.not_replayable
    facts.group = turn_keys[-1]
    facts.conversation = session_key or conversation_key(turn_keys, contents.roles)
    media = _sized(contents.media, attachments) if contents.media else ()
    if attachments and contents.not_replayable == "unreadable":
        # Their types are unknown, so only a consent to any type covers them.
        media = [("", each.decoded_bytes) for each in attachments]
    return Arrival(
        member_id,
        started_at_ms,
        facts,
        sealed,
        session_key,
        earlier_groups(turn_keys, contents.roles) if len(turn_keys) > 1 else (),
        attachments,
        media,
    )


def _sized(
    media: Sequence[tuple[str, str]], attachments: Sequence[Attachment]
) -> list[tuple[str, int]]:
    sizes = {each.stand_in.decode(): each.decoded_bytes for each in attachments}
    return [(mime_type, sizes.get(text) or decoded_size(text)) for mime_type, text in media]
