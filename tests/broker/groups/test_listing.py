import asyncio

import pytest

from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import CoordinatorLoadInProgress
from support.world import World


@pytest.mark.parametrize("kind", ["groups", "transactions"])
async def test_while_the_topic_is_being_created_a_listing_is_empty_or_still_loading(kind):
    settings = {"offsets.topic.num.partitions": 3, "transaction.state.log.num.partitions": 3}
    async with World(settings) as world:
        service, answers = getattr(world.service, kind), []
        creating = asyncio.create_task(service.coordinator(ANONYMOUS, "any", "PLAINTEXT"))
        while not creating.done():
            for listing in (service.list_here, service.list_all):
                try:
                    answers.append(await listing(ANONYMOUS))
                except CoordinatorLoadInProgress:
                    answers.append("loading")
            await asyncio.sleep(0)
        await creating
        assert answers
        assert all(answer in ([], "loading") for answer in answers)
