"""A request on its way into the store. All that needs no lock is worked out here."""

from collections.abc import Sequence

import msgspec

from learning.evidence.attachments import MIN_ATTACHMENT_BYTES, Attachment, decoded_size, take_out
from learning.evidence.contents import Contents, read_contents
from learning.evidence.exchange import decode_exchange, encode_exchange
from learning.evidence.keys import EndpointKeys
from learning.evidence.lanes import conversation_key, earlier_groups
from learning.evidence.members import Facts
from learning.evidence.tombstones import Subject
from ledger.accounts.vault import TAG_BYTES


class History(msgspec.Struct, frozen=True, gc=False):
    """The requests that led to one. Usually only the latest's group is needed."""

    keys: EndpointKeys
    turns: Sequence[bytes]
    # How many of the turns each had.
    lengths: Sequence[int]
    latest_group: int

    def groups(self) -> list[int]:
        return self.keys.keys_after(self.turns, self.lengths)


class Arrival(msgspec.Struct, gc=False):
    id: str
    started_at_ms: int
    facts: Facts
    sealed: bytes
    session_key: int
    history: History | None
    attachments: Sequence[Attachment]
    # The MIME type and decoded size of each of the request's inline parts.
    media: Sequence[tuple[str, int]]

    @property
    def subject(self) -> Subject:
        return Subject(self.id, self.facts.logical_id, self.session_key)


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
    if len(plain) > MIN_ATTACHMENT_BYTES:
        exchange, attachments = take_out(keys, exchange)
    if attachments:
        plain, sealed = encode_exchange(exchange), None
        facts.attachments = tuple(attachment.digest for attachment in attachments)
    contents = read_contents(exchange.request)
    facts.group, conversation, history = _identify(keys, contents)
    session_key = keys.session_key(exchange.session_id) if exchange.session_id else 0
    sealed = sealed or keys.cipher.seal(plain, member_id)
    facts.tag = sealed[-TAG_BYTES:]
    facts.not_replayable = facts.not_replayable or contents.not_replayable
    facts.conversation = session_key or conversation
    media = _sized(contents.media, attachments) if contents.media else ()
    if attachments and contents.not_replayable == "unreadable":
        # Their types are unknown, so only a consent to any type covers them.
        media = [("", each.decoded_bytes) for each in attachments]
    return Arrival(
        member_id, started_at_ms, facts, sealed, session_key, history, attachments, media
    )


def _identify(keys: EndpointKeys, contents: Contents) -> tuple[int, int, History | None]:
    """Its content group, its conversation if it has no session, and what led to it."""
    turns, roles = contents.turns, contents.roles
    if len(turns) == 1:
        (group,) = keys.turn_keys(turns)
        return group, group, None
    # Given each turn's number in place of its key, these say which keys are worth working out.
    numbers = range(1, len(turns) + 1)
    opening, earlier = conversation_key(numbers, roles), earlier_groups(numbers, roles)
    wanted = sorted({opening, *earlier[-1:], len(turns)})
    found = dict(zip(wanted, keys.keys_after(turns, wanted), strict=True))
    history = History(keys, turns, earlier, found[earlier[-1]]) if earlier else None
    return found[len(turns)], found[opening], history


def _sized(
    media: Sequence[tuple[str, str]], attachments: Sequence[Attachment]
) -> list[tuple[str, int]]:
    sizes = {each.stand_in.decode(): each.decoded_bytes for each in attachments}
    return [(mime_type, sizes.get(text) or decoded_size(text)) for mime_type, text in media]
