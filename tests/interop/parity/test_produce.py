"""What a produce request is refused for, what is stored, and when a segment rolls."""

import itertools
import random

from cordwood.records.header import CONTROL, LOG_APPEND_TIME
from interop.parity.batches import DAY, HOUR, MINUTE, SECOND, batch, sized
from interop.parity.scenario import scenario
from interop.parity.side import OK, Topic, wall_ms
from support.record_batches import altered, flipped

CODECS = ["none", "gzip", "snappy", "lz4", "zstd"]


@scenario
def test_records_are_stored_as_sent(side):
    topic = side.topic()
    headers = [("h", b"1"), ("h", None), ("", b"")]
    for codec in CODECS:
        topic.write("a=1", "null=2", ("b=null", topic.clock - 5), "=", codec=codec, headers=headers)
    stored = topic.batches()
    assert [each.codec for each in stored] == CODECS
    assert stored[4].outline == (16, 19, ["a=1", "null=2", "b=null", "="])
    assert stored[4].records[2].headers == [(b"h", b"1"), (b"h", None), (b"", b"")]


@scenario
def test_every_version_and_level_of_acks(side):
    topic = side.topic()
    good = batch("k=v", at=topic.clock)
    assert [topic.send(good, version=version).offset for version in range(3, 10)] == list(range(7))
    assert topic.send(good, acks=1).offset == 7
    assert topic.send(good, acks=2).error == "invalid_required_acks"
    data = [{"name": topic.name, "partition_data": [{"index": 0, "records": good}]}]
    side.wire.send("produce", 9, acks=0, topic_data=data)
    side.reaches(topic.bounds, (0, 9))
    zstd = batch("k=v", at=1, codec="zstd")
    side.differs(lambda: topic.send(zstd, version=6).error, kafka="unsupported_compression_type", cordwood=OK)


@scenario
def test_a_missing_partition(side):
    topic = side.topic()
    for missing in (topic.partition(1), topic.partition(-1), Topic(side, side.name())):
        assert missing.produce("k=v").error == "unknown_topic_or_partition"
        assert missing.fetch(0).error == "unknown_topic_or_partition"
        assert missing.offset(-1)[0] == "unknown_topic_or_partition"
        assert missing.delete_records(0) == ("unknown_topic_or_partition", -1)


@scenario
def test_malformed_batches_are_refused_whole(side):
    topic = side.topic()
    good = batch("a=1", "b=2", at=topic.clock)
    refusals = {
        "two batches": (good + good, "invalid_record"),
        "no batch": (b"", "invalid_record"),
        "old format": (altered(good, magic=1), "invalid_record"),
        "base offset": (altered(good, base_offset=5), "invalid_record"),
        "checksum": (flipped(good, len(good) - 2), "corrupt_message"),
        "no records": (altered(good, record_count=0), "invalid_record"),
        "count and offsets disagree": (altered(good, last_offset_delta=2), "invalid_record"),
        "fewer records than counted": (altered(good, record_count=3, last_offset_delta=2), "invalid_record"),
        "more records than counted": (altered(good, record_count=1, last_offset_delta=0), "invalid_record"),
        "control": (altered(good, attributes=CONTROL), "invalid_record"),
        "no sequence": (altered(good, producer_id=5, producer_epoch=0), "invalid_record"),
    }
    errors = {fault: topic.send(data).error for fault, (data, _) in refusals.items()}
    assert errors == {fault: error for fault, (_, error) in refusals.items()}
    assert topic.bounds() == (0, 0)


@scenario
def test_more_in_sync_replicas_than_replicas_is_no_obstacle(side):
    assert side.topic({"min.insync.replicas": 2}).write("k=v") == 0


@scenario
def test_size_limits(side):
    topic = side.topic({"max.message.bytes": 500})
    assert topic.write(sized(500)) == 0
    too_large = batch(sized(501), at=topic.clock)
    assert topic.send(too_large).error == "message_too_large"
    assert topic.send(flipped(too_large, 400)).error == "message_too_large"
    assert topic.write(sized(5000), codec="gzip") == 1
    topic.alter({"compression.type": "uncompressed"})
    assert topic.produce(sized(5000), codec="gzip").error == "message_too_large"
    small_segments = side.topic({"internal.segment.bytes": 300})
    assert small_segments.produce(sized(301)).error == "record_list_too_large"
    assert small_segments.write(sized(300)) == 0


