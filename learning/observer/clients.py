"""httpx clients that pin, compose and capture each generation that they send.

They are clients, not transports, so that proxies, certificates and limits work as in any other.
"""

from collections.abc import AsyncIterator, Iterator
from contextvars import ContextVar
from typing import Any

import httpx

from learning.observer.attempt import Attempt, Failure, ids_of, model_of
from learning.observer.observer import Observer
from learning.observer.pinning import Assignment

# As in the client that google-genai would have made itself.
_SDK_DEFAULTS: dict[str, Any] = {"follow_redirects": True, "timeout": None}


class _EarlierCalls:
    """What a client knows from its earlier calls."""

    def __init__(self, observer: Observer) -> None:
        self.observer = observer
        self._models_without_instructions: set[str | None] = set()
        self._failure: ContextVar[Failure | None] = ContextVar("failure", default=None)

    def begin_attempt(self, assignment: Assignment, request: httpx.Request) -> Attempt:
        with_skill = model_of(request) not in self._models_without_instructions
        return Attempt(self.observer, assignment, request, with_skill)

    def must_resend(self, attempt: Attempt) -> bool:
        refused = attempt.instruction_refused()
        if refused:
            self._models_without_instructions.add(model_of(attempt.outbound))
        return refused

    def note_outcome(self, attempt: Attempt) -> None:
        self._failure.set(attempt.failure())

    def retried(self, request: httpx.Request) -> Assignment | None:
        """The assignment of this thread's or task's last attempt, if `request` repeats it."""
        failure = self._failure.get()
        return failure.assignment if failure and failure.is_retried_by(request) else None


class ObservedClient(httpx.Client):
    """Give this to google-genai as `httpx_client`. It takes the options of any httpx client."""

    def __init__(self, observer: Observer, **options: Any) -> None:
        super().__init__(**_SDK_DEFAULTS | options)
        self._calls = _EarlierCalls(observer)

    def send(
        self, request: httpx.Request, *, stream: bool = False, **options: Any
    ) -> httpx.Response:
        if model_of(request) is None:
            return super().send(request, stream=stream, **options)
        calls, observer = self._calls, self._calls.observer
        assignment = calls.retried(request)
        if not (assignment and observer.retract(assignment.request_id).result()):
            assignment = observer.pin_skill(*ids_of(request))
        while True:
            attempt = calls.begin_attempt(assignment, request)
            tap = _Tap(attempt)
            try:
                response = tap.attach(super().send(attempt.outbound, stream=True, **options))
                if stream and response.status_code == 200:
                    return tap.hand_over(response)
                response.read()
            except BaseException as error:
                tap.stop(error)
                raise
            finally:
                calls.note_outcome(attempt)
            if not calls.must_resend(attempt):
                tap.stop(None)
                return response


class AsyncObservedClient(httpx.AsyncClient):
    """Give this to google-genai as `httpx_async_client`."""

    def __init__(self, observer: Observer, **options: Any) -> None:
        super().__init__(**_SDK_DEFAULTS | options)
        self._calls = _EarlierCalls(observer)

    async def send(
        self, request: httpx.Request, *, stream: bool = False, **options: Any
    ) -> httpx.Response:
        if model_of(request) is None:
            return await super().send(request, stream=stream, **options)
        calls, observer = self._calls, self._calls.observer
        assignment = calls.retried(request)
        if not (assignment and await observer.retract(assignment.request_id).aresult()):
            assignment = await observer.apin_skill(*ids_of(request))
        while True:
            attempt = calls.begin_attempt(assignment, request)
            tap = _Tap(attempt)
            try:
                response = tap.attach(await super().send(attempt.outbound, stream=True, **options))
                if stream and response.status_code == 200:
                    return tap.hand_over(response)
                await response.aread()
            except BaseException as error:
                await tap.astop(error)
                raise
            finally:
                calls.note_outcome(attempt)
            if not calls.must_resend(attempt):
                await tap.astop(None)
                return response


class _Tap(httpx.SyncByteStream, httpx.AsyncByteStream):
    """Passes a reply on as it arrives, and ends the attempt when the reply ends."""

    def __init__(self, attempt: Attempt) -> None:
        self._attempt = attempt
        self._source: Any = httpx.ByteStream(b"")
        self._handed_over = False
        # The reply is over, whole or broken. If it is closed before that, the caller hung up.
        self._over = False

    def attach(self, response: httpx.Response) -> httpx.Response:
        self._attempt.answered(response)
        self._source, response.stream = response.stream, self
        return response

    def hand_over(self, response: httpx.Response) -> httpx.Response:
        """From here the application reads the reply, and closing it is what ends the attempt."""
        self._handed_over = True
        return response

    def stop(self, error: BaseException | None) -> None:
        self._handed_over, self._over = True, error is None or isinstance(error, Exception)
        self.close()

    async def astop(self, error: BaseException | None) -> None:
        self._handed_over, self._over = True, error is None or isinstance(error, Exception)
        await self.aclose()

    def __iter__(self) -> Iterator[bytes]:
        try:
            for chunk in self._source:
                self._attempt.feed(chunk)
                yield chunk
        except BaseException as error:
            self.stop(error)
            raise
        self._over = True

    async def __aiter__(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._source:
                self._attempt.feed(chunk)
                yield chunk
        except BaseException as error:
            await self.astop(error)
            raise
        self._over = True

    def close(self) -> None:
        task = self._attempt.end(cancelled=not self._over) if self._handed_over else None
        self._source.close()
        if task:
            task.result()

    async def aclose(self) -> None:
        task = self._attempt.end(cancelled=not self._over) if self._handed_over else None
        await self._source.aclose()
        if task:
            await task.aresult()
