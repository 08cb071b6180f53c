from cordwood.cleaner import PartitionId
from cordwood.replica.folders import LogRequest
from support.world import DATA, World


async def test_a_folder_that_is_made_again_outlasts_a_power_cut():
    """As after damage, when the replica is copied afresh and then acknowledges records."""
    async with World() as world:
        await world.create("t")
        replicas, replica = world.node.replicas, world.replica("t")
        folders = replicas._folders
        await replica.close("It is damaged.", save=False)
        folders.set_aside(replica.log, "it is damaged")
        request = LogRequest(replica.partition, "t", replica.log.config, 0, has_other_copies=True)
        log = folders.open([request])[replica.partition].log
        log.close("The power fails.")
        assert world.fs.after_power_cut(seed=0).exists(log.directory.path)


async def test_a_folder_that_a_crash_left_half_made_goes_once_its_partition_is_elsewhere():
    async with World() as world:
        await world.create("t")
        topic_id = world.replica("t").partition.topic_id
        for name in ("t-1/partition.metadata.tmp", f"t-2/{0:020d}.log", "t-3/partition.metadata.tmp"):
            world.fs.put(DATA / name, b"bytes")
        elsewhere = {PartitionId(topic_id, each) for each in (1, 2)}
        world.node.replicas._folders.sweep({topic_id: "t"}, (), elsewhere, elsewhere)
        assert [world.fs.exists(DATA / f"t-{each}") for each in range(4)] == [True, False, True, True]
