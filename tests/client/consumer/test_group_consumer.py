import asyncio
import re

import pytest

from cordwood_client import Consumer, IllegalState, NoOffsetForPartition, blocking, errors
from support.group_members import QUICK, Bundled, poll_until, share_out, write
from support.waiting import eventually, until


@pytest.fixture
def address(shared_broker, admin, topic):
    admin.create_topic(topic, 2)
    return shared_broker.address


def test_members_hand_partitions_over_without_repeating_or_losing_a_record(address, admin, topic):
    write(address, topic, range(100), 2)
    with Bundled(address, topic, topic, {"max.poll.records": 1, "client.id": "my app"}) as first:
        poll_until([first], lambda: first.values)
        with Bundled(address, topic, topic, {"max.poll.records": 1}) as second:
            share_out([first, second], 2)
            group = admin.describe_group(topic)
            poll_until([first, second], lambda: second.values)
        eventually(lambda: [first.poll() for _ in range(20)] and len(first.values + second.values) >= 100)
    assert sorted(first.values + second.values) == list(range(100))
    assert [name for name, _ in first.events] == ["assign", "revoke"] * 3
    assert (group.state, group.strategy, group.members[0].client_id) == ("Stable", "range", "my app")
    assert admin.group_offsets(topic) == {(topic, 0): 50, (topic, 1): 50}
    assert admin.describe_group(topic).state == "Empty"


def test_an_automatic_commit_covers_only_what_an_earlier_poll_returned(address, admin, topic):
    write(address, topic, range(10))
    config = {**QUICK, "group.id": topic, "auto.commit.interval.ms": 1}
    with pytest.raises(ZeroDivisionError), blocking.Consumer(address, config) as consumer:
        consumer.subscribe(topic)
        assert len(consumer.poll(60, 4)) == 4
        raise ZeroDivisionError
    assert admin.group_offsets(topic).get((topic, 0), 0) == 0

    with Bundled(address, topic, topic, config) as member:
        poll_until([member], lambda: admin.group_offsets(topic).get((topic, 0)) == 10)
    assert member.values == list(range(10))


def test_a_blocking_callback_may_use_its_consumer_even_at_close(address, admin, topic):
    write(address, topic, range(10))
    with blocking.Consumer(address, {"group.id": topic, "enable.auto.commit": False}) as consumer:
        consumer.subscribe(
            topic, on_assign=lambda _: consumer.seek((topic, 0), 7), on_revoke=lambda _: consumer.commit()
        )
        assert [record.offset for record in consumer.poll(60, 1)] == [7]
        assert consumer.committed() == {(topic, 0): None, (topic, 1): None}
    assert admin.group_offsets(topic) == {(topic, 0): 8, (topic, 1): 0}


async def test_coroutines_serve_as_callbacks_and_their_failure_comes_out_of_poll(address, admin, topic):
    write(address, topic, range(3))
    config = {"group.id": topic, "enable.auto.commit": False, "auto.offset.reset": "none"}
    async with Consumer(address, config) as consumer:

        async def on_assign(partitions):
            await consumer.seek_to_beginning(partitions)
            raise ZeroDivisionError

        await consumer.subscribe(topic, on_assign=on_assign, on_revoke=lambda _: consumer.commit())
        with pytest.raises(ZeroDivisionError):
            await consumer.poll(60)
        assert (await anext(consumer)).offset == 0
    assert admin.group_offsets(topic)[topic, 0] == 1


async def test_closing_ends_an_iteration_that_waits_for_the_group(address, admin, topic):
    with Bundled(address, topic, topic) as idle:
        share_out([idle], 2)
        async with Consumer(address, {"group.id": topic}) as consumer:
            await consumer.subscribe(topic)
            waiting = asyncio.ensure_future(anext(consumer, "ended"))
            await until(lambda: len(admin.describe_group(topic).members) == 2)
        assert await waiting == "ended"
        assert len(admin.describe_group(topic).members) == 1