@scenario
def test_a_compacted_topic_needs_keys(side):
    for policy in ("compact", "compact,delete"):
        topic = side.topic({"cleanup.policy": policy})
        for codec in ("none", "lz4"):
            refused = topic.produce("a=1", "null={}", "b=2", "null=3", codec=codec)
            assert refused.error == "invalid_record"
            assert refused.bad_records == [1, 3]
            assert (
                f"Compacted topic cannot accept message without key in topic partition {topic.name}-0"
                in refused.message
            )
        assert topic.send(batch("null=v", at=topic.clock), version=7).error == "invalid_record"
        assert topic.write("=an empty key") == 0


@scenario
def test_timestamp_limits(side):
    topic = side.topic(
        {"message.timestamp.before.max.ms": DAY, "cleanup.policy": "compact", "segment.ms": 9 * DAY}
    )
    refused = topic.produce("a=1", ("b=2", side.now - DAY - SECOND), at=side.now)
    assert refused.error == "invalid_timestamp"
    assert refused.bad_records == [1]
    assert topic.produce("a=1", at=side.now + 2 * HOUR).error == "invalid_timestamp"
    both = topic.produce("null=1", ("b=2", 5), at=side.now)
    assert both.error == "invalid_timestamp"
    assert both.bad_records == [0, 1]
    assert [topic.write("a=1", at=at) for at in (side.now - 23 * HOUR, side.now + 59 * MINUTE, -1)] == [
        0,
        1,
        2,
    ]


@scenario
def test_create_time_recomputes_the_newest_timestamp(side):
    topic = side.topic()
    for codec in ("none", "gzip"):
        sent = batch(("a=1", 2000), ("b=2", 3000), ("c=3", 1000), at=0, codec=codec)
        assert topic.send(altered(sent, max_timestamp=7)).append_time is None
    assert [stored.max_timestamp for stored in topic.batches()] == [3000, 3000]


@scenario
def test_log_append_time(side):
    topic = side.topic({"message.timestamp.type": "LogAppendTime", "message.timestamp.before.max.ms": 0})
    before = wall_ms()
    replies = [topic.produce("a=1", "b=2", at=5, codec=codec) for codec in ("none", "snappy")]
    for reply, stored in zip(replies, topic.batches(), strict=True):
        assert before <= stored.appended_at <= wall_ms()
        assert abs(reply.append_time - stored.appended_at) < SECOND  # kio may drop milliseconds.
    assert topic.send(altered(batch("a=1", at=5), attributes=LOG_APPEND_TIME)).error == "invalid_timestamp"


@scenario
def test_the_topic_chooses_the_codec(side):
    for chosen in ("uncompressed", *CODECS[1:]):
        topic = side.topic({"compression.type": chosen})
        for sequence, codec in enumerate(CODECS):
            topic.write("k=" + "v" * 200, codec=codec, producer=(1, 0, sequence))
        assert {stored.codec for stored in topic.batches()} == {chosen.replace("uncompressed", "none")}


@scenario
def test_a_roll_by_size(side):
    topic = side.topic({"internal.segment.bytes": 1000})
    for size in (400, 600, 100, 901, 99, 1000):
        topic.write(sized(size))
    assert topic.segments() == [0, 2, 3, 5]
    assert topic.size() == 3100


@scenario
def test_a_roll_by_time_goes_by_the_records_and_needs_an_append(side):
    topic = side.topic({"segment.ms": 100})
    topic.write(("a=1", 900), ("a=2", 1000), at=0)
    side.settle()
    assert topic.segments() == [0]
    for at in (1100, 5, 1101, 1201, 1202):
        topic.write("k=v", at=at)
    assert topic.segments() == [0, 4, 6]


@scenario
def test_a_roll_by_the_clock_when_there_are_no_timestamps(side):
    patient, hasty = side.topic(), side.topic({"segment.ms": 100})
    for topic in (patient, hasty):
        topic.write("k=v", at=-1)
        side.wait_past(wall_ms() + 100)
        topic.write("k=v", at=-1)
    assert (patient.segments(), hasty.segments()) == ([0], [0, 1])


@scenario
def test_the_compaction_lag_shortens_only_compacted_segments(side):
    for policy, segments in (("compact", [0, 2]), ("delete", [0])):
        topic = side.topic({"cleanup.policy": policy, "max.compaction.lag.ms": 100})
        for at in (1000, 1100, 1101):
            topic.write(f"{at}=v", at=at)
        side.settle()
        assert topic.segments() == segments


