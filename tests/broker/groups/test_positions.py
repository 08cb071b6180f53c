from cordwood.controller.topics import NewTopic
from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.listener import run_broker
from cordwood.node.group_positions import group_positions
from cordwood.platform import system_environment
from cordwood.service.access import ANONYMOUS
from support.waiting import until
from support.world import World


async def positions(node, topic=None):
    found = {}
    for group, name, index, offset in (await group_positions(node.metadata, node.peers, topic)).rows:
        found.setdefault(group, {})[name, index] = offset
    return found


async def test_positions_cover_every_group_and_create_nothing(tmp_path):
    static = {"log.dirs": str(tmp_path), "listeners": "PLAINTEXT://127.0.0.1:0"}
    async with run_broker(static, system_environment()) as broker:
        groups, topics = broker.service.groups, broker.service.topics
        assert (await positions(broker.node), topics.all(ANONYMOUS)) == ({}, [])
        for name in "tu":
            await topics.create(ANONYMOUS, NewTopic(name))
        await groups.commit(ANONYMOUS, "a", MemberIdentity(), {("t", 0): Commit(1), ("u", 0): Commit(2)})
        await groups.commit(ANONYMOUS, "b", MemberIdentity(), {("u", 0): Commit(3)})
        assert await positions(broker.node) == {"a": {("t", 0): 1, ("u", 0): 2}, "b": {("u", 0): 3}}
        assert await positions(broker.node, "t") == {"a": {("t", 0): 1}}


async def test_the_positions_in_one_topic_follow_each_change_and_cost_nothing_for_other_topics():
    class Name(str):
        __slots__ = ()
        __hash__ = str.__hash__

        def __eq__(self, other):
            comparisons.append(other)
            return str.__eq__(self, other)

    async with World() as world:
        groups, comparisons = world.service.groups, []
        for name in "tuv":
            await world.create(name, partitions=2)
        for number in range(20):
            await groups.commit(ANONYMOUS, f"other-{number}", MemberIdentity(), {(Name("u"), 0): Commit(9)})
        await groups.commit(
            ANONYMOUS, "a", MemberIdentity(), {("t", 0): Commit(1), ("t", 1): Commit(2), ("v", 0): Commit(3)}
        )
        await groups.commit(ANONYMOUS, "b", MemberIdentity(), {("t", 0): Commit(4)})
        await groups.commit(ANONYMOUS, "a", MemberIdentity(), {("t", 0): Commit(5)})
        expected = {"a": {("t", 0): 5, ("t", 1): 2}, "b": {("t", 0): 4}}
        comparisons.clear()
        assert await positions(world.node, "t") == expected
        assert not comparisons

        await world.restart()
        groups = world.service.groups

        async def is_loaded():
            return await positions(world.node, "t") == expected

        await until(is_loaded)
        await groups.delete_offsets(ANONYMOUS, "a", [("t", 1)])
        await groups.delete(ANONYMOUS, "b")
        assert await positions(world.node, "t") == {"a": {("t", 0): 5}}
        await world.service.topics.delete(ANONYMOUS, "v")
        assert await positions(world.node, "v") == {}
