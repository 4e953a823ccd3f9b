"""Google's Python SDK, straight against the simulator."""

import datetime
import math
from typing import Literal

import pydantic
import pytest
from google import genai
from google.genai import errors, types

from gateway.simulator.control import Fault

MODEL = "gemini-3.8-flash"


class Stop(pydantic.BaseModel):
    city: str = pydantic.Field(min_length=12)
    nights: int = pydantic.Field(ge=3, le=9)
    mode: Literal["rail", "road"]


class Trip(pydantic.BaseModel):
    stops: list[Stop] = pydantic.Field(min_length=2)
    note: str | None


class Tree(pydantic.BaseModel):
    share: float = pydantic.Field(gt=0, lt=1)
    step: int = pydantic.Field(lt=-10, multiple_of=4)
    pair: tuple[bool, datetime.date]
    parent: "Tree | None"
    children: list["Tree"]


@pytest.fixture(params=["developer", "express"])
def models(request, google):
    vertex = request.param == "express"
    options = types.HttpOptions(
        base_url=google.base_url, api_version="v1beta1" if vertex else "v1beta"
    )
    with genai.Client(vertexai=vertex, api_key="test-key", http_options=options) as client:
        yield client.models


def test_a_stream_says_what_the_unary_call_says(models):
    chunks = models.generate_content_stream(model=MODEL, contents="Hi")
    whole = models.generate_content(model=MODEL, contents="Hi")
    assert "".join(chunk.text for chunk in chunks) == whole.text


def test_a_tool_loop_calls_the_function_and_ends_in_text(models):
    seen = []

    def forecast(city: str, days: int) -> str:
        """Forecast the weather."""
        seen.append((city, days))
        return "Rain"

    reply = models.generate_content(model=MODEL, contents="Weather?", config={"tools": [forecast]})
    assert seen == [("simulated", 1)]
    assert "simulated answer" in reply.text


@pytest.mark.parametrize(
    ("shape", "config"),
    [(Trip, {"response_schema": Trip}), (Tree, {"response_json_schema": Tree.model_json_schema()})],
)
def test_json_answers_fit_their_schema(models, shape, config):
    config = config | {"response_mime_type": "application/json"}
    reply = models.generate_content(model=MODEL, contents="Plan", config=config)
    assert isinstance(shape.model_validate_json(reply.text, strict=True), shape)


def test_a_schema_with_no_finite_instance_is_refused(models):
    schema = {"type": "object", "properties": {"next": {"$ref": "#"}}, "required": ["next"]}
    with pytest.raises(errors.ClientError, match="without end"):
        models.generate_content(model=MODEL, contents="Hi", config={"response_json_schema": schema})


def test_an_image_counts_as_image_tokens(models):
    contents = ["What?", types.Part.from_bytes(data=b"\x89PNG", mime_type="image/png")]
    usage = models.generate_content(model=MODEL, contents=contents).usage_metadata
    counts = {detail.modality: detail.token_count for detail in usage.prompt_tokens_details}
    assert counts == {"TEXT": 2, "IMAGE": 258}
    assert models.count_tokens(model=MODEL, contents=contents).total_tokens == 260


@pytest.mark.parametrize("model", ["gemini-embedding-001", "gemini-embedding-2"])
def test_embeddings_are_unit_vectors_that_follow_the_text(models, model):
    def embed(text):
        reply = models.embed_content(
            model=model, contents=text, config={"output_dimensionality": 8}
        )
        return reply.embeddings[0].values

    assert len(embed("a")) == 8
    assert math.hypot(*embed("a")) == pytest.approx(1)
    assert embed("a") == embed("a") != embed("b")


def test_pages_of_models_add_up_to_the_list(models, google):
    paged = [model.name for model in models.list(config={"page_size": 10})]
    assert len(google.calls()) == 3
    assert paged == [model.name for model in models.list()]
    assert models.get(model=MODEL).name in paged


@pytest.mark.parametrize("name", ["stream_error_bare", "stream_error_event"])
def test_an_error_in_a_stream_is_raised_after_the_first_chunk(models, google, name):
    google.script(Fault(name))
    stream = models.generate_content_stream(model=MODEL, contents="Hi")
    assert next(stream).text
    with pytest.raises(errors.ServerError, match="high demand"):
        next(stream)
