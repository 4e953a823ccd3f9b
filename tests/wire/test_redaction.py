from hypothesis import given
from hypothesis import strategies as st

from wire.redaction import StreamRedactor, redact

KEY = b"AIAIzaKeyA"
TOKEN = b"ya29.token"


def test_every_secret_is_replaced_wherever_it_is():
    data = b"api_key:%b, %b%b" % (KEY, TOKEN, KEY)
    assert redact(data, [KEY, TOKEN]) == b"api_key:[redacted], [redacted][redacted]"


def test_clean_data_is_not_copied_and_an_empty_secret_matches_nothing():
    data = b"nothing to hide"
    assert redact(data, [KEY, b""]) is data
    assert StreamRedactor([KEY, b""]).feed(data) is data


def test_a_secret_that_contains_another_goes_whole():
    assert redact(KEY + b"-2", [KEY, KEY + b"-2"]) == b"[redacted]"


def test_only_the_start_of_a_secret_is_held_back():
    redactor = StreamRedactor([KEY])
    assert redactor.feed(b"data: AIA\r\n\r\n") == b"data: AIA\r\n\r\n"
    assert redactor.feed(b"AIKey") == b"AIKey"
    assert redactor.feed(b"x AIAIAI") == b"x AI"
    assert redactor.flush() == b"AIAI"
    assert redactor.flush() == b""


@given(
    st.lists(st.sampled_from([KEY, TOKEN, KEY[:-1], KEY[1:], b"AI", b"ya", b"\n"])).map(b"".join),
    st.integers(1, 25),
)
def test_a_stream_is_redacted_as_if_it_came_whole(data, chunk_bytes):
    redactor = StreamRedactor([KEY, TOKEN])
    sent = [redactor.feed(data[i : i + chunk_bytes]) for i in range(0, len(data), chunk_bytes)]
    expected = data.replace(KEY, b"[redacted]").replace(TOKEN, b"[redacted]")
    assert b"".join(sent) + redactor.flush() == expected
