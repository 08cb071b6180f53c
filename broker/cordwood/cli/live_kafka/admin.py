"""The methods of `Admin` that `plan`, `apply`, `explain` and a dry run need, for Apache Kafka."""

import contextlib
import json
import os
import shlex
import time
from collections.abc import Iterable, Mapping
from typing import Any, Self

from confluent_kafka.admin import AlterConfigOpType, ConfigEntry, ConfigResource, NewPartitions, NewTopic

from cordwood.cli.live_kafka.cluster import SECONDS, KafkaCluster, result_of
from cordwood.cli.live_kafka.losses import bounds
from cordwood.cli.live_kafka.settings import KafkaSettings
from cordwood.cli.live_kafka.survey import survey
from cordwood.config import BrokerLayers, check_topic
from cordwood.config.removal_keys import TOPIC_KEYS, only
from cordwood.forecast import Reply, ReportFormatter, audit_report
from cordwood.forecast.bounds import Threats, live_topic_report, loss_report
from cordwood.forecast.mistakes import notes_on_settings, without_commands
from cordwood.forecast.receipts import DRY_RUN
from cordwood_client.errors import (
    CordwoodError,
    GroupIdNotFound,
    InvalidConfig,
    InvalidRequest,
    TopicAuthorizationFailed,
    UnknownTopicOrPartition,
)
from cordwood_client.model import Partition, Topic


