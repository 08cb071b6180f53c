from cordwood.cluster.topics import NewTopic
from cordwood.groups.messages import Caller, Commit
from cordwood.listener import run_broker
from cordwood.platform import LocalFileSystem, SystemClock


async def test_positions_cover_every_group_and_create_nothing(tmp_path):
    static = {"log.dirs": str(tmp_path), "listeners": "PLAINTEXT://127.0.0.1:0"}
    async with run_broker(static, LocalFileSystem(), SystemClock()) as broker:
        groups, topics = broker.service.groups, broker.service.topics
        assert (await groups.positions(), topics.all()) == ({}, [])
        for name in "tu":
            await topics.create(NewTopic(name))
        await groups.commit("a", Caller(), {("t", 0): Commit(1), ("u", 0): Commit(2)})
        await groups.commit("b", Caller(), {("u", 0): Commit(3)})
        assert await groups.positions() == {"a": {("t", 0): 1, ("u", 0): 2}, "b": {("u", 0): 3}}
        assert await groups.positions("t") == {"a": {("t", 0): 1}}
