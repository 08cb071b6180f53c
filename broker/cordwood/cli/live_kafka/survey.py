"""Surveys partitions of a live Kafka, from the offsets and timestamps that it will look up."""

from collections.abc import Mapping
from typing import NamedTuple

from confluent_kafka.admin import OffsetSpec

from cordwood.cleaner.entries import Cause
from cordwood.cli.live_kafka.cluster import Found, KafkaCluster, Where
from cordwood.forecast import Reply, ReportFormatter
from cordwood.forecast.audit import warning_ms
from cordwood.forecast.bounds import earliest_expiry
from cordwood.forecast.mistakes import notes_on_timestamp
from cordwood_client.errors import CordwoodError

_PRECISION_MS = 1000


class _Search(NamedTuple):
    """For the highest timestamp up to an offset, which lies between the two."""

    offset: int
    low_ms: int
    high_ms: int


def survey(
    cluster: KafkaCluster,
    formatters: Mapping[str, ReportFormatter],
    group: str | None,
    *,
    only_close: bool = False,
) -> dict[str, list[Reply]]:
    """With `only_close`, a group's time of loss is worked out only if it is near."""
    partitions = [each for topic in formatters for each in cluster.partitions(topic)]
    specs = (
        OffsetSpec.earliest(),
        OffsetSpec.latest(),
        OffsetSpec.for_timestamp(0),
        OffsetSpec.max_timestamp(),
    )
    answers = [cluster.offsets(dict.fromkeys(partitions, spec)) for spec in specs]
    rows = {}
    for where in partitions:
        found = [each[where] for each in answers]
        if failure := next((each for each in found if isinstance(each, CordwoodError)), None):
            rows[where] = {"partition": where[1], "error": failure.name, "message": str(failure)}
        else:
            positions = {
                name: at for name, at in cluster.positions[0].get(where, {}).items() if group in (None, name)
            }
            rows[where] = _row(
                formatters[where[0]],
                where[1],
                positions,
                *(each for each in found if isinstance(each, Found)),
            )
    _add_loss_times(cluster, formatters, rows, only_close)
    return {topic: [rows[each] for each in cluster.partitions(topic)] for topic in formatters}


def _row(formatter: ReportFormatter, index: int, positions: Mapping[str, int], *found: Found) -> Reply:
    (start, _), (end, _), first, newest = found
    dated = [each for each in (first, newest) if start < end and each.offset >= 0 and each.timestamp_ms >= 0]
    first_ms, newest_ms = (dated[at].timestamp_ms if dated else None for at in (0, -1))
    return {
        "partition": index,
        "start_offset": start,
        "end_offset": end,
        "records": end - start,
        "first_ms": first_ms,
        "newest_ms": newest_ms,
        "removal_at_ms": earliest_expiry(formatter.config, first_ms),
        "groups": {
            group: {
                "offset": offset,
                "lag": max(0, end - max(offset, start)),
                "expired_unread": max(0, start - offset),
                "loss_at_ms": None,
                "loss_by": None,
            }
            for group, offset in positions.items()
        },
        "notes": [note for each in dated for note in notes_on_timestamp(formatter, index, *each)],
    }


def _add_loss_times(
    cluster: KafkaCluster,
    formatters: Mapping[str, ReportFormatter],
    rows: Mapping[Where, Reply],
    only_close: bool,
) -> None:
    expiring = {where: row for where, row in rows.items() if row.get("removal_at_ms") and row["groups"]}
    close_below = {where: row["end_offset"] for where, row in expiring.items()}
    if only_close:
        specs = {
            where: OffsetSpec.for_timestamp(_close_before_ms(formatters[where[0]])) for where in expiring
        }
        for where, found in cluster.offsets(specs).items():
            if isinstance(found, Found) and found.offset >= 0:
                close_below[where] = found.offset
    waiting = {
        where: [
            each
            for each in row["groups"].values()
            if max(each["offset"], row["start_offset"]) < close_below[where]
        ]
        for where, row in expiring.items()
    }
    # A request may name a partition once, so its groups take turns.
    while turn := {where: positions.pop() for where, positions in waiting.items() if positions}:
        searches = {
            where: _Search(each["offset"], rows[where]["first_ms"], rows[where]["newest_ms"])
            for where, each in turn.items()
        }
        for where, timestamp_ms in _highest_timestamps(cluster, searches).items():
            at_ms = earliest_expiry(formatters[where[0]].config, timestamp_ms)
            turn[where] |= {"loss_at_ms": at_ms, "loss_by": Cause.TIME.value if at_ms else None}


def _close_before_ms(formatter: ReportFormatter) -> int:
    config = formatter.config
    return max(0, formatter.now_ms - (config.retention_ms or 0) + warning_ms(config, Cause.TIME))


def _highest_timestamps(cluster: KafkaCluster, searches: dict[Where, _Search]) -> dict[Where, int]:
    """By bisection, all partitions at once. A result may be too early, and is never too late."""
    while middles := {
        where: (each.low_ms + each.high_ms + 1) // 2
        for where, each in searches.items()
        if each.high_ms - each.low_ms > _PRECISION_MS
    }:
        for where, found in cluster.offsets(
            {each: OffsetSpec.for_timestamp(ms) for each, ms in middles.items()}
        ).items():
            search = searches[where]
            if isinstance(found, Found) and 0 <= found.offset <= search.offset:
                searches[where] = search._replace(low_ms=max(found.timestamp_ms, middles[where]))
            else:
                searches[where] = search._replace(high_ms=middles[where] - 1)
    return {where: each.low_ms for where, each in searches.items()}
