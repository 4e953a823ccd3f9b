"""How admin work keeps out of the way of the model calls that share its process."""

import asyncio
import subprocess
import sys

import pytest

from gateway.api.lazy import Lazy
from gateway.thread_switching import SHORT_TURN_SECONDS
from tests.gateway.harness import until
from tests.learning.archive import embedded


@embedded
async def test_threads_take_short_turns_until_the_last_request_ends(api, admin):
    usual_seconds, during = sys.getswitchinterval(), []

    async def overlap():
        await admin.refused(404, "GET", "/endpoints/none")
        during.append(sys.getswitchinterval())

    async def is_usual():
        return sys.getswitchinterval() == pytest.approx(usual_seconds, abs=2e-6)

    api.on_change = overlap
    await admin.ok("POST", "/bindings", {"name": "own"})
    assert during == [pytest.approx(SHORT_TURN_SECONDS, abs=2e-6)]
    await until(is_usual)


async def test_what_is_lazy_is_made_once_however_many_ask_together():
    lazy = Lazy(object)
    first, *others = await asyncio.gather(*(lazy.get() for _ in range(5)))
    assert others == [first] * 4


def test_building_the_api_leaves_logging_alone_and_imports_nothing_slow():
    check = """
import logging, sys
from gateway.api.app import create_api
create_api(None, None)
assert not logging.root.handlers and not logging.getLogger("litestar").handlers
assert not sys.modules.keys() & {"jinja2", "mcp", "pydantic"}
"""
    assert subprocess.run([sys.executable, "-W", "error", "-c", check], check=False).returncode == 0
