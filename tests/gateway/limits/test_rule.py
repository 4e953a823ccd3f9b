"""One table holds the rule in Python and the rule in Lua to the same answers."""

import pytest

from gateway.limits.limiter import LimitReachedError
from ledger.accounts.tokens import KeyLimits

RPM, TPM, SLOTS = "requests_per_minute", "tokens_per_minute", "concurrency"

pytestmark = pytest.mark.parametrize("world", ["embedded", "fleet"], indirect=True)

# A dict sets the limits. `finish` ends the oldest running call with the tokens that it used.
# A refusal gives the estimate, the limit's name and the seconds to wait.
SCENARIOS = {
    "a minute of requests may come at once, then they refill evenly": [
        {RPM: 3},
        *[("admit", 0)] * 3,
        ("refuse", 0, RPM, 20),
        ("wait", 15),
        ("refuse", 0, RPM, 5),
        ("wait", 5),
        ("admit", 0),
        ("refuse", 0, RPM, 20),
    ],
    "a long silence saves up one minute only": [
        {RPM: 1},
        ("admit", 0),
        ("wait", 3600),
        ("admit", 0),
        ("refuse", 0, RPM, 60),
    ],
    "a small call fits where a large one does not": [
        {TPM: 600},
        ("admit", 500),
        ("refuse", 200, TPM, 10),
        ("admit", 100),
    ],
    "an estimate that was too high is refunded": [
        {TPM: 600},
        ("admit", 600),
        ("finish", 100),
        ("admit", 500),
        ("refuse", 100, TPM, 10),
    ],
    "a refund cannot overfill the bucket": [
        {TPM: 600},
        ("admit", 600),
        ("wait", 60),
        ("finish", 0),
        ("admit", 600),
        ("refuse", 100, TPM, 10),
    ],
    "debt carries forward from the end of the call": [
        {TPM: 600},
        ("admit", 100),
        ("wait", 300),
        ("finish", 1300),
        ("refuse", 100, TPM, 70),
        ("wait", 70),
        ("admit", 100),
    ],
    "a call above the whole limit waits for a full bucket": [
        {TPM: 600},
        ("admit", 100),
        ("refuse", 1800, TPM, 10),
        ("wait", 10),
        ("admit", 1800),
        ("refuse", 1800, TPM, 180),
    ],
    "finishing frees a slot": [
        {SLOTS: 2},
        *[("admit", 0)] * 2,
        ("refuse", 0, SLOTS, 1),
        ("finish", 0),
        ("admit", 0),
        ("refuse", 0, SLOTS, 1),
    ],
    "a refusal for tokens or slots consumes nothing": [
        {RPM: 2, TPM: 600, SLOTS: 1},
        ("admit", 300),
        ("refuse", 300, SLOTS, 1),
        ("finish", 300),
        ("refuse", 400, TPM, 10),
        ("admit", 300),
    ],
    "a refusal for requests consumes nothing": [
        {RPM: 1, TPM: 600, SLOTS: 2},
        ("admit", 300),
        ("refuse", 300, RPM, 60),
        {RPM: 2, TPM: 600, SLOTS: 2},
        ("admit", 300),
    ],
    "the longer wait is the one reported": [
        {RPM: 2, TPM: 600},
        *[("admit", 300)] * 2,
        ("refuse", 100, RPM, 30),
        ("refuse", 500, TPM, 50),
    ],
    "a lowered limit applies at once and leaves no debt": [
        {TPM: 1_000_000},
        ("admit", 5000),
        {TPM: 600},
        ("refuse", 100, TPM, 10),
    ],
    "a new concurrency limit counts the calls already running": [
        {RPM: 1000},
        *[("admit", 0)] * 2,
        {RPM: 1000, SLOTS: 2},
        ("refuse", 0, SLOTS, 1),
    ],
    "a removed limit stops refusing": [{RPM: 1}, ("admit", 0), {SLOTS: 5}, ("admit", 0)],
    "the largest limits count correctly": [
        {RPM: 10**12, TPM: 10**12, SLOTS: 10**12},
        ("admit", 10**12),
        ("refuse", 10**12, TPM, 60),
    ],
}


@pytest.mark.parametrize("steps", SCENARIOS.values(), ids=SCENARIOS)
async def test_the_rule(world, steps):
    limiter = world.start().limiter
    running = []
    for step in steps:
        match step:
            case dict():
                limits = KeyLimits(**step)
            case "admit", tokens:
                running.append(await limiter.admit("key", limits, tokens))
            case "finish", tokens:
                running.pop(0).finish(tokens)
                await world.settle()
            case "wait", seconds:
                world.advance(seconds)
            case "refuse", tokens, name, seconds:
                with pytest.raises(LimitReachedError) as raised:
                    await limiter.admit("key", limits, tokens)
                assert (raised.value.limit_name, raised.value.limit) == (
                    name,
                    getattr(limits, name),
                )
                # Redis's own clock runs on while the test does.
                assert seconds - 2 < raised.value.retry_after_seconds <= seconds + 1e-6
            case _:
                pytest.fail(f"Unknown step: {step}")


async def test_keys_are_counted_apart(world, admitted):
    process, limits = world.start(), KeyLimits(requests_per_minute=1)
    await process.limiter.admit("other", limits, 0)
    assert len(await admitted([process] * 2, limits)) == 1


async def test_only_idle_keys_are_forgotten(world):
    process, limits = world.start(), KeyLimits(requests_per_minute=10_000, concurrency=1000)
    (await process.limiter.admit("idle", limits, 0)).finish(0)
    await process.limiter.admit("running", limits, 0)
    for _ in range(3):
        world.advance(10)
        await world.tend(process)
    assert len(process.limiter) == 1


async def test_debt_outlives_the_sweep_of_idle_keys(world, admitted):
    process, limits = world.start(), KeyLimits(tokens_per_minute=100)
    (await process.limiter.admit("key", limits, 10)).finish(1000)
    await world.settle()
    for _ in range(3):
        world.advance(60)
        await world.tend(process)
    assert not await admitted([process], limits)
