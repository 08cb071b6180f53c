"""The records of `__consumer_offsets`, and consumers' subscriptions and assignments."""

from cordwood.groups import consumer_protocol, stored
from cordwood.groups.consumer import stored as consumer
from cordwood.groups.consumer.member import Assignment, ClassicTerms, Member, Terms
from cordwood.groups.messages import Committed, GroupState, GroupView, MemberView
from targets.inputs import split

_MEMBER_RECORDS = consumer.terms, consumer.target, consumer.current


def seeds():
    subscription = consumer_protocol.encode_subscription(["a", "b"])
    assignment = consumer_protocol.encode_assignment([("a", 0), ("a", 1), ("b", 2)])
    member = MemberView("m", None, "client", "/host", 1, 2, subscription, assignment)
    group = GroupView(GroupState.STABLE, "consumer", 3, "range", "m", 4, (member, member))
    held = {("A" * 21 + "Q", 1): 2}
    terms = Terms("i", topics=frozenset("a"), matched=frozenset("b"), classic=ClassicTerms(1, {"range": b""}))
    modern = Member("m", terms, Assignment(2, 1, assigned=held, revoking=held), held.keys())
    for key, value in (
        *(write("g", modern) for write in _MEMBER_RECORDS),
        consumer.epoch("g", 2, 3, 4),
        consumer.assignment_epoch("g", 2, 3),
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
    for name, saved in found.consumer_groups.items():
        written |= [
            consumer.epoch(name, saved.epoch, saved.topics_hash, saved.changed_ms),
            consumer.assignment_epoch(name, saved.assignment_epoch, 0),
            *(write(name, each) for each in saved.members.values() for write in _MEMBER_RECORDS),
        ]
    assert stored.read_all(written) == found

    topics = sorted(set(consumer_protocol.subscribed_topics(value) or ()))
    assert consumer_protocol.subscribed_topics(consumer_protocol.encode_subscription(topics)) == topics
    partitions = sorted(set(consumer_protocol.assigned_partitions(value)))
    assert (
        consumer_protocol.assigned_partitions(consumer_protocol.encode_assignment(partitions)) == partitions
    )
