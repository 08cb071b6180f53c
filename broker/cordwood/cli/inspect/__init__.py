"""`cordwood inspect`: explains a copy of a Kafka log directory under any settings, without a broker."""

import argparse
import difflib
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from cordwood import forecast
from cordwood.cleaner.planner import CheckIntervals, CompactionState
from cordwood.cli.inspect.kafka_directory import KafkaDirectory, KafkaPartitionFolder, committed_offsets
from cordwood.cli.inspect.settings import CopySettings
from cordwood.config import TopicConfig, resolve_broker, resolve_topic
from cordwood.forecast import Caveats, PartitionSnapshot, Reply, ReportFormatter
from cordwood.metadata.cache import INTERNAL_TOPICS, OFFSETS_TOPIC
from cordwood.platform import SystemClock
from cordwood.storage.checkpoint import STATE_FILE
from cordwood_client.errors import CorruptMessage, GroupIdNotFound, InvalidRequest, UnknownTopicOrPartition
from cordwood_client.tools.arguments import Parser, notice, with_plain_numbers
from cordwood_client.tools.progress import ProgressBar
from cordwood_client.tools.reports import add_json_option, add_subject_options, print_report
from cordwood_client.tools.runner import run

_INTERNAL_TOPICS = INTERNAL_TOPICS | {"__share_group_state"}
_KEEP_EVERYTHING = {"cleanup.policy": "delete", "retention.ms": "-1", "retention.bytes": "-1"}


def main(argv: list[str]) -> int:
    parser = Parser(
        "inspect",
        "Explain a copy of a Kafka log directory, and what given settings would remove from it. It only "
        "reads. Settings come from Kafka's metadata log and server.properties, or are called unknown.",
    )
    parser.add_argument(
        "log_dir", type=Path, metavar="LOG_DIR", help="one of log.dirs, or a partition's folder"
    )
    parser.add_pairs("--config", help="a topic setting, or a broker's log.* setting, to judge by instead")
    parser.add_argument(
        "--server-properties",
        type=Path,
        metavar="FILE",
        help="the broker's file, whose defaults topics inherit",
    )
    parser.add_argument(
        "--metadata-dir", type=Path, metavar="DIR", help="where __cluster_metadata-0 is, if not in LOG_DIR"
    )
    parser.add_argument("--topic", help="only this topic")
    add_subject_options(parser)
    parser.add_argument(
        "--at", type=_moment, metavar="TIME", help="judge as of this time, such as 2031-05-17T09:00Z"
    )
    add_json_option(parser)
    arguments = parser.parse(argv)
    return run(lambda: print_report(_Inspection(arguments).report(), arguments))


def _moment(text: str) -> int:
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a time. Write it as 2031-05-17T09:00Z") from None
    return max(0, int(moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() * 1000))


