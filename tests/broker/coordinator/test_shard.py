import pytest

from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.metadata.cache import OFFSETS_TOPIC
from cordwood.records import iter_headers
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import CordwoodError
from support.waiting import until
from support.world import World

SETTINGS = {"offsets.topic.num.partitions": 1, "offsets.topic.segment.bytes": 1024}


async def commit(world, offset, partitions, metadata=""):
    offsets = {("t", index): Commit(offset, metadata=metadata) for index in range(partitions)}
    assert await world.service.groups.commit(ANONYMOUS, "g", MemberIdentity(), offsets) == {}


async def committed(world):
    async def loaded():
        try:
            return (await world.service.groups.offsets_and_unstable(ANONYMOUS, "g"))[0]
        except CordwoodError:
            return None

    return [each.offset for each in (await until(loaded)).values()]


@pytest.mark.parametrize("seed", range(2, 12))
async def test_a_power_cut_keeps_all_of_a_step_that_is_larger_than_a_segment_or_none(seed):
    async with World({**SETTINGS, "cordwood.ack.fsync": "false"}) as world:
        await world.create("t", partitions=30)
        await commit(world, 1, 30)
        world.log(OFFSETS_TOPIC).sync()
        with world.fs.stalled(lambda call: call.kind == "sync"):
            await commit(world, 2, 30)
            survivor = world.fs.after_power_cut(seed)
    async with World(SETTINGS, fs=survivor) as world:
        assert await committed(world) in ([1] * 30, [2] * 30)


async def test_a_step_of_megabytes_is_one_batch_that_is_compacted_and_loaded():
    async with World({**SETTINGS, "offset.metadata.max.bytes": 30_000}) as world:
        await world.create("t", partitions=100)
        for offset in (1, 2):
            await commit(world, offset, 100, "m" * 30_000)
        view = world.log(OFFSETS_TOPIC).view()
        chunks = view.batches(0, view.end_offset)
        assert [header.record_count for each in chunks for _, header in iter_headers(each.data)] == [100, 100]
        assert [each.records_removed for each in await world.clean(OFFSETS_TOPIC)] == [100]
        await world.restart()
        assert await committed(world) == [2] * 100
