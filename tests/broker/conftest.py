import pytest

from support.world import World


@pytest.fixture
async def world():
    async with World({"offsets.topic.num.partitions": 1}) as running:
        yield running
