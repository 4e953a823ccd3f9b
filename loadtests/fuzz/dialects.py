"""Another dialect's call is refused or goes on whole, and its stream folds alike in any pieces."""

import contextlib

from gateway.proxy.interactions import InteractionsDialect
from gateway.proxy.openai import OpenAiDialect
from gateway.proxy.refusal import RefusalError
from loadtests.fuzz import samples
from loadtests.fuzz.draws import parsed
from loadtests.fuzz.framing import events
from wire.chat import ChatFolding
from wire.events import EventReader, fold_reply
from wire.interaction import InteractionFolding
from wire.live import LiveTurn, read_client_message, with_model
from wire.request import BodyError

# What the gateway may change in a request.
OURS = ("messages", "system_instruction", "systemInstruction", "stream_options")


def check(draws):
    match draws.below(5):
        case 0:
            _check_request(draws, OpenAiDialect(), "openai/chat/completions", samples.CHAT)
        case 1:
            _check_request(draws, InteractionsDialect(), "interactions", samples.INTERACTION)
        case 2:
            _check_stream(draws, ChatFolding, samples.CHAT_EVENTS)
        case 3:
            _check_stream(draws, InteractionFolding, samples.INTERACTION_EVENTS)
        case 4:
            _check_live(draws.json(draws.pick(samples.LIVE_MESSAGES)))


def _check_request(draws, dialect, path, sample):
    data = draws.json(sample)
    try:
        request = dialect.parse(dialect.route("POST", f"/v1beta/{path}"), b"", data)
    except (BodyError, RefusalError):
        return
    assert isinstance(parsed(request.body.data)["contents"], list)
    composition = dialect.prepare(request, "developer", samples.SKILL).composition
    given, sent = parsed(data), parsed(composition.data)
    assert _without_ours(sent) == _without_ours(given), data
    assert (repr(samples.SKILL)[1:-1] in repr(sent)) == bool(composition.span), data


def _without_ours(document):
    return {name: value for name, value in document.items() if name not in OURS}


def _check_stream(draws, folding_type, sample):
    objects = [draws.spelled(each) for each in draws.changed(sample)]
    sound = events(draws, [*objects, b"[DONE]"])
    stream = draws.damaged(sound)
    whole, cut = (
        _relayed(EventReader(folding_type(), bytes), pieces)
        for pieces in ([stream], draws.pieces(stream))
    )
    assert whole == cut, stream
    evidence = fold_reply(folding_type(with_content=True), stream, streamed=True)
    assert isinstance(parsed(evidence.encode()), dict)
    if stream == sound:
        assert evidence.reading() == whole[1], stream


def _check_live(data):
    turn = LiveTurn()
    turn.add(data).encode()
    turn.reading()
    with contextlib.suppress(BodyError):
        message = read_client_message(data)
        if message.model:
            assert parsed(with_model(message.body, "ours"))["setup"]["model"] == "ours", data


def _relayed(reader, pieces):
    passed = b"".join(map(reader.feed, pieces)) + reader.flush()
    return passed, reader.finish(), reader.closing_error(503, "Cut short.")