class _Inspection:
    def __init__(self, arguments: argparse.Namespace) -> None:
        self._arguments = arguments
        self._now_ms = SystemClock().now_ms() if arguments.at is None else arguments.at
        given = with_plain_numbers(arguments.config)
        self._directory = KafkaDirectory(arguments.log_dir)
        self._settings = CopySettings(
            self._directory.root, given, arguments.metadata_dir, arguments.server_properties
        )
        self._layers = self._settings.layers
        self._folders = self._chosen(self._directory.folders)
        if (self._folders[0].path / STATE_FILE).exists():
            notice(
                "Note: this is Cordwood's own directory. Only 'cordwood explain' knows what it has removed."
            )
        asks_of_records = arguments.offset is not None or arguments.key is not None
        self._commit_logs = (
            []
            if asks_of_records
            else [each for each in self._directory.folders if each.topic == OFFSETS_TOPIC]
        )
        self._progress = ProgressBar(
            "Read", sum(each.size_bytes() for each in (*self._commit_logs, *self._folders))
        )
        self._positions: dict[tuple[str, int], dict[str, int]] = {}
        self._resolved: dict[str, tuple[TopicConfig, Caveats]] = {}

    def report(self) -> Reply:
        try:
            self._read_positions()
            if (self._arguments.offset, self._arguments.key, self._arguments.group) != (None, None, None):
                return self._narrow_report()
            topics = [
                self._topic_report(name) for name in dict.fromkeys(each.topic for each in self._folders)
            ]
        finally:
            self._progress.finish()
        totals = {name: sum(each["due"][name] for each in topics) for name in ("records_lost", "bytes_lost")}
        text = "\n\n\n".join(each.pop("text") for each in topics)
        return {"now_ms": self._now_ms, **totals, "topics": topics, "text": text}

    def _chosen(self, folders: Sequence[KafkaPartitionFolder]) -> list[KafkaPartitionFolder]:
        topic, partition = self._arguments.topic, self._arguments.partition
        names = {each.topic for each in folders}
        if topic is not None and topic not in names:
            near = difflib.get_close_matches(topic, names, n=1)
            remedy = f"Did you mean {near[0]!r}?" if near else "Leave out --topic to see them all."
            raise UnknownTopicOrPartition(f"{self._arguments.log_dir} has no topic {topic!r}. {remedy}")
        wanted = {topic} if topic is not None else (names - _INTERNAL_TOPICS) or names
        chosen = [each for each in folders if each.topic in wanted and partition in (None, each.partition)]
        if not chosen:
            raise UnknownTopicOrPartition(
                f"The copy has no partition {partition}. Another broker may hold it."
            )
        return chosen

    def _read_positions(self) -> None:
        for folder in self._commit_logs:
            try:
                view = self._directory.load(folder, self._progress.note).view
                for group, topic, partition, offset in committed_offsets(view):
                    groups = self._positions.setdefault((topic, partition), {})
                    groups.pop(group, None)
                    if offset is not None and offset >= 0:
                        groups[group] = offset
            except CorruptMessage as error:
                notice(f"Note: some groups are left out. {error}")

    def _settings_of(self, topic: str) -> tuple[TopicConfig, Caveats]:
        if topic not in self._resolved:
            folders = [each for each in self._folders if each.topic == topic]
            self._resolved[topic] = self._settings.of(topic, folders)
        return self._resolved[topic]

    def _snapshot(self, folder: KafkaPartitionFolder) -> PartitionSnapshot:
        log = self._directory.load(folder, self._progress.note)
        if log.ignored_bytes:
            notice(f"Note: {folder.path.name} ends in {log.ignored_bytes:,} bytes that hold no whole batch.")
        broker, (config, caveats) = resolve_broker(self._layers), self._settings_of(folder.topic)
        return PartitionSnapshot(
            folder.topic,
            folder.partition,
            log.view,
            config,
            log.producers,
            CompactionState(broker.log_cleaner_backoff_ms, last_round_ms=0),
            CheckIntervals(None, broker),
            self._now_ms,
            self._positions.get((folder.topic, folder.partition), {}),
            caveats=caveats,
        )

    def _ask(self, topic: str, question: Callable[[PartitionSnapshot], Reply]) -> list[Reply]:
        """One partition at a time, so that memory does not grow with the directory."""
        replies = []
        for folder in (each for each in self._folders if each.topic == topic):
            try:
                replies.append(question(self._snapshot(folder)))
            except CorruptMessage as error:
                replies.append({"partition": folder.partition, "error": error.name, "message": str(error)})
        return replies

    def _formatter(self, topic: str) -> ReportFormatter:
        config, caveats = self._settings_of(topic)
        return ReportFormatter(topic, config, self._now_ms, of_copy=True, caveats=caveats)

    def _topic_report(self, topic: str) -> Reply:
        def question(snapshot: PartitionSnapshot) -> Reply:
            untouched = replace(snapshot, config=resolve_topic(_KEEP_EVERYTHING, self._layers))
            due = forecast.partition_loss(untouched, snapshot.config, snapshot.cadence.broker)
            return forecast.partition_outlook(snapshot) | {"due": due}

        return forecast.copy_report(self._formatter(topic), self._ask(topic, question))

    def _narrow_report(self) -> Reply:
        arguments, topic = self._arguments, self._folders[0].topic
        if any(each.topic != topic for each in self._folders):
            raise InvalidRequest("The copy holds several topics. Name one with --topic.")
        formatter = self._formatter(topic)
        if arguments.key is not None:
            found = self._ask(topic, lambda snapshot: forecast.explain_key(snapshot, arguments.key))
            return forecast.key_report(formatter, arguments.key, found)
        if arguments.group is not None:
            if not any(arguments.group in self._positions.get(each[:2], ()) for each in self._folders):
                raise GroupIdNotFound(
                    f"The copy holds no offset of group {arguments.group!r} in {topic!r}. Its part of "
                    f"{OFFSETS_TOPIC} may be on another broker."
                )
            return forecast.group_report(
                formatter, arguments.group, self._ask(topic, forecast.partition_outlook)
            )
        if len(self._folders) > 1:
            raise InvalidRequest(
                f"Each partition of {topic!r} has its own offsets. Name one with --partition."
            )
        return forecast.offset_report(
            formatter, forecast.explain_offset(self._snapshot(self._folders[0]), arguments.offset)
        )
