import pytest

from gateway.limits.cooldowns import MAX_RESTS


async def test_a_rest_runs_down_and_is_never_shortened(embedded):
    cooldowns = embedded.start().cooldowns
    assert cooldowns.remaining_seconds("a") == 0
    cooldowns.rest("a", 30)
    embedded.advance(10)
    cooldowns.rest("a", 5)
    assert cooldowns.remaining_seconds("a") == 20
    cooldowns.rest("a", 25)
    assert cooldowns.remaining_seconds("a") == 25
    embedded.advance(26)
    assert cooldowns.remaining_seconds("a") == 0


async def test_rests_are_bounded_and_the_longest_are_kept(fleet):
    one, other = fleet.start(), fleet.start()
    one.cooldowns.rest("long", 86_400)
    for process in (one, other):
        for number in range(MAX_RESTS + 10):
            process.cooldowns.rest(f"{id(process)} {number}", 60)
    await fleet.tend(one, other, one)
    assert max(len(one.cooldowns), len(other.cooldowns)) <= MAX_RESTS
    assert fleet.redis.zcard("dharma:rests") == MAX_RESTS
    assert other.cooldowns.remaining_seconds("long") > 86_000


async def test_a_rest_reaches_processes_with_other_clocks_and_those_that_start_later(fleet):
    one, other = fleet.start(), fleet.start()
    await fleet.tend(other)
    key = 'binding/"módel"\n'
    one.cooldowns.rest(key, 30)
    later = fleet.start()
    await fleet.tend(one, other, later)
    assert other.cooldowns.remaining_seconds(key) == pytest.approx(30, abs=2)
    assert later.cooldowns.remaining_seconds(key) == pytest.approx(30, abs=2)


async def test_another_process_cannot_shorten_a_rest(fleet):
    one, other, third = fleet.start(), fleet.start(), fleet.start()
    one.cooldowns.rest("a", 60)
    other.cooldowns.rest("a", 5)
    await fleet.tend(one, other, third)
    assert all(each.cooldowns.remaining_seconds("a") > 55 for each in fleet.processes)
