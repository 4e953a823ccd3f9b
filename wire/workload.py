"""What a batch's requests ask for and refer to, without what they say.

Google gives no uploaded file back, so a batch's input is read while it passes, in any pieces.
"""

import re

import msgspec

from wire.document import model_id, parse_leniently, raw_field
from wire.references import MAX_REFERENCES, folded
from wire.request import BodyError, read_body
from wire.survey import READ_FIELDS, survey
from wire.usage import Demand

MAX_SHAPES = 4_096
# What is left of one line once its text and media are taken out.
MAX_OUTLINE_BYTES = 1024 * 1024
# Sizes are rounded up to this many leading bits, so that similar requests count together.
_SIZE_BITS = 4
_MAX_MODELS = 2

_WRAPPER_FIELDS = frozenset({"request", "key", "metadata"})
# A string, which the end of the text may cut short, even between a backslash and what it escapes.
_STRING = re.compile(rb'"((?:[^"\\]++|\\.)*+)("|\\?\Z)', re.DOTALL)
_LAST_CHARACTER = re.compile(rb"[\xc2-\xf4][\x80-\xbf]{0,2}\Z")
_COLON = re.compile(rb"\s*:\s*")
_LINE_START = re.compile(rb"(?:\xef(?:\xbb\xbf?)?)?\s*(?:\{|\Z)")


class Workload(msgspec.Struct):
    # How many requests have each demand, by its encoding.
    shapes: dict[bytes, int] = {}
    text_bytes: int = 0
    references: set[str] = set()
    # Those that requests name for themselves. Two are enough to show that one is not the batch's.
    models: set[str] = set()
    # Why it cannot be a batch, if it cannot.
    fault: str | None = None

    @property
    def size(self) -> int:
        return sum(self.shapes.values())

    def demands(self) -> list[tuple[Demand, int]]:
        return [(_decode_demand(shape), count) for shape, count in self.shapes.items()]

    def add(self, item: bytes, unseen_bytes: int = 0) -> None:
        """Take a request, bare or under `request`. Raises BodyError."""
        body = outer = read_body(item)
        if (inner := raw_field(outer, "request")) is not None:
            body = read_body(inner)
            if not _WRAPPER_FIELDS.issuperset(outer.fields or ()):
                self.references |= survey(outer, generates=True)[1]
        demand, references = survey(body, generates=True)
        self.references |= references
        if (model := raw_field(body, "model")) and len(self.models) < _MAX_MODELS:
            self.models.add(model_id(parse_leniently(model)))
        self.text_bytes += demand.text_bytes + unseen_bytes
        shape = _encode(_rounded_up(demand, unseen_bytes))
        self.shapes[shape] = self.shapes.get(shape, 0) + 1
        if len(self.references) > MAX_REFERENCES:
            raise BodyError(f"A batch may refer to {MAX_REFERENCES} files at most.")
        if len(self.shapes) > MAX_SHAPES:
            raise BodyError(f"A batch's requests may have {MAX_SHAPES} sizes and settings at most.")


class LineReader(msgspec.Struct):
    """Reads JSON Lines into a workload. After `outline` it holds no prompt, and can be stored."""

    workload: Workload = msgspec.field(default_factory=Workload)
    lines: int = 0
    unfinished: bytes = b""
    # What has been taken out of the unfinished line.
    unseen_bytes: int = 0

    def feed(self, piece: bytes) -> None:
        if self.workload.fault:
            return
        *whole, self.unfinished = (self.unfinished + piece).split(b"\n")
        try:
            for line in whole:
                if line.removeprefix(b"\xef\xbb\xbf").strip():
                    self.workload.add(line, self.unseen_bytes)
                self.lines, self.unseen_bytes = self.lines + 1, 0
            if not _LINE_START.match(self.unfinished):
                raise BodyError("It is not a JSON object.")
        except BodyError as error:
            self._fail(str(error))
        if len(self.unfinished) > 2 * MAX_OUTLINE_BYTES:
            self.outline()

    def outline(self) -> None:
        outline = _outline(self.unfinished)
        self.unseen_bytes += len(self.unfinished) - len(outline)
        self.unfinished = outline
        if len(outline) > MAX_OUTLINE_BYTES:
            self._fail(f"Apart from its text and media it has over {MAX_OUTLINE_BYTES} bytes.")

    def finish(self) -> Workload:
        self.feed(b"\n")
        return self.workload

    def _fail(self, reason: str) -> None:
        self.workload = Workload(fault=f"Line {self.lines + 1}: {reason}")
        self.unfinished = b""


_encode = msgspec.msgpack.Encoder().encode
_decode_demand = msgspec.msgpack.Decoder(Demand).decode


def _rounded_up(demand: Demand, unseen_bytes: int) -> Demand:
    return msgspec.structs.replace(
        demand,
        text_bytes=_round_up(demand.text_bytes + unseen_bytes),
        other_media_bytes=min(demand.other_media_bytes, 1),
        attachments=(),
        max_output_tokens=_round_up(demand.max_output_tokens or 0) or None,
        thinking_budget=_round_up(demand.thinking_budget or 0),
        candidate_count=_round_up(demand.candidate_count),
        priority=False,
    )


def _round_up(size: int) -> int:
    size = min(max(size, 0), 2**40)
    return size + -size % (1 << max(size.bit_length() - _SIZE_BITS, 0))


def _outline(start_of_line: bytes) -> bytes:
    """Each field's string is replaced by one letter, unless a survey reads it."""
    pieces, copied, name, name_end = [], 0, b"", 0
    for string in _STRING.finditer(start_of_line):
        is_value = name_end and _COLON.fullmatch(start_of_line, name_end, string.start())
        if is_value and string[1] and not _is_read(name):
            pieces += [start_of_line[copied : string.start(1)], b"x"]
            # The rest of a character that has been cut in two is still to come.
            cut = None if string[2] else _LAST_CHARACTER.search(string[1][-3:])
            copied = string.end(1) - (len(cut[0]) if cut else 0)
        name, name_end = string[0], string.end()
    return b"".join([*pieces, start_of_line[copied:]])


def _is_read(quoted_name: bytes) -> bool:
    name = folded(str(parse_leniently(quoted_name)))
    return name in READ_FIELDS or name == "model"
