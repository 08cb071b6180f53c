"""Which records compaction keeps, when it runs, and what the batches and segments look like afterwards."""

import random

from interop.parity.batches import DAY, HOUR, MINUTE, sized
from interop.parity.scenario import scenario
from interop.parity.side import wall_ms

RATIO = "min.cleanable.dirty.ratio"


def next_round(topic, record):
    """Close the active segment, which gives the cleaner something dirty, and wait for it."""
    topic.roll(record)
    topic.side.settle()


@scenario
def test_the_highest_offset_of_each_key_stays(side):
    topic = side.topic()
    headers = [("h", b"1")]
    topic.write("a=1", ("b=1", topic.clock + 9), "=1", "A=1", headers=headers)
    topic.roll("a=2", ("b=2", 5), "=2", headers=headers)
    topic.roll("a=3", "a=4")
    topic.compact()
    side.reaches(topic.records, {3: "A=1", 4: "a=2", 5: "b=2", 6: "=2", 7: "a=3", 8: "a=4"})
    assert topic.bounds() == (0, 9)
    first, second, _ = topic.batches()
    assert (first.outline, first.max_timestamp) == ((0, 3, ["A=1"]), first.records[0].timestamp)
    assert (second.records[1].timestamp, second.records[1].headers) == (5, [(b"h", b"1")])


@scenario
def test_the_active_segment_is_never_compacted(side):
    topic = side.topic({"cleanup.policy": "compact", "max.compaction.lag.ms": 1000})
    topic.write("k=1")
    topic.write("k=2")
    side.settle()
    assert topic.records() == {0: "k=1", 1: "k=2"}
    topic.roll("other=1")
    side.reaches(topic.records, {1: "k=2", 2: "other=1"})


@scenario
def test_a_hundred_writes_of_three_keys(side):
    topic = side.topic()
    for number in range(100):
        topic.write(f"{number % 3}={number}")
    topic.roll("end=1")
    topic.compact()
    side.reaches(topic.records, {97: "1=97", 98: "2=98", 99: "0=99", 100: "end=1"})
    assert topic.bounds() == (0, 101)


@scenario
def test_each_partition_is_compacted_alone(side):
    first = side.topic(partitions=2)
    second = first.partition(1)
    first.write("k=0", "k=1")
    second.write("k=0", "k=null")
    for partition in (first, second):
        partition.roll("end=1")
    first.compact({"delete.retention.ms": 0})
    side.settle()
    assert (first.records(), second.records()) == ({1: "k=1", 2: "end=1"}, {1: "k=null", 2: "end=1"})


@scenario
def test_the_minimum_lag_holds_whole_segments_back(side):
    topic = side.topic()
    topic.write("a=1", "a=2")
    topic.write("a=3", "b=1", at=side.now - 10 * HOUR)
    topic.write("b=2", at=side.now - 9 * HOUR - 10 * MINUTE)
    topic.write("end=1", at=side.now)
    topic.compact({"min.compaction.lag.ms": 9 * HOUR + 40 * MINUTE})
    side.settle()
    assert list(topic.records()) == [1, 2, 3, 4, 5]
    topic.alter({"min.compaction.lag.ms": 9 * HOUR})
    side.reaches(topic.records, {2: "a=3", 4: "b=2", 5: "end=1"})


@scenario
def test_the_dirty_ratio_must_be_exceeded(side):
    topic = side.topic()
    topic.write(sized(300, "a"))
    topic.roll(sized(100, "a"))
    topic.compact({RATIO: 0.25})
    side.settle()
    next_round(topic, "end=1")
    assert list(topic.records()) == [0, 1, 2]
    topic.alter({RATIO: 0.249})
    side.reaches(lambda: list(topic.records()), [1, 2])


@scenario
def test_a_ratio_of_one_leaves_only_the_maximum_lag(side):
    topic = side.topic()
    topic.write("k=1", "k=2")
    topic.roll("end=1")
    topic.compact({RATIO: 1, "max.compaction.lag.ms": 3 * DAY})
    side.settle()
    assert list(topic.records()) == [0, 1, 2]
    topic.alter({"max.compaction.lag.ms": DAY})
    side.reaches(topic.records, {1: "k=2", 2: "end=1"})


