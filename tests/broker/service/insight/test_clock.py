import asyncio

import pytest

from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import InvalidConfig, InvalidRequest, PolicyViolation
from support.clock import START_MS
from support.world import World

DAY = 86_400_000


async def test_jumps_add_up_and_survive_a_restart_that_needs_the_flag(world):
    await asyncio.gather(*(world.jump(DAY) for _ in range(5)))
    await world.crash(seed=0)
    assert world.service.clock.now(ANONYMOUS) == (START_MS + 5 * DAY, 5 * DAY, True)
    world.simulated_clock = False
    with pytest.raises(InvalidConfig, match="--simulated-clock"):
        await world.restart()


async def test_it_is_refused_on_the_real_clock():
    async with World(simulated_clock=False) as world:
        with pytest.raises(PolicyViolation, match=r"would delete data early.*--simulated-clock"):
            await world.service.clock.advance(ANONYMOUS, 1)
        assert world.service.clock.now(ANONYMOUS) == (START_MS, 0, False)


@pytest.mark.parametrize("duration_ms", [-1, 2**62])
async def test_it_goes_neither_back_nor_absurdly_far(world, duration_ms):
    with pytest.raises(InvalidRequest):
        await world.jump(duration_ms)
    assert world.now_ms == START_MS


async def test_a_write_with_acks_1_ages_with_the_jump_that_follows_it(world):
    await world.create("t", {"retention.ms": DAY})
    await world.produce("t", (None, b"v"), acks=1)
    await world.jump(2 * DAY)
    assert world.log("t").start_offset == 1
