from hypothesis import given, settings
from hypothesis import strategies as st

KEYWORDS = st.sampled_from(
    [
        "type",
        "properties",
        "required",
        "items",
        "prefixItems",
        "enum",
        "anyOf",
        "allOf",
        "$ref",
        "format",
        "minimum",
        "maximum",
        "exclusiveMinimum",
        "multipleOf",
        "minItems",
        "maxLength",
        "text",
        "inlineData",
        "mimeType",
        "functionCall",
    ]
)
WORDS = st.sampled_from(["object", "ARRAY", "integer", "number", "#", "#/items", "-3", ""])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(-1e300, 1e300) | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYWORDS, inner, max_size=4),
    max_leaves=10,
)
OBJECTS = st.dictionaries(KEYWORDS, VALUES, max_size=4)


def test_a_misshapen_part_or_schema_is_answered_or_refused_never_a_crash(http):
    @settings(derandomize=True, database=None, deadline=None, max_examples=150)
    @given(part=OBJECTS, schema=OBJECTS)
    def check(part, schema):
        for body in (
            {"contents": {"role": "model", "parts": part}},
            {"contents": {"parts": {"text": "a"}}, "generationConfig": {"responseSchema": schema}},
        ):
            path = "/v1beta/models/gemini-3.8-flash:generateContent?key=k"
            assert http.post(path, json=body).status_code in (200, 400)

    check()
