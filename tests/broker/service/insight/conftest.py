import pytest

from cordwood.groups.messages import Commit, MemberIdentity
from cordwood.service.access import ANONYMOUS
from support.world import World


class WorldWithGroups(World):
    async def commit(self, group, topic, offset, partition=0):
        await self.service.groups.coordinator(ANONYMOUS, group, "PLAINTEXT")
        refusals = await self.service.groups.commit(
            ANONYMOUS, group, MemberIdentity(), {(topic, partition): Commit(offset)}
        )
        assert not any(refusals.values())

    async def write(self, topic, count, partition=0, size=1):
        """That many batches of one record, each with its own key."""
        for _ in range(count):
            key = b"key%d" % self.log(topic, partition).end_offset
            await self.produce(topic, (key, b"v" * size), partition=partition)
            await self.settle()

    async def jump(self, ms):
        await self.service.clock.advance(ANONYMOUS, ms)

    @property
    def insight(self):
        return self.service.insight


@pytest.fixture
async def world():
    async with WorldWithGroups({"offsets.topic.num.partitions": 1}) as running:
        yield running