@scenario
def test_a_tombstone_takes_two_rounds(side):
    topic = side.topic()
    topic.write("a=1", "a=null")
    topic.write("b=")
    topic.roll("c=1")
    before = wall_ms()
    topic.compact({"delete.retention.ms": 100})
    side.reaches(topic.records, {1: "a=null", 2: "b=", 3: "c=1"})
    stamped = topic.batches()[0]
    assert before + 100 <= stamped.horizon <= wall_ms() + 100
    assert stamped.records[0].timestamp == side.now - 2 * DAY
    side.wait_past(stamped.horizon)
    side.settle()
    assert 1 in topic.records()
    topic.roll("d=1")
    side.reaches(topic.records, {2: "b=", 3: "c=1", 4: "d=1"})


@scenario
def test_only_kafka_keeps_a_horizon_once_its_tombstones_are_gone(side):
    topic = side.topic()
    topic.write("a=null", "b=1")
    topic.roll("a=back")
    topic.compact()
    side.settle()
    next_round(topic, "end=1")
    side.differs(lambda: topic.batches()[0].horizon is None, kafka=False, cordwood=True)
    with side.unrecorded():
        assert topic.records() == {1: "b=1", 2: "a=back", 3: "end=1"}


@scenario
def test_a_horizon_never_moves_and_a_new_value_does_not_wait_for_it(side):
    topic = side.topic()
    topic.write("a=null", "b=null", codec="lz4")
    topic.roll("b=back")
    topic.compact()
    side.settle()
    horizon = topic.batches()[0].horizon
    assert horizon > side.now + 23 * HOUR
    topic.alter({"delete.retention.ms": 0})
    next_round(topic, "end=1")
    assert topic.records() == {0: "a=null", 2: "b=back", 3: "end=1"}
    assert topic.batches()[0].horizon == horizon


@scenario
def test_records_without_keys_from_before_the_policy_are_dropped(side):
    topic = side.topic()
    topic.write("null=1", "k=1", "null=null")
    topic.roll("null=2")
    topic.compact()
    assert topic.produce("null=3").error == "invalid_record"
    side.reaches(topic.records, {1: "k=1", 3: "null=2"})


@scenario
def test_a_rebuilt_batch_keeps_its_offsets_codec_and_producer(side):
    topic = side.topic()
    codecs = ["none", "gzip", "snappy", "lz4", "zstd"]
    for number, codec in enumerate(codecs):
        topic.write("gone=1", f"{codec}=1", "gone=2", codec=codec, producer=(7, 2, 3 * number))
    topic.write("gone=3")
    topic.roll("end=1")
    topic.compact({"compression.type": "gzip"})
    side.reaches(lambda: list(topic.records()), [1, 4, 7, 10, 13, 15, 16])
    assert [(b.first, b.last, b.codec, b.producer) for b in topic.batches()[:5]] == [
        (3 * number, 3 * number + 2, codec, (7, 2, 3 * number)) for number, codec in enumerate(codecs)
    ]


@scenario
def test_log_append_time_survives(side):
    topic = side.topic({"message.timestamp.type": "LogAppendTime", "internal.segment.bytes": 100})
    topic.write("a=1", "a=2", "b=null")
    topic.write("end=1")
    appended_at = topic.batches()[0].appended_at
    topic.compact()
    side.reaches(topic.records, {1: "a=2", 2: "b=null", 3: "end=1"})
    assert topic.batches()[0].appended_at == appended_at


@scenario
def test_a_producers_last_batch_leaves_its_header(side):
    topic = side.topic({"segment.ms": 1})
    topic.write("a=1", at=side.now, producer=(7, 0, 0))
    topic.write("a=2", "b=2", at=side.now, codec="gzip", producer=(7, 0, 1))
    topic.write("a=3", "b=3", at=side.now, producer=(8, 0, 0))
    topic.write("c=1", at=side.now + 10)
    topic.compact()
    side.reaches(topic.outline, [(1, 2, []), (3, 4, ["a=3", "b=3"]), (5, 5, ["c=1"])])
    empty = topic.batches()[0]
    assert (empty.size, empty.codec, empty.producer, empty.max_timestamp) == (61, "none", (7, 0, 1), side.now)
    assert topic.write("a=2", "b=2", at=side.now, producer=(7, 0, 1)) == 1
    topic.write("d=1", at=side.now + 20, producer=(7, 0, 3))
    side.reaches(lambda: topic.batches()[0].first, 3)


