"""Asks a cluster, Cordwood or Kafka, what it has and what the changes would cost, and makes them."""

import contextlib
from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from cordwood.cleaner import PartitionId
from cordwood.cli.topics_file.changes import Change
from cordwood.cli.topics_file.document import TopicsFile, WantedTopic
from cordwood.controller.rebalance import confined
from cordwood_client import errors
from cordwood_client.blocking import Admin
from cordwood_client.model import Topic, TopicPartition

if TYPE_CHECKING:
    from cordwood.cli.live_kafka.admin import KafkaAdmin

_MAY_NOT = (errors.TopicAuthorizationFailed, errors.ClusterAuthorizationFailed)
_FIELD_AT_FAULT = {
    errors.InvalidPartitions: "partitions",
    errors.InvalidReplicationFactor: "replication_factor",
}
_REKEYED = (
    "With more partitions, most keys go to another one, and lose their order with their earlier records."
)
_MOVES = "Replicas are copied in the background, which `cordwood brokers` shows."


class Deployment:
    def __init__(self, admin: "Admin | KafkaAdmin") -> None:
        self._admin = admin
        self.is_kafka = not isinstance(admin, Admin)
        self._all = {each.name: each for each in admin.describe_topics()}
        self._moves = {}
        with contextlib.suppress(*_MAY_NOT, errors.InvalidRequest):  # The last is a broker's of format 1.
            self._moves = admin.list_reassignments() if isinstance(admin, Admin) else {}

    @property
    def names(self) -> list[str]:
        return [name for name, each in self._all.items() if not each.internal]

    def present(self, names: Iterable[str]) -> dict[str, WantedTopic]:
        """Those that exist. If its partitions differ in their number of replicas, a topic has the lowest."""
        admin, known = self._admin, sorted(set(names).intersection(self.names))
        if not isinstance(admin, Admin):
            admin.settings.ask_about(known)
        return {
            name: WantedTopic(
                len(self._all[name].partitions),
                min(map(len, self._replicas(self._all[name]))),
                self._overrides(name),
            )
            for name in known
        }

    def check(self, changes: Sequence[Change], file: TopicsFile, *, may_write: bool) -> None:
        """Have the cluster judge each change without making it. Raises if it would refuse any."""
        for change in (each for each in changes if each.action != "delete"):
            try:
                if change.topic in self._all and self._all[change.topic].internal:
                    raise errors.InvalidTopic("It holds the cluster's own state. Leave it out.")
                with contextlib.suppress(*(() if may_write else _MAY_NOT)):
                    self.make(change, validate_only=True)
            except errors.CordwoodError as error:
                if error.retriable:
                    raise
                file.blame(change.topic, str(error), _FIELD_AT_FAULT.get(type(error)))
        file.require_no_mistakes()

    def rehearse(self, change: Change) -> None:
        """Fill in what it would lose."""
        if change.action == "change":
            change.notes += [_REKEYED] * bool(change.partitions) + [_MOVES] * bool(change.replication_factor)
        if change.action == "delete":
            report = self._admin.dry_run_delete_topic(change.topic)
        elif change.action == "change" and change.config:
            report = self._admin.dry_run_topic_config(change.topic, change.to_set, delete=change.to_reset)
        else:
            return
        change.records_lost, change.bytes_lost = report["records_lost"], report["bytes_lost"]
        change.unread_lost = report["unread_lost"]
        change.notes += (each["message"] for each in report["notes"])

    def make(self, change: Change, *, validate_only: bool = False) -> None:
        admin, topic = self._admin, change.topic
        partitions, factor = (pair and pair[1] for pair in (change.partitions, change.replication_factor))
        if change.action == "delete":
            admin.delete_topic(topic)
        elif change.action == "create":
            admin.create_topic(topic, partitions, factor, config=change.to_set, validate_only=validate_only)
        else:
            if partitions and partitions < (count := len(self._all[topic].partitions)):
                raise errors.InvalidPartitions(
                    f"It has {count} partitions, and none can be taken away. Write {count} or more."
                )
            if factor:
                self._check_factor(factor)
            if change.config:
                admin.alter_topic_config(
                    topic, change.to_set, delete=change.to_reset, validate_only=validate_only
                )
            if partitions:
                admin.add_partitions(topic, partitions, validate_only=validate_only)
            if factor and not validate_only:
                self._reassign(topic, factor)

    def _overrides(self, topic: str) -> dict[str, str]:
        if not isinstance(self._admin, Admin):
            return self._admin.settings.overrides(topic)
        entries = self._admin.describe_topic_config(topic)
        return {each.name: each.value or "" for each in entries if each.source == "DYNAMIC_TOPIC_CONFIG"}

    def _replicas(self, topic: Topic) -> Iterator[tuple[int, ...]]:
        """Of each partition, once any move has ended."""
        for each in topic.partitions:
            move = self._moves.get(TopicPartition(topic.name, each.partition))
            yield tuple(node for node in each.replicas if not (move and node in move.removing))

    def _racks(self) -> dict[int, str | None]:
        if not isinstance(self._admin, Admin):
            raise errors.InvalidReplicationFactor(
                "On Kafka, change the number of replicas with kafka-reassign-partitions.sh, or leave "
                "this line out."
            )
        return {
            each["id"]: each["rack"]
            for each in self._admin.describe_brokers()["brokers"]
            if not each["draining"]
        }

    def _check_factor(self, factor: int) -> None:
        if factor > (brokers := len(self._racks())):
            raise errors.InvalidReplicationFactor(
                f"There are only {brokers} broker(s). Add one, or ask for fewer replicas."
            )

    def _reassign(self, name: str, factor: int) -> None:
        assert isinstance(self._admin, Admin)
        topic = self._all[name] = self._admin.describe_topic(name)
        before = {
            PartitionId(each.name, index): replicas[:factor] if each is topic else replicas
            for each in self._all.values()
            for index, replicas in enumerate(self._replicas(each))
        }
        factors = {each: factor for each in before if each.topic_id == name}
        targets = confined(before, factors, self._racks(), [each.id for each in self._admin.brokers()])
        outcomes = self._admin.reassign_partitions(
            {TopicPartition(*each): to for each, to in targets.items()}
        )
        for error in filter(None, outcomes.values()):
            raise error
