"""A batch of the Developer API: the call that makes one, and what Google says of it later."""

from collections.abc import Iterator
from typing import TypeVar

import msgspec

from wire.document import decode_mending, field_value, raw_field, text_of
from wire.references import resource_name
from wire.reply import MAX_TOKEN_COUNT, Reading, read_reply
from wire.request import Body, BodyError, read_body
from wire.usage import Usage
from wire.workload import Workload

T = TypeVar("T")

_ENDED = ("_SUCCEEDED", "_FAILED", "_CANCELLED", "_EXPIRED")
_NULL = msgspec.Raw(b"null")


class _Shape(msgspec.Struct, frozen=True, rename="camel"):
    pass


class _Result(_Shape, frozen=True):
    response: msgspec.Raw = _NULL


class _Embedded(_Shape, frozen=True):
    token_count: int = 0


class _Inlined(_Shape, frozen=True):
    inlined_responses: tuple[_Result, ...] = ()


class _Output(_Shape, frozen=True):
    responses_file: str = ""
    inlined_responses: _Inlined = _Inlined()
    inlined_embed_content_responses: _Inlined = _Inlined()

    @property
    def results(self) -> tuple[_Result, ...]:
        embedded = self.inlined_embed_content_responses.inlined_responses
        return self.inlined_responses.inlined_responses or embedded


class _Counts(_Shape, frozen=True):
    successful_request_count: int = 0


class _Metadata(_Shape, frozen=True):
    state: str = ""
    output: _Output = _Output()
    batch_stats: _Counts = _Counts()


class Batch(_Shape, frozen=True):
    """Google gives its output in `metadata`, in `response` or in both."""

    name: str = ""
    done: bool = False
    metadata: _Metadata = _Metadata()
    response: _Output = _Output()

    @property
    def ended(self) -> bool:
        return self.done or self.metadata.state.endswith(_ENDED)

    @property
    def results_file(self) -> str | None:
        return self.metadata.output.responses_file or self.response.responses_file or None

    @property
    def answer_count(self) -> int:
        return self.metadata.batch_stats.successful_request_count

    def inline_answers(self) -> Iterator[Reading]:
        results = self.metadata.output.results or self.response.results
        return filter(None, map(_reading, results))


class _Page(_Shape, frozen=True):
    operations: tuple[Batch, ...] = ()


def read_batch(body: bytes) -> Batch | None:
    return _decode(body, Batch)


def read_batch_page(body: bytes) -> tuple[Batch, ...]:
    """The batches on one page of a list."""
    page = _decode(body, _Page)
    return page.operations if page else ()


def read_result_line(line: bytes) -> Reading | None:
    """None unless the request was answered."""
    result = _decode(line, _Result)
    return None if result is None else _reading(result)


def read_batch_input(body: Body) -> str | Workload:
    """The name of the input file, or the inline requests. Raises BodyError."""
    source = _child(_child(body, "batch"), "inputConfig", "input_config")
    file_name = field_value(source, "fileName", "file_name")
    if (file_name is None) == (raw_field(source, "requests") is None):
        raise BodyError("`batch.inputConfig` needs either `fileName` or `requests`.")
    if file_name is not None:
        if not (name := resource_name(text_of(file_name))):
            raise BodyError("`fileName` must name a file, such as files/abc.")
        return name if "/" in name else f"files/{name}"
    listed = raw_field(_child(source, "requests"), "requests") or b"[]"
    workload = Workload()
    # Google takes one item for a list.
    array = listed if listed.startswith(b"[") else b"[%b]" % listed
    for item in msgspec.json.decode(array, type=list[msgspec.Raw]):
        workload.add(bytes(item))
    return workload


def _child(body: Body, name: str, snake_case: str | None = None) -> Body:
    value = raw_field(body, name, snake_case)
    if value is None or not value.startswith(b"{"):
        raise BodyError(f"`{name}` must be an object.")
    return read_body(value)


def _reading(result: _Result) -> Reading | None:
    response = bytes(result.response)
    if not response.startswith(b"{"):
        return None
    reading = read_reply(response)
    if reading.error is not None:
        return None
    embedded = None if reading.usage else _decode(response, _Embedded)
    if embedded and 0 < embedded.token_count <= MAX_TOKEN_COUNT:
        return Reading(Usage(embedded.token_count), complete=True)
    return reading


def _decode(data: bytes, shape: type[T]) -> T | None:
    # Not strict, since a 64-bit count comes as a string.
    try:
        try:
            return msgspec.json.decode(data, type=shape, strict=False)
        except msgspec.DecodeError:
            mended = msgspec.json.encode(decode_mending(data))
            return msgspec.json.decode(mended, type=shape, strict=False)
    except (ValueError, RecursionError):
        return None
