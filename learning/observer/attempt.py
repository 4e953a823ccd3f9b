"""Following one generation through httpx. The sync and async clients share all that is here."""

import contextlib
import re
import time
from typing import Literal

import httpx
import msgspec

from learning.observer.errors import describe, logger
from learning.observer.generation import Generation
from learning.observer.observer import Evidence, Observer
from learning.observer.pinning import Assignment
from learning.observer.tasks import Task
from wire.errors import read_error, refuses_system_instruction
from wire.outcome import ProviderResult
from wire.redaction import redact
from wire.routes import MODEL_ID

REQUEST_ID_HEADER = "x-dharma-request-id"
SESSION_ID_HEADER = "x-dharma-session-id"
RETRY_WITHIN_SECONDS = 120

_GENERATION = re.compile(rf"/models/({MODEL_ID}):(generateContent|streamGenerateContent)$")
_DEVELOPER_V1 = re.compile(r"/v1(?=/models/[^/]+$)")
_RETRIED_STATUSES = frozenset({None, 408, 429, 500, 502, 503, 504})


def model_of(request: httpx.Request) -> str | None:
    """None unless this is a generation whose body is at hand."""
    found = _GENERATION.search(request.url.path)
    ready = request.method == "POST" and isinstance(request.stream, httpx.ByteStream)
    return found[1] if found and ready else None


def ids_of(request: httpx.Request) -> tuple[str | None, str | None]:
    return request.headers.get(REQUEST_ID_HEADER), request.headers.get(SESSION_ID_HEADER)


class Failure(msgspec.Struct, frozen=True):
    """An attempt that the SDK may repeat. A retry is the same logical request, on the same pin."""

    assignment: Assignment
    fingerprint: int
    at_seconds: float

    def is_retried_by(self, request: httpx.Request) -> bool:
        recent = time.monotonic() - self.at_seconds < RETRY_WITHIN_SECONDS
        return recent and self.fingerprint == _fingerprint(request)


class Attempt:
    """`outbound` is what to send in place of the application's request."""

    def __init__(
        self, observer: Observer, assignment: Assignment, request: httpx.Request, with_skill: bool
    ) -> None:
        self._observer, self._assignment, self._request = observer, assignment, request
        self._response: httpx.Response | None = None
        self._received = bytearray()
        self._ended = False
        self._generation: Generation | None = None
        body, url = request.read(), request.url
        try:
            model = model_of(request) or ""
            self._generation = Generation(assignment, model, body, with_skill=with_skill)
            body = self._generation.body
        except Exception as error:  # noqa: BLE001
            logger.warning("A request goes to Google unobserved: %s", describe(error))
        path = url.raw_path.decode()
        if self._added_the_instruction and _DEVELOPER_V1.search(url.path):
            # The Developer API's v1 refuses every system instruction, ours included.
            url = url.copy_with(raw_path=path.replace("/v1/models/", "/v1beta/models/", 1).encode())
        headers = request.headers.copy()
        for name in ("content-length", REQUEST_ID_HEADER, SESSION_ID_HEADER):
            headers.pop(name, None)
        self.outbound = httpx.Request(
            "POST", url, headers=headers, content=body, extensions=request.extensions
        )

    @property
    def _added_the_instruction(self) -> bool:
        return self._generation is not None and self._generation.gained_instruction

    def answered(self, response: httpx.Response) -> None:
        self._response = response

    def feed(self, chunk: bytes) -> None:
        self._received += chunk

    def instruction_refused(self) -> bool:
        """Whether Google refused an instruction that is there only because of the skill."""
        response = self._response
        if not (self._added_the_instruction and response and response.status_code == 400):
            return False
        error = read_error(self._body())
        return error is not None and refuses_system_instruction(error)

    def failure(self) -> Failure | None:
        if (self._response and self._response.status_code) not in _RETRIED_STATUSES:
            return None
        return Failure(self._assignment, _fingerprint(self._request), time.monotonic())

    def end(self, *, cancelled: bool) -> Task[bool] | None:
        """Only the first call counts."""
        generation, ended, self._ended = self._generation, self._ended, True
        if generation is None or ended:
            return None

        def build() -> Evidence:
            return generation.evidence(self._result(), cancelled=cancelled)

        return self._observer.keep(build)

    def _result(self) -> ProviderResult:
        if self._response is None:
            return ProviderResult(None, "")
        framing: Literal["unary", "sse", "array"] = "unary"
        request, status = self._request, self._response.status_code
        if status == 200 and request.url.path.endswith(":streamGenerateContent"):
            sse = "text/event-stream" in self._response.headers.get("content-type", "")
            framing = "sse" if sse else "array"
        body = self._body()
        if status != 200:
            # Some of Google's errors repeat the key.
            bearer = request.headers.get("authorization", "").rpartition(" ")[2]
            keys = bearer, request.headers.get("x-goog-api-key"), request.url.params.get("key")
            body = redact(body, [key.encode() for key in keys if key])
        return ProviderResult(status, body.decode(errors="replace"), framing)

    def _body(self) -> bytes:
        """What was fed is as it came off the wire, where it may have been compressed."""
        headers = self._response.headers if self._response else None
        with contextlib.suppress(httpx.DecodingError):
            return httpx.Response(200, headers=headers, content=bytes(self._received)).content
        return b""


def _fingerprint(request: httpx.Request) -> int:
    return hash((request.url, ids_of(request), request.read()))
