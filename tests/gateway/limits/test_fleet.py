import asyncio

import pytest

from ledger.accounts.tokens import KeyLimits

LARGE = KeyLimits(requests_per_minute=10**7, tokens_per_minute=10**10, concurrency=10_000)
ONE_SLOT = KeyLimits(concurrency=1)


@pytest.mark.parametrize(
    "limits",
    [KeyLimits(requests_per_minute=5), KeyLimits(tokens_per_minute=50), KeyLimits(concurrency=5)],
)
async def test_a_small_limit_is_exact_across_processes(fleet, admitted, limits):
    one, other = fleet.start(), fleet.start()
    assert len(await admitted([one], limits)) == 1
    assert len(await admitted([other, one] * 20, limits)) == 4


async def test_a_leased_limit_is_neither_multiplied_nor_lost(fleet, admitted):
    processes = [fleet.start() for _ in range(4)]
    count = 0
    for _ in range(30):
        count += len(await admitted(processes * 10, KeyLimits(concurrency=1000)))
    assert count == 1000


async def test_leased_requests_count_against_every_process(fleet, admitted):
    one, other, limits = fleet.start(), fleet.start(), KeyLimits(requests_per_minute=200)
    first = await admitted([one], limits)
    rest = await admitted([other] * 300, limits) + await admitted([one] * 300, limits)
    # The bucket refills by about three a second while the test runs.
    assert 200 <= len(first + rest) <= 204


async def test_one_slot_passes_between_processes_without_a_refusal(fleet, admitted):
    for process in [fleet.start(), fleet.start()] * 20:
        admissions = await admitted([process], ONE_SLOT)
        assert len(admissions) == 1
        admissions[0].finish(0)


async def test_a_slot_freed_just_after_another_process_asked_is_not_refused(fleet):
    one, other = fleet.start(), fleet.start()
    running = await one.limiter.admit("key", ONE_SLOT, 0)
    before = fleet.scripts_run()
    waiting = asyncio.create_task(other.limiter.admit("key", ONE_SLOT, 0))
    while fleet.scripts_run() == before:
        await asyncio.sleep(0)
    running.finish(0)
    assert await waiting


async def test_debt_reaches_the_other_processes(fleet, admitted):
    one, other, limits = fleet.start(), fleet.start(), KeyLimits(tokens_per_minute=100_000)
    (await one.limiter.admit("key", limits, 10)).finish(500_000)
    await fleet.settle()
    assert not await admitted([other], limits)


async def test_calls_under_large_limits_seldom_reach_redis(fleet):
    limiter = fleet.start().limiter
    for number in range(10_000):
        (await limiter.admit("key", LARGE, 300)).finish(number % 700)
        await asyncio.sleep(0)
    assert fleet.scripts_run() < 100


async def test_racing_calls_of_many_keys_share_their_asks(fleet):
    limiter = fleet.start().limiter
    await asyncio.gather(*(limiter.admit(f"key{n % 500}", LARGE, 10) for n in range(2000)))
    assert fleet.scripts_run() < 10


@pytest.mark.parametrize("limits", [KeyLimits(requests_per_minute=1), ONE_SLOT])
async def test_a_flood_of_refused_calls_does_not_flood_redis(fleet, admitted, limits):
    one, other = fleet.start(), fleet.start()
    await admitted([one], limits)
    flood = []
    for _ in range(2000):
        flood.append(asyncio.create_task(admitted([other], limits)))
        await asyncio.sleep(0)
    assert not any(await asyncio.gather(*flood))
    assert fleet.scripts_run() < 100


async def test_the_slots_of_a_silent_process_expire(fleet, admitted):
    killed, other = fleet.start(), fleet.start()
    await admitted([killed], ONE_SLOT)
    fleet.advance(15)
    assert not await admitted([other], ONE_SLOT)
    fleet.advance(6)
    assert await admitted([other], ONE_SLOT)


async def test_a_long_call_keeps_its_slot(fleet, admitted):
    one, other = fleet.start(), fleet.start()
    await admitted([one], ONE_SLOT)
    for _ in range(10):
        fleet.advance(6)
        await fleet.tend(one)
    assert not await admitted([other], ONE_SLOT)


async def test_a_renewal_does_not_bring_back_old_limits(fleet, admitted):
    stale, other = fleet.start(), fleet.start()
    await admitted([stale], KeyLimits(concurrency=9))
    limits = KeyLimits(requests_per_minute=1, concurrency=9)
    await admitted([other], limits)
    fleet.advance(6)
    await fleet.tend(stale)
    assert not await admitted([other], limits)


@pytest.mark.parametrize("ending", ["falls idle", "closes"])
async def test_spare_slots_return_when_their_holder(fleet, admitted, ending):
    one, other, limits = fleet.start(), fleet.start(), KeyLimits(concurrency=200)
    (await one.limiter.admit("key", limits, 0)).finish(0)
    taken = len(await admitted([other] * 200, limits))
    assert taken < 200
    if ending == "closes":
        await one.close()
    else:
        for _ in range(2):
            fleet.advance(6)
            await fleet.tend(one)
    assert taken + len(await admitted([other] * 200, limits)) == 200


@pytest.mark.parametrize("turns", range(1, 12))
async def test_a_cancelled_call_leaves_no_slot_taken(fleet, admitted, turns):
    one, other = fleet.start(), fleet.start()
    await one.limiter.admit("to connect", ONE_SLOT, 0)
    call = asyncio.create_task(one.limiter.admit("key", ONE_SLOT, 0))
    for _ in range(turns):
        await asyncio.sleep(0)
        # A round trip of the test's own lets Redis answer between turns of the loop.
        fleet.redis.ping()
    if not call.cancel():
        call.result().finish(0)
    await asyncio.wait([call])
    await fleet.settle()
    assert await admitted([other], ONE_SLOT)


async def test_what_redis_stores_expires_but_not_before_its_debt_is_paid(fleet, admitted):
    await admitted([fleet.start()], KeyLimits(tokens_per_minute=100), tokens=1000)
    assert 590 <= fleet.redis.ttl("dharma:limits:key") <= 600
