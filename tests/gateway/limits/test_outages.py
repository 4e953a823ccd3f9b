import asyncio
import logging
import subprocess
import sys

import pytest

from gateway.limits.shared import SharedLimits
from ledger.accounts.tokens import KeyLimits
from ledger.errors import SetupError
from loadtests.stores import Redis

THREE = KeyLimits(requests_per_minute=3)


@pytest.fixture
def own_redis():
    with Redis() as server:
        yield server


async def test_limits_fall_back_log_once_and_are_shared_again(fleet, own_redis, admitted, caplog):
    caplog.set_level(logging.INFO, "gateway.limits")
    one, other = fleet.start(own_redis.url), fleet.start(own_redis.url)
    await fleet.tend(one)
    own_redis.stop()
    assert len(await admitted([one] * 10, THREE)) == 3
    one.cooldowns.rest("a", 600)
    for _ in range(3):
        fleet.advance(2)
        await fleet.tend(one)

    own_redis.start()
    fleet.advance(2)
    await fleet.tend(one, other)
    assert len(await admitted([one, other] * 10, THREE)) == 3
    assert other.cooldowns.remaining_seconds("a") > 500
    assert [record.levelname for record in caplog.records] == ["WARNING", "INFO"]


async def test_slots_taken_while_redis_was_away_count_once_it_is_back(fleet, own_redis, admitted):
    own_redis.stop()
    one, other = fleet.start(own_redis.url), fleet.start(own_redis.url)
    limits = KeyLimits(concurrency=1)
    [running] = await admitted([one] * 2, limits)
    own_redis.start()
    for _ in range(2):
        fleet.advance(3)
        await fleet.tend(one)
    assert not await admitted([other], limits)
    running.finish(0)
    assert await admitted([other], limits)


async def test_a_server_that_hangs_holds_up_the_first_call_only(fleet, admitted, monkeypatch):
    monkeypatch.setattr("gateway.limits.link.TIMEOUT_SECONDS", 0.5)
    connections = []
    async with await asyncio.start_server(
        lambda _, writer: connections.append(writer), "127.0.0.1"
    ) as server:
        process = fleet.start(f"redis://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with asyncio.timeout(5):
            assert await admitted([process], THREE)
        assert len(await admitted([process] * 10, THREE)) == 2
        await process.tend()
        assert len(connections) == 1
        connections[0].close()


async def test_a_full_server_is_not_taken_for_recovered(fleet, admitted, caplog):
    caplog.set_level(logging.INFO, "gateway.limits")
    process = fleet.start()
    fleet.redis.config_set("maxmemory", 1)
    try:
        assert len(await admitted([process] * 10, THREE)) == 3
        fleet.advance(2)
        await fleet.tend(process)
    finally:
        fleet.redis.config_set("maxmemory", 0)
    assert [record.levelname for record in caplog.records] == ["WARNING"]


async def test_a_refused_password_is_not_logged(fleet, admitted, caplog):
    process = fleet.start(fleet.url.replace("//", "//nobody:hunter2@"))
    assert await admitted([process], THREE)
    assert "AuthenticationError" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    "url",
    [
        "hunter2",
        "http://:hunter2@127.0.0.1",
        "redis://:hunter2@",
        "redis://:hunter2@127.0.0.1:port",
        "redis://:hunter2/x@127.0.0.1",
        "redis://:hunter2@[::1",
        "redis://:hunter2@127.0.0.1/first",
        "redis://127.0.0.1?hunter2=1",
        "unix://",
    ],
)
def test_a_malformed_url_is_refused_without_being_shown(url):
    with pytest.raises(SetupError, match="DHARMA_REDIS_URL") as raised:
        SharedLimits(url, "p")
    assert "hunter2" not in str(raised.value)
    assert raised.value.__context__ is None


def test_an_embedded_gateway_does_not_load_the_redis_client():
    program = (
        "import sys; from gateway.limits.shared import SharedLimits;"
        "SharedLimits(None, 'p'); sys.exit('redis' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
