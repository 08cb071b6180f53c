"""Finds, for each partition of a live Kafka, the offset from which a change can remove nothing."""

from confluent_kafka.admin import OffsetSpec

from cordwood.cli.live_kafka.cluster import KafkaCluster, Where
from cordwood.forecast.bounds import PartitionBound, Threats, most_stored_bytes
from cordwood_client.errors import TopicAuthorizationFailed

MAX_READ_BYTES = 64 << 20
"""Of each partition."""
_FIRST_SPAN = 64


def bounds(
    cluster: KafkaCluster, topic: str, threats: Threats, check_ms: int
) -> tuple[list[PartitionBound], list[str]]:
    """As of Kafka's check at `check_ms`. Also returns why any of them is looser than it might be."""
    partitions, remarks = cluster.partitions(topic), [threats.any_record]
    starts = cluster.all_offsets(dict.fromkeys(partitions, OffsetSpec.earliest()))
    ends = cluster.all_offsets(dict.fromkeys(partitions, OffsetSpec.latest()))
    safe = {each: (ends if threats.any_record else starts)[each].offset for each in partitions}
    if threats.older_than_ms is not None and not threats.any_record:
        # A segment goes only if all its records are older, and all before it have gone.
        spec = OffsetSpec.for_timestamp(max(0, check_ms - threats.older_than_ms))
        for each, found in cluster.all_offsets(dict.fromkeys(partitions, spec)).items():
            safe[each] = ends[each].offset if found.offset < 0 else min(found.offset, ends[each].offset)
    for each in partitions if threats.beyond_bytes is not None else ():
        safe[each], remark = _within(cluster, each, safe[each], ends[each].offset, threats.beyond_bytes or 0)
        remarks.append(remark)
    positions = cluster.positions[0]
    found_bounds = [
        PartitionBound(each[1], starts[each].offset, ends[each].offset, safe[each], positions.get(each, {}))
        for each in partitions
    ]
    return found_bounds, list(dict.fromkeys(filter(None, remarks)))


def _within(
    cluster: KafkaCluster, where: Where, lowest: int, end: int, limit_bytes: int
) -> tuple[int, str | None]:
    """Kafka keeps at least the last `limit_bytes`. It tells no sizes, so those records are read."""
    total, span = 0, _FIRST_SPAN
    while end > lowest:
        start = max(lowest, end - span)
        try:
            sizes = [(at, most_stored_bytes(*size)) for at, *size in cluster.record_sizes(where, start, end)]
        except TopicAuthorizationFailed:
            return end, "The records may not be read, so their size is unknown and all are counted."
        for offset, size in reversed([(start - 1, 0), *sizes]):
            # Between two records there may be markers, or batches that compaction has emptied.
            if (total := total + (end - offset - 1) * most_stored_bytes(0) + size) >= limit_bytes:
                return end, None
            end = offset
        end = start
        if total > MAX_READ_BYTES and end > lowest:
            return (
                end,
                "Only the newest 64 MiB of each partition were measured, so all before those are counted.",
            )
        span = max(1, min(4 * span, span * (MAX_READ_BYTES // 4) // max(1, sum(size for _, size in sizes))))
    return lowest, None
