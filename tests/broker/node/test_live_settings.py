from cordwood.service.access import ANONYMOUS
from support.waiting import until
from support.world import World


async def test_a_new_producer_expiry_reaches_partitions_that_are_already_open():
    async with World({"log.flush.offset.checkpoint.interval.ms": 1}) as world:
        await world.create("t")
        await world.produce("t", (b"k", b"v"), producer_id=7, producer_epoch=0, base_sequence=0)
        world.clock.advance(2000)
        await world.service.settings.alter_broker(ANONYMOUS, None, {"producer.id.expiration.ms": "1000"})
        await world.produce("t", (b"k", b"v"), producer_id=8, producer_epoch=0, base_sequence=0)
        await until(lambda: list(world.log("t").producer_snapshot().by_id) == [8])
