"""Metering a stream from a copy of its bytes, in either of Gemini's framings."""

import re
from typing import Protocol

from wire.errors import error_body
from wire.reply import Reading, Tally
from wire.truncation import voiding_end

_DATA = b"data: "
_EVENT_END = b"\r\n\r\n"
_OTHER_SSE_FIELDS = (b":", b"event:", b"id:", b"retry:")
_UP_TO_BRACE = re.compile(rb'(?:[^"{}]++|"(?:[^"\\]++|\\.)*+")*+', re.DOTALL)
_BATCH_BYTES = 16 * 1024
_LF, _CR, _QUOTE, _BACKSLASH, _OPEN_BRACE = b'\n\r"\\{'


class StreamReader(Protocol):
    """Holds little more than one event, and never raises."""

    def feed(self, chunk: bytes) -> bytes:
        """Take the next bytes, split anywhere, and return those that go to the client now."""

    def flush(self) -> bytes:
        """What was held back when the stream ended."""

    def finish(self) -> Reading:
        """What the stream has said so far. One that carried an error is not complete."""

    def closing_error(self, code: int, message: str) -> bytes:
        """The bytes to append so that the client sees an error, and not a quiet success."""


class BatchedReader:
    """Passes a native stream on unchanged, and meters it many events at a time.

    Events come milliseconds apart, and each alone would find the parser gone from the caches.
    """

    __slots__ = ("_reader", "_unread", "_unread_bytes")

    def __init__(self, reader: "SseReader | ArrayReader") -> None:
        self._reader = reader
        self._unread: list[bytes] = []
        self._unread_bytes = 0

    def feed(self, chunk: bytes) -> bytes:
        self._unread.append(chunk)
        self._unread_bytes += len(chunk)
        if self._unread_bytes >= _BATCH_BYTES:
            self._caught_up()
        return chunk

    def flush(self) -> bytes:
        return b""

    def finish(self) -> Reading:
        return self._caught_up().finish()

    def closing_error(self, code: int, message: str) -> bytes:
        return self._caught_up().closing_error(code, message)

    def _caught_up(self) -> "SseReader | ArrayReader":
        self._reader.feed(b"".join(self._unread))
        self._unread, self._unread_bytes = [], 0
        return self._reader


class SseReader:
    """Reads `alt=sse`, including the bare JSON error that Google can send after its events."""

    __slots__ = ("_after_cr", "_bare", "_data", "_line", "_tally")

    def __init__(self, tally: Tally | None = None) -> None:
        self._tally = tally or Tally()
        self._line = bytearray()  # The line that has not ended yet.
        self._data: list[bytes] = []  # The ended lines of the current event,
        self._bare: list[bytes] = []  # and those among them that are not SSE.
        self._after_cr = False

    def feed(self, chunk: bytes) -> None:
        if not chunk:
            return
        if self._after_cr and chunk[0] == _LF:
            chunk = chunk[1:]
        self._after_cr = chunk.endswith(b"\r")
        if _LF not in chunk and _CR not in chunk:
            self._line += chunk
            return
        lines = chunk.splitlines()
        rest = b"" if chunk[-1] in (_LF, _CR) else lines.pop()
        if self._line:
            lines[0] = b"".join((self._line, lines[0]))
            self._line.clear()
        for line in lines:
            if line:
                _sort_line(line, self._data, self._bare)
                continue
            if self._data:
                self._tally.add(b"\n".join(self._data))
                self._data.clear()
            if self._bare:
                self._tally.add(b"\n".join(self._bare))
                self._bare.clear()
        self._line += rest

    def finish(self) -> Reading:
        whole = True
        if self._line or self._data or self._bare:
            # An event that lacks only its blank line still counts.
            for payload in self._unfinished():
                if payload.strip() and not self._tally.add(payload):
                    whole = False
            whole = whole and not (self._line and _DATA.startswith(self._line))
        return self._tally.reading(whole and self._tally.ended)

    def closing_error(self, code: int, message: str) -> bytes:
        error = error_body(code, message)
        line_end = b"\n" if self._after_cr else b""
        if not self._data and not self._bare and _DATA.startswith(self._line):
            return line_end + _DATA[len(self._line) :] + error + _EVENT_END
        data, bare = self._unfinished()
        end = voiding_end(bare or data, error)
        if end and not bare and not self._line:
            end = _DATA + end
        return line_end + end + _EVENT_END + _DATA + error + _EVENT_END

    def _unfinished(self) -> tuple[bytes, bytes]:
        data, bare = self._data.copy(), self._bare.copy()
        if self._line:
            _sort_line(bytes(self._line), data, bare)
        return b"\n".join(data), b"\n".join(bare)