@scenario
def test_jitter_rolls_early_but_never_late(side):
    topic = side.topic({"segment.ms": 10, "segment.jitter.ms": 10})
    for at in range(1000, 1120):
        topic.write("k=v", at=at)
    with side.unrecorded():
        bases = topic.segments()
    lengths = {following - base for base, following in itertools.pairwise(bases)}
    assert len(lengths) > 1
    assert max(lengths) <= 11


@scenario
def test_a_roll_when_an_index_is_full(side):
    config = {"segment.index.bytes": 48, "index.interval.bytes": 0}
    same_time, rising_time = side.topic(config), side.topic(config)
    for number in range(15):
        same_time.write("k=v", at=1000)
        rising_time.write("k=v", at=1000 + number)
    assert same_time.segments() == [0, 7, 14]
    assert rising_time.segments() == [0, 4, 8, 12]


@scenario
def test_random_writes_roll_alike(side):
    chance = random.Random(1)
    topic = side.topic({"internal.segment.bytes": 2000, "segment.ms": 500})
    for _ in range(80):
        topic.clock += chance.randint(-100, 200)
        topic.write(*(f"k={'v' * chance.randrange(300)}" for _ in range(chance.randint(1, 3))))
    assert len(topic.segments()) > 15
    assert len(topic.batches()) == 80


@scenario
def test_a_retry_gets_its_first_offset(side):
    topic = side.topic()
    for sequence in range(0, 12, 2):
        assert topic.write("a=1", "b=2", producer=(7, 0, sequence)) == sequence
    retry = topic.produce("other=1", "contents=2", producer=(7, 0, 2))
    assert (retry.error, retry.offset) == (OK, 2)
    side.differs(retry.append_time is None, kafka=False, cordwood=True)
    for records, sequence in ((2, 0), (1, 10), (2, 11), (1, 13)):
        refused = topic.produce(*["k=v"] * records, producer=(7, 0, sequence))
        assert refused.error == "out_of_order_sequence_number"
    assert topic.write("k=v", producer=(7, 0, 12)) == 12
    assert [topic.write("k=v"), topic.write("k=v")] == [13, 14]


@scenario
def test_producer_epochs(side):
    topic = side.topic()
    topic.write("k=v", producer=(7, 3, 0))
    topic.write("k=v", producer=(7, 3, 1))
    assert topic.produce("k=v", producer=(7, 2, 2)).error == "invalid_producer_epoch"
    assert topic.produce("k=v", producer=(7, 4, 2)).error == "out_of_order_sequence_number"
    assert topic.write("k=v", producer=(7, 4, 0)) == 2
    assert topic.write("k=v", producer=(7, 4, 1)) == 3
    assert topic.produce("k=v", producer=(7, 3, 1)).error == "invalid_producer_epoch"


@scenario
def test_an_unknown_producer_starts_anywhere_and_sequences_wrap(side):
    topic = side.topic()
    topic.write("k=v")
    assert topic.write("a=1", "b=2", producer=(7, 9, 2**31 - 2)) == 1
    assert topic.write("k=v", producer=(7, 9, 0)) == 3
    assert topic.write("a=1", "b=2", producer=(8, 0, 2**31 - 1)) == 4
    assert topic.write("k=v", producer=(8, 0, 1)) == 6


@scenario
def test_an_unknown_producer_on_a_log_that_never_held_a_record(side):
    topic = side.topic()
    assert topic.produce("k=v", producer=(7, 0, 5)).error == OK


@scenario
def test_a_producer_outlives_its_records(side):
    topic = side.topic()
    topic.write("a=1", "b=2", producer=(7, 0, 0))
    topic.alter({"retention.ms": 1})
    side.reaches(topic.bounds, (2, 2))
    retry = topic.produce("a=1", "b=2", producer=(7, 0, 0))
    assert (retry.error, retry.offset, retry.log_start) == (OK, 0, 2)
    assert topic.produce("k=v", producer=(7, 0, 3)).error == "out_of_order_sequence_number"


@scenario
def test_only_kafka_rolls_for_a_batch_that_it_does_not_write(side):
    topic = side.topic({"internal.segment.bytes": 300})
    for _ in range(2):
        assert topic.write(sized(200), producer=(7, 0, 0)) == 0
    side.differs(topic.segments, kafka=[0, 1], cordwood=[0])
