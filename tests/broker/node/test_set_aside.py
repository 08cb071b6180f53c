import pytest

from cordwood.service.access import ANONYMOUS
from support.world import DATA, World

STRAY, DAMAGED = DATA / f"t-0.{0:032x}-stray", DATA / "t-0" / f"{0:020d}.damaged"


@pytest.fixture
async def world():
    async with World() as running:
        yield running


async def set_aside(world, config):
    """A copy of the partition's folder, and a file that a repair left."""
    await world.create("t", {"retention.ms": -1, **config})
    await world.produce("t", (b"k", b"old value"))
    await world.stop()
    for path, data in world.fs.contents(DATA / "t-0").items():
        world.fs.put(STRAY / path.name, data)
    world.fs.put(DAMAGED, b"old value")
    await world.start()


async def listed(world):
    await world.node.set_aside.reconciler.done()
    return [each.path for each in (await world.service.topics.log_dir(ANONYMOUS)).set_aside]


async def test_they_are_listed_and_stay_until_their_topic_goes(world):
    await set_aside(world, {})
    await world.service.clock.advance(ANONYMOUS, 10**10)
    await world.clean("t")
    assert await listed(world) == [STRAY, DAMAGED]
    assert str(STRAY) in (await world.service.insight.explain(ANONYMOUS, "t"))["text"]
    await world.service.topics.delete(ANONYMOUS, "t")
    assert (await listed(world), b"old value" in world.on_disk()) == ([], False)


@pytest.mark.parametrize("removal", ["delete-records", "clean", "time"])
async def test_they_do_not_outlive_a_record_that_they_hold(world, removal):
    await set_aside(world, {"cleanup.policy": "compact,delete"})
    await world.produce("t", (b"k", None))
    if removal == "time":
        await world.service.clock.advance(ANONYMOUS, 3_600_000)
    else:
        await (world.clean("t") if removal == "clean" else world.delete_records("t", 1))
        await world.settle()
    assert (await listed(world), b"old value" in world.on_disk()) == ([], False)


async def test_the_folder_of_a_topic_that_nobody_knows_stays(world):
    await set_aside(world, {})
    world.fs.put(STRAY / "partition.metadata", b"version: 0\ntopic_id: " + b"U" * 22 + b"\n")
    await world.restart()
    await world.service.topics.delete(ANONYMOUS, "t")
    assert await listed(world) == [STRAY]


@pytest.mark.parametrize("scope", [None, "t"])
async def test_only_an_erasure_since_its_topic_was_created_removes_a_folder(world, scope):
    await world.create("t")
    await world.erase(scope, b"other")
    await world.service.topics.delete(ANONYMOUS, "t")
    await set_aside(world, {})
    assert await listed(world) == [STRAY, DAMAGED]
    await world.erase(scope, b"other")
    assert STRAY not in await listed(world)
