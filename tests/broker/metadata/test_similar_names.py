import difflib

import pytest

from cordwood.metadata.similar_names import SimilarNames
from cordwood.service.access import ANONYMOUS
from cordwood_client.errors import UnknownTopicOrPartition
from support.world import World

NAMES = [
    "orders",
    "payments",
    *(f"shop.{kind}.region-{n}" for kind in ("orders", "refunds") for n in range(250)),
]


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("order", "orders"),
        ("ordres", "orders"),
        ("Orders", "orders"),
        ("apyment", "payments"),
        ("shop.ordres.region-137", "shop.orders.region-137"),
        ("xhop.refunds.region-7", "shop.refunds.region-7"),
        ("shop.refunds.region_42", "shop.refunds.region-42"),
        ("inventory", None),
        ("", None),
    ],
)
def test_it_finds_what_was_meant(typed, meant):
    assert SimilarNames(NAMES).nearest(typed) == meant


def test_nothing_is_near_when_there_are_no_names():
    assert SimilarNames([]).nearest("orders") is None


async def test_a_missing_topic_costs_one_short_comparison_and_follows_the_topics(monkeypatch):
    def message(name):
        with pytest.raises(UnknownTopicOrPartition) as raised:
            world.node.metadata.topic(name)
        return str(raised.value)

    def set_seq1(matcher, text):
        compared.append(text)
        original(matcher, text)

    async with World() as world:
        for number in range(30):
            await world.create(f"{'ab' * 100}-{number}")
        compared, original = [], difflib.SequenceMatcher.set_seq1
        monkeypatch.setattr(difflib.SequenceMatcher, "set_seq1", set_seq1)
        message("ba" * 100)
        assert len(compared) == 1
        assert len(compared[0]) <= 40
        await world.create("orders")
        assert "Did you mean 'orders'?" in message("order")
        await world.service.topics.delete(ANONYMOUS, "orders")
        assert "Did you mean" not in message("order")