class KafkaAdmin:
    """It sees the cluster as it was when it connected."""

    def __init__(self, servers: str, properties: Mapping[str, str], properties_file: str | None) -> None:
        self._cluster = KafkaCluster(servers, properties)
        self._client = self._cluster.client
        self.settings = KafkaSettings(self._cluster)
        file = ["--command-config", os.path.abspath(properties_file)] if properties_file else []
        self._options = shlex.join(["--bootstrap-server", servers, *file])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._cluster.close()

    def describe_topics(self) -> list[Topic]:
        def partition(found: Any) -> Partition:
            leader = found.leader if found.leader >= 0 else None
            return Partition(found.id, leader, -1, tuple(found.replicas), tuple(found.isrs), ())

        return [
            Topic(
                name,
                "",
                name.startswith("__"),
                tuple(partition(each) for _, each in sorted(topic.partitions.items())),
            )
            for name, topic in sorted(self._cluster.metadata.topics.items())
        ]

    def create_topic(
        self,
        topic: str,
        partitions: int | None,
        replication_factor: int | None,
        *,
        config: Mapping[str, str],
        validate_only: bool = False,
    ) -> None:
        _refuse_cordwoods(config)
        new = NewTopic(topic, partitions or -1, replication_factor or -1, config=dict(config))
        result_of(
            self._client.create_topics([new], validate_only=validate_only, request_timeout=SECONDS)[topic]
        )

    def add_partitions(self, topic: str, total: int, *, validate_only: bool = False) -> None:
        more = [NewPartitions(topic, total)]
        result_of(
            self._client.create_partitions(more, validate_only=validate_only, request_timeout=SECONDS)[topic]
        )

    def delete_topic(self, topic: str) -> None:
        result_of(self._client.delete_topics([topic], request_timeout=SECONDS)[topic])

    def alter_topic_config(
        self,
        topic: str,
        config: Mapping[str, str],
        *,
        delete: Iterable[str] = (),
        validate_only: bool = False,
    ) -> None:
        _refuse_cordwoods(config)
        entries = [ConfigEntry(*each, incremental_operation=AlterConfigOpType.SET) for each in config.items()]
        entries += (ConfigEntry(each, "", incremental_operation=AlterConfigOpType.DELETE) for each in delete)
        resource = ConfigResource("topic", topic, incremental_configs=entries)
        asked = self._client.incremental_alter_configs(
            [resource], validate_only=validate_only, request_timeout=SECONDS
        )
        result_of(asked[resource])

    def dry_run_topic_config(
        self, topic: str, config: Mapping[str, str], *, delete: Iterable[str] = ()
    ) -> Reply:
        delete = list(delete)
        overrides = {
            name: value for name, value in self.settings.overrides(topic).items() if name not in delete
        }
        check_topic(only(TOPIC_KEYS, config), BrokerLayers({}))
        with contextlib.suppress(TopicAuthorizationFailed):  # Whoever may only look can still rehearse.
            self.alter_topic_config(topic, config, delete=delete, validate_only=True)
        threats, new = self.settings.threats(topic, overrides | dict(config))
        report = self._loss(
            topic, threats, without_commands(notes_on_settings(ReportFormatter(topic, new, _now_ms())))
        )
        return report | {"topics": [report], "text": f"{DRY_RUN}\n\n{report['text']}"}

    def dry_run_delete_topic(self, topic: str) -> Reply:
        return self._loss(topic, Threats(any_record="The topic would be deleted."), [])

    def explain(
        self,
        topic: str,
        partition: int | None = None,
        *,
        offset: int | None = None,
        key: bytes | None = None,
        group: str | None = None,
    ) -> Reply:
        if (offset, key) != (None, None):
            raise InvalidRequest(
                "A live Kafka does not tell enough to explain one record. Use `cordwood inspect` on a copy "
                "of its files."
            )
        formatter = self._formatter(topic)
        rows = [
            each
            for each in survey(self._cluster, {topic: formatter}, group)[topic]
            if partition in (None, each["partition"])
        ]
        if not rows:
            raise UnknownTopicOrPartition(
                f"Topic {topic!r} has no partition {partition}. Leave --partition out."
            )
        if group is not None and not any(each.get("groups", True) for each in rows):
            raise GroupIdNotFound(
                f"Group {group[:260]!r} has no committed offset in {topic!r}. Check its name."
            )
        return self._addressed(live_topic_report(formatter, rows, all_groups=self._cluster.positions[1]))

    def audit(self, group: str | None = None) -> Reply:
        positions, all_groups = self._cluster.positions
        read = {topic for (topic, _), groups in positions.items() if group in groups}
        names = [
            each.name
            for each in self.describe_topics()
            if not each.internal and (group is None or each.name in read)
        ]
        if group is not None and all_groups and not names:
            raise GroupIdNotFound(
                f"Group {group[:260]!r} has no committed offset. List the groups to find its name."
            )
        self.settings.ask_about(names)
        formatters, notes = {}, []
        for name in names:
            try:
                formatters[name] = self._formatter(name)
            except CordwoodError as error:
                notes.append(
                    {"code": "unknown", "message": f"{name} could not be checked. {error}", "command": None}
                )
        rows = survey(self._cluster, formatters, group, only_close=group is None)
        topics = [(each, rows[name]) for name, each in formatters.items()]
        if sized := sum(each.config.limits[1] is not None for each in formatters.values()):
            message = f"In {sized:,} topic(s) retention.bytes can take records sooner, at an unknown time."
            notes.append({"code": "size-unknown", "message": message, "command": None})
        report = audit_report(_now_ms(), topics, all_groups=all_groups, group=group, notes=notes)
        return self._addressed(report | {"at_most": True})

    def _formatter(self, topic: str) -> ReportFormatter:
        return ReportFormatter(topic, self.settings.config(topic), _now_ms(), of_copy=True)

    def _loss(self, topic: str, threats: Threats, notes: list[Reply]) -> Reply:
        partitions, remarks = bounds(
            self._cluster, topic, threats, _now_ms() + self.settings.check_interval_ms
        )
        notes = notes + [{"code": "loose-bound", "message": each, "command": None} for each in remarks]
        return loss_report(topic, partitions, notes, all_groups=self._cluster.positions[1])

    def _addressed(self, report: Reply) -> Reply:
        """With each command aimed at this cluster."""
        text = json.dumps(report).replace("--bootstrap-server HOST:PORT", json.dumps(self._options)[1:-1])
        return dict(json.loads(text))


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


def _refuse_cordwoods(config: Iterable[str]) -> None:
    if name := next((each for each in config if each.startswith("cordwood.")), None):
        raise InvalidConfig(f"Only Cordwood has {name}, and this is Apache Kafka. Leave it out.")