def test_a_member_that_stops_polling_leaves_and_comes_back_at_its_next_poll(address, admin, topic):
    with Bundled(address, topic, topic, {"max.poll.interval.ms": 1500}) as member:
        share_out([member], 2)
        eventually(lambda: admin.describe_group(topic).state == "Empty")
        with pytest.raises(errors.UnknownMemberId, match=r"max\.poll\.interval\.ms"):
            member.consumer.commit()
        poll_until([member], lambda: len(member.events) >= 3)
        assert [name for name, _ in member.events[:3]] == ["assign", "lost", "assign"]


def test_a_static_member_takes_over_from_its_twin_without_a_rebalance(address, admin, topic):
    static = {"group.instance.id": "one"}
    with Bundled(address, topic, topic, static) as old, Bundled(address, topic, topic) as other:
        share_out([old, other], 2)
        generation, owned = admin.describe_group(topic).generation, old.owned
        with Bundled(address, topic, topic, static) as new:
            share_out([new, other], 2)
            with pytest.raises(errors.FencedInstanceId):
                poll_until([old], lambda: False)
            with pytest.raises(errors.FencedInstanceId):
                old.consumer.poll(60)
            assert (new.owned, old.events[-1]) == (owned, ("lost", owned))
        group = admin.describe_group(topic)
        assert (group.generation, len(group.members)) == (generation, 2)


def test_new_partitions_and_matching_topics_are_read_from_their_beginning(address, admin, topic):
    with blocking.Consumer(address, {"group.id": topic, "metadata.max.age.ms": 50}) as consumer:
        consumer.subscribe(re.compile(f"{topic}(-more)?"))
        eventually(consumer.assignment)
        admin.add_partitions(topic, 3)
        write(address, topic, [2], 3)
        assert [record.value for record in consumer.poll(60)] == [b"2"]
        write(address, f"{topic}-more", [0])
        assert [record.value for record in consumer.poll(60)] == [b"0"]


def test_partitions_assigned_by_hand_keep_their_offsets_in_the_group(address, admin, topic):
    write(address, topic, range(5))
    admin.alter_group_offsets(topic, {(topic, 0): 3})
    with blocking.Consumer(address, {"group.id": topic, "auto.offset.reset": "none"}) as consumer:
        consumer.assign([(topic, 0)])
        assert [record.offset for record in consumer.poll(60)] == [3, 4]
        with pytest.raises(IllegalState, match="mix"):
            consumer.subscribe(topic)
        consumer.assign([(topic, 0), (topic, 1)])
        with pytest.raises(NoOffsetForPartition):
            consumer.poll(60)
    assert admin.group_offsets(topic) == {(topic, 0): 5}


def test_a_refused_join_comes_out_of_poll(address, topic):
    with Bundled(address, topic, topic, {"session.timeout.ms": 200}) as member:
        with pytest.raises(errors.InvalidSessionTimeout, match=r"group\.min\.session\.timeout\.ms"):
            member.consumer.poll(60)
        assert member.events == []


@pytest.mark.parametrize(
    "config",
    [
        {"group.instance.id": "a"},
        {"enable.auto.commit": True},
        {"group.id": "g", "session.timeout.ms": 3000},
        {"group.id": "g", "partition.assignment.strategy": "cooperative-sticky"},
    ],
)
def test_properties_that_cannot_work_are_refused(config):
    with pytest.raises(errors.InvalidConfig):
        Consumer("127.0.0.1:1", config)


def test_group_calls_need_a_group(address, topic):
    with blocking.Consumer(address, {"group.id": None}) as consumer:
        for call in (consumer.commit, lambda: consumer.subscribe(topic, on_assign=print)):
            with pytest.raises(IllegalState, match=r"group\.id"):
                call()


def test_a_consumer_that_was_never_closed_leaves_but_commits_nothing(address, admin, topic):
    write(address, topic, range(10))
    consumer = blocking.Consumer(address, {**QUICK, "group.id": topic, "auto.commit.interval.ms": 600_000})
    consumer.subscribe(topic)
    assert consumer.poll(60)
    del consumer
    assert (admin.describe_group(topic).state, admin.group_offsets(topic)) == ("Empty", {})
