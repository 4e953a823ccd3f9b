import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from wire.counting import compose_count
from wire.request import BodyError, read_body
from wire.span import MARKER, Span, compose
from wire.survey import survey

NAMES = ("systemInstruction", "system_instruction")
AWKWARD = ['"', "\\", "/", "\n", "}", "]", ",", "é", "😀", "\u2028", "\\u003c", "<dharma:skill>"]
words = st.lists(st.sampled_from([*AWKWARD, "a", "parts"]), min_size=1, max_size=4).map("".join)
marked_words = st.lists(words | st.just(MARKER), min_size=1, max_size=3).map("".join)
# Decoys: the same names and the marker, where they mean nothing.
other_values = st.recursive(
    marked_words | st.integers() | st.none(),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from([*NAMES, "text"]), inner)
    ),
    max_leaves=3,
)


def write(value, chance):
    """JSON as any writer might spell it."""

    def space():
        return chance.choice(["", "", " ", "\r\n\t"])

    def character(letter):
        units = letter.encode("utf-16-be").hex(" ", 2).split()
        escaped = "".join(f"\\u{chance.choice([unit, unit.upper()])}" for unit in units)
        plain = json.dumps(letter, ensure_ascii=False)[1:-1]
        return chance.choice([plain] * 6 + [plain.replace("/", "\\/"), escaped])

    if isinstance(value, dict):
        members = (f"{write(name, chance)}:{write(item, chance)}" for name, item in value.items())
        text = f"{{{','.join(members)}{space()}}}"
    elif isinstance(value, list):
        text = f"[{','.join(write(item, chance) for item in value)}{space()}]"
    elif isinstance(value, str):
        text = f'"{"".join(map(character, value))}"'
    else:
        text = json.dumps(value)
    return space() + text + space()


@st.composite
def requests(draw):
    """A request's bytes, the name of its instruction, and that instruction's texts."""
    name, texts = draw(st.sampled_from(NAMES)), draw(st.lists(marked_words, max_size=3))
    fields = {"contents": draw(other_values), "labels": draw(other_values)}
    if texts:
        parts = [{"text": text} for text in texts]
        lone = len(parts) == 1 and draw(st.booleans())
        members = [("role", "user"), ("parts", parts[0] if lone else parts)]
        fields[name] = dict(draw(st.permutations(members)))
    elif draw(st.booleans()):
        fields[name] = None
    else:
        name = NAMES[0]
    shuffled = dict(draw(st.permutations(list(fields.items()))))
    return write(shuffled, draw(st.randoms(use_true_random=True))).encode(), name, texts


def taken_apart(data, name):
    """The instruction's texts, and all of the request but the instruction."""
    document = json.loads(data)
    parts = (document.pop(name, None) or {"parts": []})["parts"]
    return [part["text"] for part in (parts if isinstance(parts, list) else [parts])], document


def first_marked(texts):
    return next((index for index, text in enumerate(texts) if MARKER in text), None)


def lost_bytes(before, after):
    """The stretch of `before` that lies between what the two share at each end."""
    start = 0
    while start < min(len(before), len(after)) and before[start] == after[start]:
        start += 1
    end = 0
    while start + end < min(len(before), len(after)) and before[~end] == after[~end]:
        end += 1
    return before[start : len(before) - end]


@settings(max_examples=300)
@given(requests(), marked_words)
def test_with_a_skill_or_without_one_nothing_changes_outside_the_span(request, skill):
    check_the_skill_is_in_its_span(*request, skill)
    check_the_marker_goes_with_whatever_it_leaves_empty(*request)


def check_the_skill_is_in_its_span(data, name, texts, skill):
    composed = compose(read_body(data), skill)

    index = first_marked(texts)
    if index is None:
        expected, index, start = [*texts, skill], len(texts), 0
    else:
        expected, start = texts.copy(), texts[index].encode().index(MARKER.encode())
        expected[index] = texts[index].replace(MARKER, skill, 1)
    assert taken_apart(composed.data, name) == (expected, taken_apart(data, name)[1])
    assert composed.span == Span(index, start, start + len(skill.encode()))
    assert composed.gained_instruction == (texts in ([], [MARKER]))

    lost, instruction = lost_bytes(data, composed.data), json.loads(data).get(name)
    if first_marked(texts) is not None:
        assert len(lost) <= 6 * len(MARKER)
    elif instruction and isinstance(instruction["parts"], dict):
        assert lost in composed.data, "a lone part is only put into a list"
    else:
        assert lost in (b"", b"null")


def check_the_marker_goes_with_whatever_it_leaves_empty(data, name, texts):
    composed = compose(read_body(data), None)
    assert composed.span is None
    if (index := first_marked(texts)) is None:
        assert composed.data == data
        return
    texts[index] = texts[index].replace(MARKER, "", 1)
    remaining = [text for text in texts if text]
    assert taken_apart(composed.data, name) == (remaining, taken_apart(data, name)[1])
    assert (name in json.loads(composed.data)) == bool(remaining)
    assert len(lost_bytes(data, composed.data)) == len(data) - len(composed.data)


@pytest.mark.parametrize(
    "data",
    [
        b"{}",
        b'{"systemInstruction": "a string"}',
        b'{"systemInstruction": {"parts": "a string"}}',
        b'{"systemInstruction": {"parts": [], "parts": []}}',
        b'{"systemInstruction": {"parts": []}, "system_instruction": {"parts": []}}',
        b'{"systemInstruction": {"parts": []}, "systemInstruction": {"parts": []}}',
        b'{"contents": [], "cachedContent": "cachedContents/a"}',
    ],
)
def test_a_request_with_no_sure_place_for_a_skill_is_left_alone(data):
    composed = compose(read_body(data), "Be brief.")
    assert (composed.data, composed.span) == (data, None)


def test_half_an_emoji_is_passed_on_as_the_client_wrote_it():
    data = b'{"systemInstruction":{"parts":{"text":"\\ud83d%b"}}}' % MARKER.encode()
    composed = compose(read_body(data), "Be brief.")
    assert composed.data == data.replace(MARKER.encode(), b"Be brief.")
    assert composed.span == Span(0, 3, 12)


NOISE = [b"", b'"', b"\\", b"\\ud83d", b"\\x", b"\n", b"\x0c", b"\xff", b"{", b"]", b",", b"1e999"]


@settings(max_examples=100)
@given(requests(), st.booleans(), st.randoms(use_true_random=True))
def test_a_damaged_body_is_refused_or_stays_json(request, wrapped, chance):
    whole = b'{"generateContentRequest":%b}' % request[0] if wrapped else request[0]
    for noise in NOISE:
        at = chance.randrange(len(whole))
        try:
            body = read_body(whole[:at] + noise + whole[at + chance.randrange(2) :])
        except BodyError:
            continue
        survey(body, generates=True)
        for skill in ("Be brief.", None):
            counts = [compose_count(body, "m", each, skill) for each in ("developer", "vertex")]
            for composed in (compose(body, skill), *counts):
                assert isinstance(json.loads(composed.data), dict)


@pytest.mark.parametrize("escape", [rb"\ud8zz", rb'\ud83d\ude"x', rb"\uDC0"])
def test_an_escape_that_only_begins_like_a_surrogate_is_not_mended(escape):
    with pytest.raises(BodyError):
        read_body(b'{"text": "%b, then more"}' % escape)