def _sort_line(line: bytes, data: list[bytes], bare: list[bytes]) -> None:
    if line.startswith(b"data:"):
        data.append(line[5:])
    elif not line.startswith(_OTHER_SSE_FIELDS):
        bare.append(line)


class ArrayReader:
    """Reads a stream sent as one JSON array, an element at a time."""

    __slots__ = ("_buffer", "_depth", "_in_array", "_in_string", "_mark", "_scanned", "_tally")

    def __init__(self, tally: Tally | None = None) -> None:
        self._tally = tally or Tally()
        self._buffer = bytearray()  # Starts at the current element's opening brace.
        self._scanned = 0
        self._depth = 0
        self._in_string = False
        self._in_array = False
        self._mark = b""  # The last byte outside any element, white space aside.

    def feed(self, chunk: bytes) -> None:
        buffer = self._buffer
        buffer += chunk
        while (self._depth or self._skip_to_element()) and self._scan_element():
            self._tally.add(buffer[: self._scanned])
            del buffer[: self._scanned]
            self._mark = b"}"

    def finish(self) -> Reading:
        closed = self._in_array and self._mark == b"]" and not self._depth
        return self._tally.reading(closed and self._tally.ended)

    def closing_error(self, code: int, message: str) -> bytes:
        """Empty if the client already has a whole JSON document: more would only break it."""
        error = error_body(code, message)
        end = voiding_end(bytes(self._buffer), error)
        if not self._in_array:
            return end if self._depth or self._mark else b"[" + error + b"\n]"
        if self._depth or self._mark == b"}":
            return end + b"\n,\r\n" + error + b"\n]"
        return b"" if self._mark == b"]" else error + b"\n]"

    def _skip_to_element(self) -> bool:
        buffer = self._buffer
        start = buffer.find(b"{")
        gap_bytes = len(buffer) if start < 0 else start
        if gap := bytes(buffer[:gap_bytes]).strip():
            self._in_array = self._in_array or (not self._mark and gap.startswith(b"["))
            self._mark = gap[-1:]
        del buffer[:gap_bytes]
        if start >= 0:
            self._depth = self._scanned = 1
        return start >= 0

    def _scan_element(self) -> bool:
        """Advance to the element's end, and say whether it has arrived."""
        buffer, size = self._buffer, len(self._buffer)
        position, depth = self._scanned, self._depth
        while depth and position < size:
            if self._in_string:
                position = self._skip_string(position)
                continue
            skipped = _UP_TO_BRACE.match(buffer, position)
            position = skipped.end() if skipped else position
            if position < size:
                byte = buffer[position]
                position += 1
                if byte == _QUOTE:
                    self._in_string = True
                else:
                    depth += 1 if byte == _OPEN_BRACE else -1
        self._scanned, self._depth = position, depth
        return not depth

    def _skip_string(self, position: int) -> int:
        # `find` crosses megabytes of base64 many times faster than a regular expression.
        buffer = self._buffer
        quote = buffer.find(b'"', position)
        if quote < 0:
            return len(buffer)
        escapes = quote
        while buffer[escapes - 1] == _BACKSLASH:
            escapes -= 1
        self._in_string = (quote - escapes) % 2 == 1
        return quote + 1
