"""`/metrics`. docs/monitoring.md describes each series. This module is imported at the first scrape."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple, TypeVar

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from cordwood.service import Service
from cordwood.service.access import CLUSTER, Principal, may_see
from cordwood.service.monitoring.monitor import GroupReading, LogReading, ReplicaReading, StartReading
from cordwood.service.monitoring.removals import CAUSES, Removed
from cordwood.service.monitoring.traffic import LATENCY_BOUNDS, Latency, Volume
from cordwood.service.topics import LogDir
from cordwood_client.version import VERSION

T = TypeVar("T")
Table = Sequence[tuple[str, str, Callable[[T], float | None]]]
"""Name, help and value. A value of None leaves the series out."""

_LOG_GAUGES: Table[LogReading] = (
    ("log_size_bytes", "Bytes in the replica's segment files.", lambda log: log.size_bytes),
    ("log_segments", "Segments of the replica.", lambda log: log.segments),
    ("log_start_offset", "The first readable offset.", lambda log: log.start_offset),
    ("log_end_offset", "The offset that the next record will get.", lambda log: log.end_offset),
    (
        "log_uncompacted_offsets",
        "Offsets that compaction has yet to cover.",
        lambda log: log.uncompacted_offsets,
    ),
    (
        "log_tombstone_holdback_offsets",
        "Compacted offsets whose tombstones must stay until the slowest replica has compacted them too.",
        lambda log: log.tombstone_holdback_offsets,
    ),
    ("log_removal_paused", "Whether all removal is paused.", lambda log: log.paused),
    ("log_held_offsets", "Offsets that some holding group has not committed.", lambda log: log.held_offsets),
    ("log_hold_known", "Whether the holding groups' positions are known.", lambda log: log.hold_known),
    (
        "log_hold_fullness_ratio",
        "What is held, as a share of the size limit at which writes are refused.",
        lambda log: log.hold_fullness,
    ),
)
_START_GAUGES: Table[StartReading] = (
    (
        "log_oldest_record_age_seconds",
        "Age of the first readable batch.",
        lambda it: _seconds(it.oldest_age_ms),
    ),
    ("log_removed_bytes", "Bytes of removed batches that are still on disk.", lambda it: it.removed_bytes),
    ("log_reclaim_seconds", "Time until those are freed.", lambda it: _seconds(it.ms_until_off_disk)),
)
_DISK_GAUGES: Table[LogDir] = (
    ("disk_total_bytes", "The size of the data directory's file system.", lambda it: it.disk.total_bytes),
    ("disk_free_bytes", "The space that is free on it.", lambda it: it.disk.usable_bytes),
    ("disk_budget_bytes", "The most that the data directory may take.", lambda it: it.disk.budget_bytes),
    ("disk_used_bytes", "What the data directory takes, under a budget.", lambda it: it.disk.used_bytes),
    ("set_aside_items", "Folders and files that are part of no log.", lambda it: len(it.set_aside)),
    ("set_aside_bytes", "What those take.", lambda it: sum(each.size_bytes for each in it.set_aside)),
)
_REPLICA_GAUGES: Table[ReplicaReading] = (
    ("replica_leader", "Whether this broker leads the partition.", lambda it: it.leading),
    ("replica_offline", "Whether a disk failure has taken the replica out of use.", lambda it: it.offline),
    ("replica_damaged", "Whether damage was found in the replica.", lambda it: it.damaged),
    (
        "partition_in_sync_replicas",
        "Replicas that are in sync, as the leader sees it.",
        lambda it: len(it.state.isr) if it.leading else None,
    ),
    (
        "partition_under_replicated",
        "Whether a replica is out of sync, as the leader sees it.",
        lambda it: it.state.is_under_replicated if it.leading else None,
    ),
)
_GROUP_GAUGES: Table[GroupReading] = (
    ("group_lag_offsets", "Readable offsets that the group has not committed.", lambda it: it.lag),
    (
        "group_expired_offsets",
        "How far the group's commit lies before the start of the log.",
        lambda it: it.expired_offsets,
    ),
    (
        "group_time_to_loss_seconds",
        "Time until a limit removes the first record that the group has not read.",
        lambda it: _seconds(min(it.ms_until_loss.values(), default=None)),
    ),
)
_LIMIT_GAUGES: Table[tuple[GroupReading, str]] = (
    (
        "group_time_to_limit_seconds",
        "Time until this limit removes the first record that the group has not read.",
        lambda it: _seconds(it[0].ms_until_loss.get(it[1])),
    ),
    (
        "group_headroom_bytes",
        "What can still be written before this size limit does.",
        lambda it: it[0].headroom_bytes.get(it[1]),
    ),
)


class _TopicTotals(NamedTuple):
    name: str
    written: Volume
    read: Volume
    removed: Removed


_TOPIC_COUNTERS: Table[_TopicTotals] = (
    ("produced_records", "Records that clients wrote.", lambda it: it.written.count),
    ("produced_bytes", "Bytes that clients wrote, as stored.", lambda it: it.written.size_bytes),
    ("fetches", "Reads of a partition that gave a client data.", lambda it: it.read.count),
    ("fetched_bytes", "Bytes that clients read, as stored.", lambda it: it.read.size_bytes),
    (
        "expired_on_arrival_records",
        "Removed records that were already past retention.ms when they were written.",
        lambda it: it.removed.expired_on_arrival,
    ),
    (
        "hold_overflow_records",
        "Records in removals for which a hold gave way to a size limit.",
        lambda it: it.removed.despite_hold,
    ),
)


async def scrape(service: Service, principal: Principal) -> bytes:
    """Only the readings are taken on the event loop. The series, which grow with them, are built off it."""
    readings = await service.monitor.replicas(principal)
    log_dirs = [((), await service.topics.log_dir(principal))] if may_see(principal, CLUSTER) else []
    disk = _families(GaugeMetricFamily, _DISK_GAUGES, (), log_dirs)
    scraped = _Scrape(
        [*_broker_metrics(service, principal), *disk], _topic_totals(service, principal), readings
    )
    registry = CollectorRegistry()
    registry.register(scraped)
    return await service.env.threads.run(_render, registry)


def _render(registry: CollectorRegistry) -> bytes:
    ProcessCollector(registry=registry)
    return generate_latest(registry)


class _Scrape(Collector):
    def __init__(
        self, broker: list[Metric], topics: list[_TopicTotals], replicas: list[ReplicaReading]
    ) -> None:
        self._broker, self._topics, self._replicas = broker, topics, replicas

    def collect(self) -> Iterator[Metric]:
        replicas = [((each.topic.name, str(each.partition)), each) for each in self._replicas]
        logs = [(labels, each.log) for labels, each in replicas if each.log]
        groups = [((*labels, group.group), group) for labels, each in replicas for group in each.groups]
        topics = [((each.name,), each) for each in self._topics]
        yield from self._broker
        yield from _families(CounterMetricFamily, _TOPIC_COUNTERS, ("topic",), topics)
        yield from self._removals({(topic, group) for (topic, _, group), _ in groups})
        yield from _families(GaugeMetricFamily, _LOG_GAUGES, ("topic", "partition"), logs)
        starts = [(labels, each.start) for labels, each in replicas if each.start]
        yield from _families(GaugeMetricFamily, _START_GAUGES, ("topic", "partition"), starts)
        yield from _families(GaugeMetricFamily, _REPLICA_GAUGES, ("topic", "partition"), replicas)
        yield from _families(GaugeMetricFamily, _GROUP_GAUGES, ("topic", "partition", "group"), groups)
        limits = [
            ((*labels, limit), (group, limit))
            for labels, group in groups
            for limit in {**group.ms_until_loss, **group.headroom_bytes}
        ]
        yield from _families(
            GaugeMetricFamily, _LIMIT_GAUGES, ("topic", "partition", "group", "limit"), limits
        )
        failing = sum(log.cleaner_failing for _, log in logs)
        delay_ms = max((log.cleaner_delay_ms for _, log in logs), default=0)
        yield _gauge(
            "cleaner_failing_partitions", "Replicas whose cleaning failed and awaits a retry.", failing
        )
        yield _gauge(
            "cleaner_delay_seconds", "How long the most overdue replica has waited.", delay_ms / 1000
        )

    def _removals(self, readers: set[tuple[str, str]]) -> Iterator[Metric]:
        """Each series starts at 0, since Prometheus sees no increase in one that appears with a value."""
        by_cause = ("topic", "reason")
        records = CounterMetricFamily("cordwood_removed_records", "Records removed.", labels=by_cause)
        sizes = CounterMetricFamily("cordwood_removed_bytes", "Bytes removed.", labels=by_cause)
        unread = CounterMetricFamily(
            "cordwood_expired_unread_records",
            "Records removed before the group had read them.",
            labels=("topic", "group"),
        )
        lost = dict.fromkeys(sorted(readers), 0)
        for name, _, _, removed in self._topics:
            for cause in CAUSES:
                records.add_metric((name, cause.value), removed.records[cause])
                sizes.add_metric((name, cause.value), removed.size_bytes[cause])
            lost.update(((name, group), count) for group, count in removed.unread.copy().items())
        for labels, count in lost.items():
            unread.add_metric(labels, count)
        yield from (records, sizes, unread)


def _topic_totals(service: Service, principal: Principal) -> list[_TopicTotals]:
    written, read = service.writes.traffic.by_topic_id, service.reads.traffic.by_topic_id
    removed = service.monitor.removed.by_topic_id
    return [
        _TopicTotals(topic.name, written[topic.id], read[topic.id], removed[topic.id])
        for topic, _ in service.topics.all(principal)
    ]


def _broker_metrics(service: Service, principal: Principal) -> Iterator[Metric]:
    broker = service.monitor.broker(principal)
    info = GaugeMetricFamily("cordwood_info", "This broker.", labels=("version", "node_id", "mode"))
    info.add_metric((VERSION, str(service.config.node_id), broker.mode), 1)
    yield info
    yield _histogram(
        "produce", "From a write's arrival until it can be answered.", service.writes.traffic.latency
    )
    yield _histogram(
        "fetch", "Time to read the data of a fetch, without its wait.", service.reads.traffic.latency
    )
    yield _gauge("disk_full", "Whether the disk refused a write and still lacks room.", broker.disk_full)
    yield _gauge("erasures_pending", "Erasures that some broker has yet to carry out.", broker.erasures)
    yield _gauge("undoable_changes", "Changes that can still be undone.", broker.undoables)
    throttled = CounterMetricFamily(
        "cordwood_throttled_seconds", "Pauses that quotas imposed on clients.", labels=("quota",)
    )
    for quota, seconds in service.quotas.throttled_seconds.items():
        throttled.add_metric((quota,), seconds)
    yield throttled
    yield _gauge("cleaner_up", "Whether the cleaner's thread runs.", broker.cleaner_up)
    yield CounterMetricFamily(
        "cordwood_cleaner_failures", "Failed attempts to clean.", broker.cleaner_failures
    )
    yield _gauge("clock_offset_seconds", "How far the clock was advanced.", broker.clock_offset_ms / 1000)
    yield _gauge("controller", "Whether this broker is the controller.", broker.is_controller)
    yield _gauge(
        "metadata_connected", "Whether etcd answers this broker and takes writes.", broker.metadata_connected
    )
    yield _gauge("brokers_running", "Brokers that are running.", broker.brokers_running)
    yield _gauge(
        "offline_partitions", "Partitions of the whole cluster without a leader.", broker.offline_partitions
    )


def _families(
    kind: type[GaugeMetricFamily | CounterMetricFamily],
    table: Table[T],
    label_names: Sequence[str],
    rows: Sequence[tuple[Sequence[str], T]],
) -> Iterator[Metric]:
    for name, meaning, value_of in table:
        family = kind(f"cordwood_{name}", meaning, labels=label_names)
        for labels, row in rows:
            if (value := value_of(row)) is not None:
                family.add_metric(labels, value)
        yield family


def _gauge(name: str, meaning: str, value: float) -> Metric:
    return GaugeMetricFamily(f"cordwood_{name}", meaning, value)


def _histogram(name: str, meaning: str, latency: Latency) -> Metric:
    buckets = list(
        zip([*map(str, map(float, LATENCY_BOUNDS)), "+Inf"], accumulate(latency.counts), strict=True)
    )
    return HistogramMetricFamily(f"cordwood_{name}_latency_seconds", meaning, buckets, latency.total_seconds)


def _seconds(ms: int | None) -> float | None:
    return None if ms is None else ms / 1000
