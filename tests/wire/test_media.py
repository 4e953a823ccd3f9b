"""Setting media aside must change nothing that is learned from a body."""

import json

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wire.media import MIN_OUTLINED_BYTES
from wire.request import BodyError, read_body
from wire.survey import survey

LARGE = {"inlineData": {"mimeType": "image/png", "data": "QUJD" * MIN_OUTLINED_BYTES}}
pieces = st.sampled_from(["QUJD" * 300, "=", "/", '"', "\\", "é", "[", '"data":"', "#40"])
strings = st.lists(pieces, max_size=4).map("".join)
parts = st.one_of(
    st.builds(lambda data: {"inline_data": {"data": data, "mimeType": "audio/wav"}}, strings),
    st.builds(lambda data: {"functionResponse": {"response": {'x"data': data}}}, strings),
    st.builds(lambda name: {"fileData": {"fileUri": f"files/{name}"}}, strings),
    st.builds(lambda text: {"text": text}, strings),
)


@settings(max_examples=60)
@given(st.lists(parts, max_size=5), st.booleans())
def test_an_outlined_body_is_surveyed_as_the_whole_one_is(some, ensure_ascii):
    document = {"contents": [{"parts": [*some, LARGE, *some]}]}
    body = read_body(json.dumps(document, ensure_ascii=ensure_ascii).encode())
    whole = msgspec.structs.replace(body, outline=None)
    assert len(body.outline.text) < MIN_OUTLINED_BYTES
    assert survey(body, generates=True) == survey(whole, generates=True)


@pytest.mark.parametrize("before", [b"QUJD", b'"}}'], ids=["in the media", "after it"])
def test_a_byte_that_is_not_utf8_is_placed_in_the_clients_own_bytes(before):
    head, _, tail = json.dumps({"contents": LARGE}).encode().rpartition(before)
    with pytest.raises(BodyError, match=rf"not UTF-8 \(byte {len(head)}\)"):
        read_body(head + b"\xff" + before + tail)


def test_a_media_type_that_is_not_text_is_unknown_and_is_not_quoted():
    body = read_body(b'{"contents":{"inlineData":{"mimeType":["a prompt"],"data":"QUJD"}}}')
    assert survey(body, generates=True)[0].attachments == (("", 3),)
