"""What a live Kafka is asked. Nothing here changes it, and no group is joined."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import cached_property
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import Consumer, ConsumerGroupTopicPartitions, KafkaError, KafkaException, TopicPartition
from confluent_kafka.admin import AdminClient, ConfigResource, OffsetSpec

from cordwood.cli.live_kafka.properties import for_librdkafka
from cordwood_client import errors

T = TypeVar("T")
Where = tuple[str, int]

SECONDS = 30
_FIRST_CONTACT_SECONDS = 10
_RESOURCES_AT_ONCE = 500
_REFUSALS = (KafkaError._AUTHENTICATION, KafkaError._SSL)


class Found(NamedTuple):
    offset: int
    """-1 if there is no such record."""
    timestamp_ms: int


def result_of(future: "Future[T]") -> T:
    try:
        return future.result()
    except KafkaException as failure:
        raise as_error(failure.args[0]) from None


def as_error(error: KafkaError) -> errors.CordwoodError:
    name = error.name().removesuffix("_OR_PART") + "_OR_PARTITION" * error.name().endswith("_OR_PART")
    message = f"Kafka says: {error.str().rstrip('.')}."
    return errors.NetworkError(message) if error.code() < -1 else errors.error_named(name, message)


class KafkaCluster:
    def __init__(self, servers: str, properties: Mapping[str, str]) -> None:
        self._failures: list[KafkaError] = []
        self._settings: dict[str, Any] = {
            "client.id": "cordwood",
            **for_librdkafka(properties),
            "bootstrap.servers": servers,
            "allow.auto.create.topics": False,
            "log_level": 0,
            "error_cb": self._failures.append,
        }
        try:
            self.client = AdminClient(self._settings)
        except KafkaException as failure:
            raise errors.InvalidConfig(
                f"{failure.args[0].str().rstrip('.')}. Check --command-config."
            ) from None
        self.metadata = self._first_contact()

    def partitions(self, topic: str) -> list[Where]:
        if topic not in self.metadata.topics:
            raise errors.UnknownTopicOrPartition(
                f"Kafka has no topic {topic[:260]!r}, or hides it from this user."
            )
        return [(topic, index) for index in sorted(self.metadata.topics[topic].partitions)]

    def configs(self, kind: str, names: Iterable[str]) -> dict[str, "Future[dict[str, Any]]"]:
        """librdkafka takes one broker in a request."""
        resources, step = (
            [ConfigResource(kind, name) for name in names],
            1 if kind == "broker" else _RESOURCES_AT_ONCE,
        )
        return {
            resource.name: future
            for at in range(0, len(resources), step)
            for resource, future in self.client.describe_configs(
                resources[at : at + step], request_timeout=SECONDS
            ).items()
        }

    def offsets(self, wanted: Mapping[Where, OffsetSpec]) -> dict[Where, Found | errors.CordwoodError]:
        found: dict[Where, Found | errors.CordwoodError] = {
            where: errors.LeaderNotAvailable(
                f"{where[0]}-{where[1]} has no leader. Start one of its brokers."
            )
            for where in wanted
            if self.metadata.topics[where[0]].partitions[where[1]].leader < 0
        }
        asked = {TopicPartition(*where): spec for where, spec in wanted.items() if where not in found}
        for each, future in self.client.list_offsets(asked, request_timeout=SECONDS).items() if asked else ():
            try:
                reply = result_of(future)
                found[each.topic, each.partition] = Found(reply.offset, reply.timestamp)
            except errors.CordwoodError as error:
                found[each.topic, each.partition] = error
        return found

    def all_offsets(self, wanted: Mapping[Where, OffsetSpec]) -> dict[Where, Found]:
        """Raises unless each partition answers."""
        known = {}
        for where, found in self.offsets(wanted).items():
            if isinstance(found, errors.CordwoodError):
                raise found
            known[where] = found
        return known

    @cached_property
    def positions(self) -> tuple[Mapping[Where, Mapping[str, int]], bool]:
        """Each group's committed offset in each partition, and whether all coordinators answered."""
        listing = result_of(self.client.list_consumer_groups(request_timeout=SECONDS))
        found: defaultdict[Where, dict[str, int]] = defaultdict(dict)
        asked = [
            self.client.list_consumer_group_offsets(
                [ConsumerGroupTopicPartitions(each.group_id)], request_timeout=SECONDS
            )
            for each in listing.valid
        ]
        is_complete = not listing.errors
        for group, future in (pair for each in asked for pair in each.items()):
            if future.exception():
                is_complete = False
                continue
            for each in future.result().topic_partitions:
                if each.offset >= 0:
                    found[each.topic, each.partition][group] = each.offset
        return found, is_complete

    def record_sizes(self, where: Where, start: int, end: int) -> Iterator[tuple[int, int, int]]:
        """The offset, bytes and number of headers of each record in that range, aborted ones too."""
        consumer = self._consumer
        consumer.assign([TopicPartition(*where, start)])
        try:
            while record := consumer.poll(SECONDS):
                if error := record.error():
                    if error.code() == KafkaError._PARTITION_EOF:
                        return
                    if error.code() != KafkaError.GROUP_AUTHORIZATION_FAILED:  # It needs no group.
                        raise as_error(error)
                elif (offset := record.offset() or 0) >= end:
                    return
                else:
                    headers: list[Any] = list(record.headers() or ())
                    parts = (
                        record.key(),
                        record.value(),
                        *(each for name, value in headers for each in (name.encode(), value)),
                    )
                    yield offset, sum(len(each or b"") for each in parts), len(headers)
            raise errors.RequestTimedOut(f"Kafka sent no records of {where[0]}-{where[1]} for {SECONDS} s.")
        finally:
            consumer.unassign()

    def close(self) -> None:
        if "_consumer" in vars(self):
            self._consumer.close()

    @cached_property
    def _consumer(self) -> Consumer:
        own = {
            "group.id": "cordwood-never-joined",
            "enable.auto.commit": False,
            "enable.partition.eof": True,
            "auto.offset.reset": "earliest",
            "isolation.level": "read_uncommitted",
            "fetch.wait.max.ms": 10,
            "queued.max.messages.kbytes": 4096,
            "fetch.queue.backoff.ms": 10,
        }
        return Consumer(self._settings | own)

    def _first_contact(self) -> Any:
        deadline, reply = (
            time.monotonic() + _FIRST_CONTACT_SECONDS,
            self.client.describe_cluster(request_timeout=SECONDS),
        )
        while not reply.done():
            self.client.poll(0.02)
            causes = [each for each in self._failures if each.code() != KafkaError._ALL_BROKERS_DOWN]
            if (
                time.monotonic() > deadline
                or len(causes) > 4
                or any(each.code() in _REFUSALS for each in causes)
            ):
                why = causes[-1].str().rstrip(".") if causes else "It did not answer"
                raise errors.BrokerNotAvailable(f"{why}. Check the address and --command-config.")
        try:
            return self.client.list_topics(timeout=SECONDS)
        except KafkaException as failure:
            raise as_error(failure.args[0]) from None
