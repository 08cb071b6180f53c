"""Committed offsets: what cleaning does to them, and when they expire."""

from interop.parity.batches import SECOND
from interop.parity.groups import Group
from interop.parity.scenario import scenario
from interop.parity.side import OK, Topic, wall_ms


@scenario
def test_deletion_ignores_committed_offsets_and_leaves_them(side):
    topic, group = side.topic(), Group(side)
    topic.write(*["k=v"] * 10)
    assert group.committed(topic) == -1
    assert group.commit(topic, 3) == OK
    topic.alter({"retention.ms": 1})
    side.reaches(topic.bounds, (10, 10))
    assert (group.committed(topic), topic.fetch(3).error) == (3, "offset_out_of_range")


@scenario
def test_commits_that_are_refused(side):
    topic, group = side.topic(), Group(side)
    assert group.commit(topic, 99) == OK
    assert group.commit(topic.partition(1), 1) == "unknown_topic_or_partition"
    assert group.commit(topic, 1, "x" * 4097) == "offset_metadata_too_large"
    assert group.committed(topic) == 99


@scenario
def test_the_offsets_topic_is_internal(side):
    Group(side)
    offsets = Topic(side, "__consumer_offsets")
    assert side.metadata(offsets.name)["is_internal"] is True
    described = side.describe(offsets.resource, "cleanup.policy", "segment.bytes")
    assert (described["cleanup.policy"][0], described["segment.bytes"][0]) == ("compact", "104857600")
    assert offsets.delete_records(0) == ("invalid_topic_exception", -1)
    assert offsets.produce("k=v").error == "invalid_topic_exception"


@scenario(slow=True)
def test_offsets_expire_only_once_the_group_is_empty(side):
    topic = side.topic()
    live, leaving, abandoned = (Group(side).join(topic) for _ in range(3))
    for group in (live, leaving, abandoned):
        assert group.commit(topic, 5) == OK
    abandoned.leave()
    side.wait_past(wall_ms() + 30 * SECOND)
    leaving.leave()
    side.reaches(lambda: abandoned.committed(topic), -1, seconds=120)
    assert (live.committed(topic), leaving.committed(topic)) == (5, 5)
