"""What is stored today must mean the same to every later release. Only add to these."""

import msgspec

from learning.evidence.arrivals import prepare
from learning.evidence.exchange import Cut, Exchange, Terms, decode_exchange, encode_exchange
from learning.evidence.keys import EndpointKeys
from learning.evidence.members import Facts, decode_facts
from learning.evidence.stores import Batch, Store
from ledger.accounts.vault import Cipher
from tests.learning.archive import chat, picture
from wire.span import Span

stored = msgspec.msgpack.encode


def test_an_exchange_in_the_first_format_is_read():
    span = {"partIndex": 1, "startByte": 2, "endByte": 3}
    row = [b"request", span, "chat", 200, "sse", b"reply", b"details", [[True, 4, b"digest"]]]
    assert decode_exchange(stored(row)) == Exchange(
        request=b"request",
        span=Span(part_index=1, start_byte=2, end_byte=3),
        session_id="chat",
        http_status=200,
        framing="sse",
        reply=b"reply",
        details=b"details",
        cuts=(Cut(in_reply=True, start=4, digest=b"digest"),),
    )


def test_a_requests_facts_in_the_first_format_are_read():
    row = [["policy", 1, "consent"], "native", "id", "failed", "model", "hash", 2]
    row += [b"tag", 3, 4, "file_data", 5, 6, [b"digest"], "evicted"]
    assert decode_facts(stored(row)) == Facts(
        terms=Terms(policy_id="policy", policy_version=1, consent_id="consent"),
        source="native",
        logical_id="id",
        status="failed",
        model="model",
        skill_hash="hash",
        completed_at_ms=2,
        tag=b"tag",
        group=3,
        conversation=4,
        not_replayable="file_data",
        start=5,
        size=6,
        attachments=(b"digest",),
        erased="evicted",
    )


def test_a_store_in_the_first_format_is_read():
    row = [1, "endpoint", "owner", 2, 3, 4, {"policy": [5, 6, ["member"]]}, {"policy": 7}]
    row += [{"unused": 8}, 9, {"a": 10}, {"b": 11}, {"c": 12}, True, False, 13, 14]
    row += [{"policy": 15}]
    assert msgspec.msgpack.decode(stored(row), type=Store) == Store(
        id=1,
        endpoint_id="endpoint",
        organization_id="owner",
        members=2,
        written_bytes=3,
        kept_bytes=4,
        batches={"policy": Batch(policy_version=5, first_position=6, member_ids=["member"])},
        windows={"policy": 7},
        lanes={"unused": 8},
        repeated_groups=9,
        not_replayable={"a": 10},
        not_stored={"b": 11},
        erased={"c": 12},
        has_withdrawals=True,
        has_feedback=False,
        withdrawn_at_ms=13,
        withdrawn_before_position=14,
        expired_windows={"policy": 15},
    )


def test_keyed_hashes_never_change():
    """If they did, held-out content could be learned from, and a withdrawn session be kept."""
    keys = EndpointKeys(Cipher(bytes(32)), "endpoint")

    def group_of(request):
        facts = Facts(Terms("", 1, ""), "gateway", None, "completed", "", None, 0)
        plain = encode_exchange(Exchange(request, None, None, 200, "unary", b""))
        return prepare(keys, "member", 0, facts, plain).facts.group

    assert group_of(chat("Hi", "Hello", "Où ?")) == 0x1AA2917794F8C035
    assert group_of(picture("A" * 5_000)) == 0x5CB925449BB6982D
    assert keys.session_key("chat-42") == 0x3EE5D6715CC7A4E6
