import asyncio

from hypothesis import given
from hypothesis import strategies as st

from gateway.proxy.allowance import Allowance, room_to_go_on

MEGABYTE = 2**20
LIMIT = 64 * MEGABYTE
bodies = st.tuples(st.sampled_from("abc"), st.integers(1, 100), st.booleans())


@given(st.lists(bodies, min_size=1, max_size=80))
def test_every_body_gets_its_turn_and_the_total_stays_bounded(plan):
    allowance = Allowance(LIMIT)

    async def hold(owner, megabytes, declared):
        share, whole = allowance.share(owner), megabytes * MEGABYTE
        for size in [whole] if declared else range(MEGABYTE, whole + 1, MEGABYTE):
            if size > share.size:
                assert await share.grow(size if declared else room_to_go_on(size), 2)
                await asyncio.sleep(0)
            # One body that is larger than the limit, and one that is overdrawn.
            assert allowance.used_bytes <= 2 * room_to_go_on(100 * MEGABYTE)
        share.set(whole)
        await asyncio.sleep(0)
        share.set(0)

    async def all_at_once():
        await asyncio.gather(*(hold(*body) for body in plan))

    with asyncio.Runner(loop_factory=asyncio.new_event_loop) as runner:
        runner.run(all_at_once())
    assert allowance.used_bytes == 0


async def test_one_organization_leaves_half_for_the_others():
    allowance = Allowance(LIMIT)
    assert allowance.share("a").try_grow(LIMIT // 2)
    assert not await allowance.share("a").grow(MEGABYTE, 0.01)
    assert allowance.share("b").try_grow(LIMIT // 2)
