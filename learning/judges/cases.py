"""A case: one request and one answer to it, as a judge is to see them."""

import hashlib
import itertools

import msgspec

from learning.evidence.exchange import Exchange, Framing
from learning.evidence.feedback import Feedback
from wire.document import Object, fields, listed, parse_leniently, text_of
from wire.framing import ArrayReader, SseReader
from wire.reply import Tally


class Case(msgspec.Struct, frozen=True):
    # The evidence that a call about this case carries. Empty for a case that is not stored.
    member_id: str
    # The client's own generateContent body, never with a skill.
    request: bytes
    # The body of Google's 200, or None if the call failed.
    reply: bytes | None
    framing: Framing = "unary"
    feedback: Feedback | None = None
    # The request had attachments, of which only hashes were kept.
    lacks_attachments: bool = False
    # The operator's manual skill, which a judge reads as part of the application's instruction.
    # It is never a learned skill: that would tell a grader which arm the answer came from.
    manual_text: str = ""

    def answered(self, http_status: int, body: bytes) -> "Case":
        """The same request with another answer, from a unary replay."""
        reply = body if http_status == 200 else None
        return msgspec.structs.replace(self, reply=reply, framing="unary")


class Output(msgspec.Struct, frozen=True):
    """What the model said, less all that differs between two sendings of the same answer."""

    parts: list[Object]
    finish_reason: str
    # It drew on a search or a page that the request does not hold.
    grounded: bool = False

    @property
    def text(self) -> str:
        return "".join(text_of(part.get("text")) for part in self.parts)

    @property
    def digest(self) -> str:
        return hashlib.sha256(msgspec.json.encode(self, order="sorted")).hexdigest()


def case_of(
    member_id: str, exchange: Exchange, feedback: Feedback | None = None, manual_text: str = ""
) -> Case:
    reply = exchange.reply if exchange.http_status == 200 else None
    lacks_attachments = b'"attachmentFingerprints":[{' in exchange.details
    return Case(
        member_id,
        exchange.request,
        reply,
        exchange.framing,
        feedback,
        lacks_attachments,
        manual_text,
    )


def output_of(case: Case) -> Output | None:
    """None if the call failed, broke off, was blocked or said nothing."""
    output = None if case.reply is None else read_output(case.reply, case.framing)
    return output if output and output.parts else None


def read_output(reply: bytes, framing: Framing = "unary") -> Output | None:
    """The first candidate of a whole reply. A blocked prompt's reason is its finish reason."""
    collector = _Collector()
    if framing == "unary":
        reading = collector.reading(collector.add(reply) and collector.ended)
    else:
        reader = SseReader(collector) if framing == "sse" else ArrayReader(collector)
        reader.feed(reply)
        reading = reader.finish()
    if not reading.complete:
        return None
    candidates = collector.candidates
    parts = [part for each in candidates for part in parts_of(each.get("content"))]
    grounded = any(
        each.get("grounding_metadata") or each.get("url_context_metadata") for each in candidates
    )
    return Output(spoken(parts), reading.block_reason or reading.finish_reason or "", grounded)


def parts_of(content: object) -> list[Object]:
    """Each with its fields in snake case."""
    return [fields(part) for part in listed(fields(content).get("parts"))]


def is_model_turn(turn: object) -> bool:
    return text_of(fields(turn).get("role")).lower() in ("model", "assistant")


def spoken(parts: list[Object]) -> list[Object]:
    """The parts with their text joined, and without thoughts, which may quote a skill."""
    said = (part for part in parts if not part.get("thought"))
    kept: list[Object] = []
    for is_text, run in itertools.groupby(said, key=lambda part: "text" in part):
        if not is_text:
            kept += filter(None, map(_without_ids, run))
        elif text := "".join(text_of(part["text"]) for part in run):
            kept.append({"text": text})
    return kept


def _without_ids(part: Object) -> Object:
    if call := fields(part.get("function_call")):
        return {"function_call": {"name": call.get("name"), "args": call.get("args")}}
    return {name: value for name, value in part.items() if not name.startswith("thought")}


class _Collector(Tally):
    """Keeps the first candidate of each event as well."""

    def __init__(self) -> None:
        super().__init__()
        self.candidates: list[Object] = []

    def add(self, data: bytes | bytearray) -> bool:
        found = map(fields, listed(fields(parse_leniently(bytes(data))).get("candidates")))
        self.candidates += [each for each in found if not each.get("index")]
        return super().add(data)
