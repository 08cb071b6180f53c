import asyncio

from support.waiting import PATIENCE_SECONDS
from support.world import DATA, World


async def test_a_folder_that_was_listed_while_its_replica_was_closed_still_goes():
    async with World() as world:
        await world.create("t")
        await world.write("t", 3)
        stray, replicas, keeper = DATA / f"t-0.{0:032x}-stray", world.node.replicas, world.node.set_aside
        for path, data in world.fs.contents(DATA / "t-0").items():
            world.fs.put(stray / path.name, data)
        await world.delete_records("t", 2)
        partition, replica = replicas.held.popitem()
        assert len(await keeper.list_again()) == 1
        await keeper.reconciler.done()
        replicas.held[partition] = replica
        for listener in replicas.listeners:
            listener()
        async with asyncio.timeout(PATIENCE_SECONDS):
            while world.fs.exists(stray):
                await asyncio.sleep(0.01)
