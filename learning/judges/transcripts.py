"""A case written out for a judge: the whole conversation, with its media as real parts."""

import msgspec

from learning.evidence.feedback import Feedback
from learning.judges.cases import Case, Output, is_model_turn, parts_of, spoken
from learning.judges.fences import Block, Media
from wire.document import Object, fields, listed, text_of
from wire.request import read_body
from wire.response_format import read_format
from wire.span import compose

# Parts that are shown as their JSON.
_TOOL_PARTS = (
    ("function_call", "tool_call"),
    ("executable_code", "tool_call"),
    ("tool_call", "tool_call"),
    ("function_response", "tool_result"),
    ("code_execution_result", "tool_result"),
    ("tool_response", "tool_result"),
)


class Transcript(msgspec.Struct, frozen=True):
    # What the application sets for many requests alike.
    setup: list[Block]
    exchange: list[Block]


def read_request(case: Case) -> Object | None:
    """The request as Google gets it with no learned skill, or None if it is not a request."""
    try:
        plain = read_body(compose(read_body(case.request), case.manual_text or None).data)
        return fields(msgspec.json.decode(plain.text))
    except ValueError:
        return None


def transcribe(case: Case, output: Output, *, rated: bool) -> Transcript | None:
    """`rated` shows the feedback's score, which is right only beside the answer that got it."""
    request = read_request(case)
    if request is None or not (turns := listed(request.get("contents"))):
        return None
    unseen = {
        "cached context": request.get("cached_content"),
        "attachments": case.lacks_attachments,
        "search results": output.grounded,
    }
    ending = {"STOP": {}, "MAX_TOKENS": {"ended": "at the length limit"}}
    exchange = [
        *(_unseen(what) for what, is_there in unseen.items() if is_there),
        *map(_turn, turns),
        Block(
            "answer", _pieces(output.parts), ending.get(output.finish_reason, {"ended": "early"})
        ),
        *_feedback(case.feedback or Feedback(), rated),
    ]
    return Transcript(_setup(request), exchange)


def _turn(turn: object) -> Block:
    return Block("model" if is_model_turn(turn) else "user", _pieces(parts_of(turn)))


def _setup(request: Object) -> list[Block]:
    blocks = []
    if instruction := parts_of(request.get("system_instruction")):
        blocks.append(Block("instruction", _pieces(instruction)))
    tools = {name: request[name] for name in ("tools", "tool_config") if request.get(name)}
    if tools:
        blocks.append(Block("tools", [_json(tools)]))
    if wanted := read_format(request):
        schema = [] if wanted.schema is None else [_json(wanted.schema)]
        blocks.append(Block("format", [wanted.mime_type, *schema]))
    return blocks


def _pieces(parts: list[Object]) -> list[Block | Media | str]:
    # One at a time, since two parts of a prompt do not run together as a stream's do.
    return [_piece(each) for part in parts for each in spoken([part])]


def _piece(part: Object) -> Block | Media | str:
    if text := text_of(part.get("text")):
        return text
    if media := fields(part.get("inline_data")):
        return Media(text_of(media.get("mime_type")), text_of(media.get("data")))
    if "file_data" in part:
        return _unseen("a file")
    for name, tag in _TOOL_PARTS:
        if value := fields(part.get(name)):
            # A function's result can carry media of its own.
            said = {key: each for key, each in value.items() if key not in ("parts", "id")}
            return Block(tag, [_json(said), *map(_piece, parts_of(value))])
    return _json(part)


def _feedback(feedback: Feedback, rated: bool) -> list[Block]:
    rating = f"{feedback.score:g}" if rated and feedback.score is not None else None
    given = {"rating": rating, "comment": feedback.comment, "reference": feedback.corrected_answer}
    return [Block(tag, [text]) for tag, text in given.items() if text]


def _unseen(what: str) -> Block:
    return Block("unseen", (), {"what": what})


def _json(value: object) -> str:
    return msgspec.json.encode(value).decode()
