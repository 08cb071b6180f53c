from cordwood.replica.folders import LogRequest
from support.world import World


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