@scenario
def test_an_emptied_batch_goes_when_readers_have_another_to_reach(side):
    topic = side.topic()
    topic.write("null=1")
    topic.write("null=2", "null=3")
    topic.roll("a=1")
    topic.compact()
    side.reaches(topic.outline, [(3, 3, ["a=1"])])
    assert (topic.bounds(), topic.segments()) == ((0, 4), [0, 3])


@scenario
def test_segments_merge_by_their_sizes_before_the_round(side):
    topic = side.topic({"internal.segment.bytes": 1000})
    for key, size in (("a", 600), ("b", 400), ("a", 700), ("c", 400), ("a", 100), ("d", 100)):
        topic.roll(sized(size, key))
    topic.compact()
    side.settle()
    assert (topic.segments(), topic.size()) == ([0, 2, 3, 5], 1000)
    next_round(topic, "end=1")
    assert topic.segments() == [0, 6]


@scenario
def test_turning_compaction_off_and_on(side):
    topic = side.topic()
    topic.write(sized(2000, "big"), "a=1", "a=2", "b=null")
    topic.roll("a=3")
    topic.compact({RATIO: 0.5})
    side.reaches(lambda: list(topic.records()), [0, 2, 3, 4])
    topic.alter({"cleanup.policy": "delete"})
    next_round(topic, "null=allowed")
    topic.compact()
    side.settle()
    assert list(topic.records()) == [0, 2, 3, 4, 5], "what was clean is still known to be"


@scenario
def test_retention_goes_by_the_batches_that_survive(side):
    topic = side.topic({"internal.segment.bytes": 200})
    topic.write("only=1", ("k=1", side.now))
    topic.write(sized(200, "k"), at=side.now)
    topic.write("end=1", at=side.now)
    topic.alter({"retention.ms": DAY})
    side.settle()
    assert topic.bounds() == (0, 4)
    topic.compact({"cleanup.policy": "compact,delete"})
    side.reaches(topic.bounds, (2, 4))


@scenario
def test_a_round_starts_at_the_log_start(side):
    topic = side.topic()
    topic.write("a=1", "b=1", "b=2", "a=2", "a=3")
    topic.roll("end=1")
    topic.delete_records(3)
    topic.compact({"cleanup.policy": "compact,delete"})
    side.reaches(topic.records, {4: "a=3", 5: "end=1"})
    assert topic.outline()[0] == (0, 4, ["b=1", "b=2", "a=3"])


@scenario
def test_more_keys_than_the_map_holds(side):
    topic = side.topic()
    keys = 50_000
    for value in "12":
        for first in range(0, keys, 10_000):
            topic.roll(*(f"{key}={value}" for key in range(first, first + 10_000)))
    topic.roll("end=1")
    topic.compact()
    side.reaches(lambda: topic.offset(0)[1], keys)
    assert [len(stored.records) for stored in topic.batches()] == [10_000] * 5 + [1]


def random_rounds(side, seed, tombstone_ms):
    chance = random.Random(seed)
    topic = side.topic({"internal.segment.bytes": 3000, "delete.retention.ms": tombstone_ms})
    latest, sequences = {}, {7: 0, 8: 0}
    for _ in range(4):
        topic.alter({"cleanup.policy": "delete"})
        for _ in range(25):
            values = ["null", "", "v" * chance.randrange(90)]
            records = [f"{chance.randrange(12)}={chance.choice(values)}" for _ in range(chance.randint(1, 4))]
            producer = chance.choice([-1, -1, 7, 8])
            identity = (producer, 0, sequences[producer]) if producer > 0 else (-1, -1, -1)
            sequences[producer] = identity[2] + len(records)
            topic.write(*records, at=side.now, producer=identity)
            latest.update(record.split("=") for record in records)
        topic.write(sized(3000, "roll"), at=side.now)
        topic.compact()
        side.settle()
        kept = [text.split("=") for text in topic.records().values() if not text.startswith("roll")]
        assert len(kept) == len(dict(kept))
        assert {k: v for k, v in kept if v != "null"} == {k: v for k, v in latest.items() if v != "null"}


@scenario
def test_random_rounds_with_lasting_tombstones(side):
    random_rounds(side, 1, DAY)


@scenario
def test_random_rounds_with_expiring_tombstones(side):
    random_rounds(side, 2, 0)
