"""The records of `__consumer_offsets`, and consumers' subscriptions and assignments."""

from cordwood.groups import consumer_protocol, stored
from cordwood.groups.messages import Committed, GroupState, GroupView, MemberView
from targets.inputs import split


def seeds():
    subscription = consumer_protocol.encode_subscription(["a", "b"])
    assignment = consumer_protocol.encode_assignment([("a", 0), ("a", 1), ("b", 2)])
    member = MemberView("m", None, "client", "/host", 1, 2, subscription, assignment)
    group = GroupView(GroupState.STABLE, "consumer", 3, "range", "m", 4, (member, member))
    for key, value in (
        (stored.offset_key("g", ("t", 1)), stored.offset_value(Committed(5, 1, "note", 6, "A" * 22))),
        (stored.group_key("g"), stored.group_value(group)),
        (b"", subscription),
        (b"", assignment),
    ):
        yield bytes([len(key)]) + key + value


def check(data):
    (key_size,), data = split(data, 1)
    key, value = data[:key_size], data[key_size:]
    found = stored.read_all({key: value})
    written = {stored.group_key(name): stored.group_value(group) for name, group in found.groups.items()}
    for name, offsets in found.offsets.items():
        written |= {stored.offset_key(name, at): stored.offset_value(each) for at, each in offsets.items()}
    assert stored.read_all(written) == found

    topics = sorted(set(consumer_protocol.subscribed_topics(value) or ()))
    assert consumer_protocol.subscribed_topics(consumer_protocol.encode_subscription(topics)) == topics
    partitions = sorted(set(consumer_protocol.assigned_partitions(value)))
    assert (
        consumer_protocol.assigned_partitions(consumer_protocol.encode_assignment(partitions)) == partitions
    )
