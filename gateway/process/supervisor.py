"""The parent of `serve`: it starts the children, replaces any that die, and stops them in order."""

import asyncio
import atexit
import functools
import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path

from gateway.open_files import allow_many_connections
from gateway.process.background import drain_all, learn_beside, work
from gateway.process.child import run_until_stopped
from gateway.process.server import BACKLOG
from gateway.process.serving import Post, serve
from gateway.settings import Settings
from ledger.errors import LedgerError, SetupError

logger = logging.getLogger(__name__)

RESTART_PAUSE_SECONDS = 1
_TICK_SECONDS = 0.05
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


def listen(host: str, port: int) -> socket.socket:
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
        raise SetupError(f"Cannot listen on {host} port {port}: {cause}.") from None


class Child:
    """A function that runs in a process of its own. It must unblock the stop signals."""

    def __init__(self, name: str, target: Callable[[], None]) -> None:
        self._name = name
        self._target = target
        self._process: BaseProcess | None = None
        self._started_at = -float(RESTART_PAUSE_SECONDS)

    @property
    def alive(self) -> bool:
        return self._process is not None and self._process.is_alive()

    def keep_alive(self) -> None:
        if self.alive or time.monotonic() - self._started_at < RESTART_PAUSE_SECONDS:
            return
        if self._process is not None:
            details = {"child": self._name, "exitCode": self._process.exitcode}
            logger.error("A process died, and is being replaced.", extra=details)
            self._process.close()
        # A fork starts at once and shares the imported code; elsewhere it is not safe.
        if sys.platform == "linux":
            self._process = multiprocessing.get_context("fork").Process(target=self._target)
        else:
            self._process = multiprocessing.get_context("spawn").Process(target=self._target)
        # Blocked, a signal waits for the child's own handlers.
        signal.pthread_sigmask(signal.SIG_BLOCK, _STOP_SIGNALS)
        self._process.start()
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _STOP_SIGNALS)
        self._started_at = time.monotonic()

    def send(self, number: signal.Signals) -> None:
        if self._process is not None and self._process.pid and self.alive:
            os.kill(self._process.pid, number)


def supervise(
    settings: Settings,
    sockets: list[socket.socket],
    admin_port: int | None,
    workers: int,
    companions: Sequence[Child] = (),
) -> None:
    """Run until SIGTERM or SIGINT. `companions` are other processes that serving depends on."""
    allow_many_connections()
    stops: list[int] = []
    for number in _STOP_SIGNALS:
        signal.signal(number, lambda number, _: stops.append(number))
    with tempfile.TemporaryDirectory(prefix="dharma-metrics-") as board:
        servers = [
            Child("serving", functools.partial(_serve, settings, post, os.getpid()))
            for post in (Post(sockets, admin_port, n, Path(board)) for n in range(workers))
        ]
        work_and_count = functools.partial(work, Path(board))
        background, learner = (
            Child(name, functools.partial(_work, main, settings, sockets, os.getpid()))
            for name, main in (("background", work_and_count), ("learning", learn_beside))
        )
        while not stops:
            for child in (*companions, *servers, background, learner):
                child.keep_alive()
            time.sleep(_TICK_SECONDS)
        logger.info("Stopping: finishing the calls that are under way.")
        for sock in sockets:
            sock.close()
        for group in ([*servers, learner], [background, *companions]):
            # A second Ctrl-C does not wait. The calls that it cuts off are uncertain.
            _stop(group, impatient=lambda: stops.count(signal.SIGINT) > 1)
    try:
        asyncio.run(drain_all(settings))
    except LedgerError as error:
        logger.error(f"{error} The journal is kept, and will be drained at the next start.")
    # The alarm that bounded the drain would otherwise kill an interpreter that is slow to exit.
    atexit.register(signal.alarm, 0)


def _stop(children: Sequence[Child], impatient: Callable[[], bool]) -> None:
    for child in children:
        child.send(signal.SIGTERM)
    while any(child.alive for child in children):
        if impatient():
            for child in children:
                child.send(signal.SIGKILL)
        time.sleep(_TICK_SECONDS)


def _serve(settings: Settings, post: Post, supervisor_pid: int) -> None:
    run_until_stopped(functools.partial(serve, settings, post), supervisor_pid)


def _work(
    main: Callable[[Settings, asyncio.Event], Awaitable[None]],
    settings: Settings,
    inherited: list[socket.socket],
    supervisor_pid: int,
) -> None:
    for sock in inherited:
        sock.close()
    run_until_stopped(lambda _, stopping: main(settings, stopping), supervisor_pid)
