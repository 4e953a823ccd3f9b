import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from learning.evidence.contents import read_contents
from tests.learning.archive import chat


def turns(contents, **fields):
    return read_contents(json.dumps({"contents": contents, **fields}).encode()).turns


@pytest.mark.parametrize(
    "spelling",
    [
        '{"contents":[{"parts":[{"text":"Zürich"}]}]}',
        '\ufeff{ "contents" :\r\n[ {"parts":[{"text":"Z\\u00fcrich"}], "role":"user"} ] }',
        '{"contents":{"role":"USER","parts":{"text":"Zürich"}}}',
        '{"contents":[{"role":null,"parts":[{"text":"Zürich","inline_data":null}]}]}',
        '{"contents":[{"parts":[{"text":"Zürich","thoughtSignature":"AA=="}]}]}',
        '{"system_instruction":{"parts":[{"text":"x"}]},"contents":[{"parts":[{"text":"Zürich"}]}]}',
    ],
)
def test_equal_contents_have_one_form_however_they_are_written(spelling):
    assert read_contents(spelling.encode()).turns == read_contents(chat("Zürich")).turns


def test_text_roles_and_arguments_tell_contents_apart():
    def calling(arguments):
        return turns([{"parts": [{"functionCall": {"name": "f", "args": arguments}}]}])

    assert turns([{"parts": [{"text": "a"}]}]) != turns([{"parts": [{"text": "A"}]}])
    assert turns([{"parts": [], "role": "model"}]) != turns([{"parts": []}])
    assert calling({"user_id": 1, "id": 2}) == calling({"id": 2, "user_id": 1})
    assert calling({"user_id": 1}) != calling({"userId": 1})
    assert calling({"id": 1}) != calling({"id": 2})


@pytest.mark.parametrize(
    ("request_body", "reason"),
    [
        (chat("a"), None),
        (chat("a\ud83d"), None),
        (chat("a", tools=[{"functionDeclarations": [{"name": "fileData"}]}]), None),
        (chat("a", tools=[{"code_execution": {}}]), None),
        (chat("a", tools=[{"googleSearch": {}}]), "live_tools"),
        (chat("a", cached_content="cachedContents/1"), "cached_content"),
        (b'{"contents":[{"parts":[{"file_data":{"file_uri":"files/1"}}]}]}', "file_data"),
        (b'{"contents":[]}', "unreadable"),
        (b"\xff", "unreadable"),
        (b"[" * 100_000, "unreadable"),
        (chat("{" * 199_995), None),
        (chat("{" * 199_996), "unreadable"),
    ],
    ids=range(12),
)
def test_a_request_that_relies_on_what_is_not_kept_cannot_be_replayed(request_body, reason):
    assert read_contents(request_body).not_replayable == reason


NAMES = st.sampled_from(["contents", "parts", "role", "text", "tools", "inlineData", "args"])
DOCUMENTS = st.recursive(
    st.none() | st.floats() | st.integers() | st.text(st.characters(), max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(NAMES, inner, max_size=3),
    max_leaves=8,
)


@given(st.dictionaries(NAMES, DOCUMENTS, max_size=3))
def test_any_document_has_a_turn_and_a_role_for_each(document):
    contents = read_contents(json.dumps(document).encode())
    assert len(contents.turns) == len(contents.roles) > 0
