"""One round of compaction over a log in which each key was written five times."""

import contextlib
from functools import partial

from cordwood.records import Codec, encode_batch, iter_records
from harness import data, load
from harness.contest import contest
from harness.meter import Meter, await_quiet
from harness.report import Sample

_SEGMENT_MS = 1_800_000
ON_REQUEST_ONLY = {"cleanup.policy": "compact", "min.cleanable.dirty.ratio": 1, "segment.ms": _SEGMENT_MS}


@contextlib.contextmanager
def dirty_topic(broker, updates):
    """The updates in closed segments, on disk. Afterwards exactly the last of each key must be left."""
    rolls = bytes(encode_batch([(b"end", b"", data.NOW_MS + _SEGMENT_MS + 1, None)], now_ms=0))
    with broker.topic(config=ON_REQUEST_ONLY) as topic:
        load.fill(topic, [*updates.batches, rolls])
        broker.load_everything()
        await_quiet()
        yield topic
        _check_survivors(topic, updates)


def _check_survivors(topic, updates):
    survivors = 0
    with load.connections(load.Reader, topic) as (reader,):
        for batch in reader.to_the_end():
            for offset, _, key, value, *_ in iter_records(batch):
                if offset < updates.records:
                    assert updates.last_offsets[int(key)] == offset, f"offset {offset} should be gone"
                    assert value == data.value_at(offset, updates.value_size), f"offset {offset} has changed"
                    survivors += 1
    assert survivors == len(updates.last_offsets), "the last value of a key is missing"


def rate(broker, updates):
    with dirty_topic(broker, updates) as topic, Meter(broker.pids) as meter:
        seconds = broker.compact(topic)
    return Sample(updates.records / seconds / 1e6, meter)


def contests(stage):
    for records, value_size, codec, goal in (
        (5_000_000, 100, Codec.NONE, 7),
        (5_000_000, 100, Codec.LZ4, 4),
        (500_000, 1000, Codec.NONE, 3),
    ):
        updates = data.updates(stage.scaled(records), value_size, codec)
        if not stage.quick:
            rate(stage.broker, data.updates(records // 5, value_size, codec))  # Warms the cleaner up.
        title = (
            f"Compact {updates.records:,} records, {len(updates.last_offsets):,} keys, {value_size} B values"
        )
        run, title = partial(rate, stage.broker, updates), title + (", lz4" if codec else "")
        yield contest(run, title, "million records/s", stage.goal(defaults=goal), times=3, warm_ups=0)
