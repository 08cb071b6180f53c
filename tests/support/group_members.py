"""Bundled and librdkafka consumers behind one small interface, polled in turn by a test."""

import confluent_kafka

from cordwood_client import blocking
from support.waiting import eventually

QUICK = {"auto.offset.reset": "earliest", "heartbeat.interval.ms": 100}

CONSUMER_PROTOCOL = {"group.protocol": "consumer"}
QUICK_GROUPS = {
    "group.consumer.min.heartbeat.interval.ms": 100,
    "group.consumer.heartbeat.interval.ms": 100,
    "group.consumer.assignment.interval.ms": 0,
}
"""The broker's part of `QUICK`, under the consumer protocol."""


class Member:
    """`values` is what it has read, and `events` each callback with its partition numbers."""

    def __init__(self, topic):
        self.values, self.events, self.owned = [], [], set()
        callbacks = {f"on_{name}": self._callback(name) for name in ("assign", "revoke", "lost")}
        self.consumer.subscribe([topic], **callbacks)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.consumer.close()

    def _callback(self, name):
        def note(*arguments):
            numbers = {each.partition for each in arguments[-1]}
            self.events.append((name, numbers))
            self.owned = self.owned | numbers if name == "assign" else self.owned - numbers

        return note


class Bundled(Member):
    def __init__(self, servers, group_id, topic, config=None):
        self.consumer = blocking.Consumer(servers, {"group.id": group_id, **QUICK, **(config or {})})
        super().__init__(topic)

    def poll(self):
        self.values += [int(record.value) for record in self.consumer.poll(0.01)]


class Librdkafka(Member):
    def __init__(self, servers, group_id, topic, config=None):
        given = {"bootstrap.servers": servers, "group.id": group_id, "fetch.wait.max.ms": 50, "log_level": 0}
        given |= QUICK | (config or {})
        if given.get("group.protocol") == "consumer":  # The broker then chooses the interval.
            del given["heartbeat.interval.ms"]
        self.consumer = confluent_kafka.Consumer(given)
        super().__init__(topic)

    def poll(self):
        self.values += [int(each.value()) for each in self.consumer.consume(500, 0.01) if not each.error()]


def poll_until(members, condition):
    def probe():
        for member in members:
            member.poll()
        return condition()

    return eventually(probe)


def share_out(members, partitions):
    """Poll until every member has some of the partitions, and each partition one owner."""
    poll_until(
        members,
        lambda: (
            all(member.owned for member in members)
            and sorted(each for member in members for each in member.owned) == list(range(partitions))
        ),
    )


def write(servers, topic, numbers, partitions=1):
    with blocking.Producer(servers) as producer:
        for number in numbers:
            producer.send(topic, str(number), partition=number % partitions)
