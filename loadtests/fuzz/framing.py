"""However a stream is cut, the client gets the same bytes and the ledger the same reading."""

from loadtests.fuzz.samples import ERROR, REPLIES
from wire.framing import ArrayReader, BatchedReader, SseReader
from wire.redaction import StreamRedactor, redact
from wire.reply import read_reply

SECRET = b"AIza-key-AIzb"


def check(draws):
    objects = [draws.spelled(each) for each in draws.changed(draws.pick((REPLIES, [ERROR])))]
    if draws.below(2):
        reader_type, sound = SseReader, events(draws, objects)
    else:
        reader_type, sound = ArrayReader, b"[%b]" % b",\r\n".join(objects)
    stream = draws.damaged(sound)
    whole = metered(reader_type(), [stream])
    assert metered(reader_type(), draws.pieces(stream)) == whole, stream
    assert metered(batched := BatchedReader(reader_type()), draws.pieces(stream)) == whole, stream
    assert batched.feed(stream) == stream

    cut = sound[: draws.below(len(sound) + 1)]
    reading, ending = metered(reader_type(), [cut])
    if not reading.complete and ending and all(each.startswith(b"{") for each in objects):
        assert metered(reader_type(), [cut, ending])[0].error, (cut, ending)
    read_reply(draws.json(REPLIES[1]))
    _check_redaction(draws)


def events(draws, objects):
    ending = draws.pick((b"\r\n", b"\n", b"\r")) * 2
    return b"".join(b"data: " + each + ending for each in objects)


def metered(reader, pieces):
    for piece in pieces:
        reader.feed(piece)
    return reader.finish(), reader.closing_error(503, "Cut short.")


def _check_redaction(draws):
    data = b"".join(draws.pick((SECRET, SECRET[:5], SECRET[5:], b"A", b"\n")) for _ in range(5))
    redactor = StreamRedactor([SECRET])
    passed = b"".join(map(redactor.feed, draws.pieces(data))) + redactor.flush()
    assert SECRET not in passed
    assert passed == redact(data, [SECRET]), data
