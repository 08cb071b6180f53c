"""What the limits of time and size remove, and delete-records."""

from interop.parity.batches import DAY, HOUR, MINUTE, sized
from interop.parity.scenario import scenario
from interop.parity.side import OK

WEEK = {"retention.ms": 7 * DAY, "segment.ms": 7 * DAY}


def with_segments(side, *sizes, config=None):
    topic = side.topic(config)
    for number, size in enumerate(sizes):
        topic.roll(sized(size, key=str(number)))
    return topic


@scenario
def test_a_recent_record_keeps_its_whole_segment(side):
    topic = side.topic({**WEEK, "retention.ms": -1})
    topic.write("a=1", at=side.now - 8 * DAY)
    topic.write("b=2", at=side.now - 2 * DAY)
    topic.alter(WEEK)
    side.settle()
    assert topic.records() == {0: "a=1", 1: "b=2"}
    topic.alter({"retention.ms": DAY})
    side.reaches(topic.bounds, (2, 2))


@scenario
def test_the_active_segment_expires_and_offsets_go_on(side):
    topic = side.topic({**WEEK, "retention.ms": HOUR})
    topic.write("a=1", "b=2", "c=3", at=side.now - 2 * HOUR)
    side.reaches(topic.bounds, (3, 3))
    side.settle()
    assert (topic.segments(), topic.size()) == ([3], 0)
    assert topic.write("d=4", at=side.now) == 3
    side.settle()
    assert topic.records() == {3: "d=4"}


@scenario
def test_a_timestamp_in_seconds_expires_on_arrival(side):
    topic = side.topic(WEEK)
    assert topic.write("k=v", at=1_700_000_000) == 0
    side.reaches(topic.bounds, (1, 1))


@scenario
def test_a_backfilled_record_survives_only_under_log_append_time(side):
    created, appended = side.topic(WEEK), side.topic({**WEEK, "message.timestamp.type": "LogAppendTime"})
    for topic in (created, appended):
        topic.write("k=v", at=side.now - 30 * DAY)
    side.settle()
    assert (created.records(), appended.records()) == ({}, {0: "k=v"})


@scenario
def test_time_stops_at_the_first_segment_that_stays(side):
    topic = side.topic({"internal.segment.bytes": 100})
    for at in (side.now - DAY, side.now + 30 * MINUTE, side.now - DAY, side.now - DAY):
        topic.write(sized(100), at=at)
    topic.alter({"retention.ms": 0})
    side.settle()
    assert topic.bounds() == (1, 4)
    topic.alter({"retention.bytes": 200})
    side.reaches(topic.bounds, (4, 4))


@scenario
def test_without_timestamps_a_segment_is_as_old_as_its_file(side):
    topic = side.topic({"retention.ms": HOUR})
    topic.write("k=v", at=-1)
    side.settle()
    assert topic.bounds() == (0, 1)
    topic.alter({"retention.ms": 100})
    side.reaches(topic.bounds, (1, 1))


@scenario
def test_a_longer_limit_saves_what_is_left(side):
    topic = side.topic()
    for days in (9, 5, 1):
        topic.write(f"{days}=days old", at=side.now - days * DAY)
    topic.alter({"retention.ms": 7 * DAY})
    side.reaches(topic.bounds, (1, 3))
    topic.alter({"retention.ms": 30 * DAY})
    topic.write("9=days old", at=side.now - 9 * DAY)
    side.settle()
    assert list(topic.records()) == [1, 2, 3]


@scenario
def test_the_size_limit_is_a_floor(side):
    topic = with_segments(side, 400, 400, 400, 100)
    for limit, start in ((-5, 0), (901, 0), (900, 1), (1, 3), (0, 4)):
        topic.alter({"retention.bytes": limit})
        side.settle()
        assert topic.bounds() == (start, 4)


@scenario
def test_a_segment_goes_when_the_rest_reach_the_limit(side):
    topic = with_segments(side, 500, 500, 400, config={"retention.bytes": 1000})
    side.settle()
    assert topic.size() == 1400
    topic.write(sized(100))
    side.reaches(topic.size, 1000)
    assert topic.segments() == [1, 2]


@scenario
def test_the_size_limit_is_for_each_partition(side):
    topic = side.topic({"retention.bytes": 1000}, partitions=4)
    partitions = [topic.partition(index) for index in range(4)]
    for partition in partitions:
        for _ in range(5):
            partition.roll(sized(400))
    side.settle()
    assert [partition.size() for partition in partitions] == [1200] * 4


@scenario
def test_limits_apply_only_with_delete_in_the_policy(side):
    limits = {"retention.ms": HOUR, "retention.bytes": 0}
    topics = {
        p: side.topic({"cleanup.policy": p, **limits})
        for p in ("compact", "", "compact,delete", "delete,compact")
    }
    for topic in topics.values():
        topic.write("k=v")
    side.settle()
    assert [topic.records() for topic in topics.values()] == [{0: "k=v"}, {0: "k=v"}, {}, {}]
    topics["compact"].alter({"cleanup.policy": "delete,compact"})
    side.reaches(topics["compact"].bounds, (1, 1))


@scenario
def test_delete_records_hides_at_once_and_frees_whole_segments(side):
    topic = side.topic()
    for _ in range(3):
        topic.roll("a=1", "b=2", "c=3")
    assert topic.delete_records(4) == (OK, 4)
    assert list(topic.records()) == [4, 5, 6, 7, 8]
    assert topic.fetch(4).batches[0].first == 3
    assert topic.fetch(3).error == "offset_out_of_range"
    assert topic.delete_records(2) == (OK, 4)
    side.reaches(topic.segments, [3, 6])
    assert topic.delete_records(-1) == (OK, 9)
    side.settle()
    assert (topic.bounds(), topic.segments()) == ((9, 9), [6])
    assert topic.produce("d=4").log_start == 9


@scenario
def test_delete_records_refusals(side):
    topic, compacted = side.topic(), side.topic({"cleanup.policy": "compact"})
    topic.write("a=1", "b=2")
    assert [topic.delete_records(before) for before in (3, -2)] == [("offset_out_of_range", -1)] * 2
    assert compacted.delete_records(99) == ("policy_violation", -1)
    for before, policy in enumerate(("compact,delete", ""), start=1):
        topic.alter({"cleanup.policy": policy})
        assert topic.delete_records(before) == (OK, before)


@scenario
def test_segments_below_the_start_go_whatever_the_policy(side):
    topic = with_segments(side, 100, 100, 100, config={"cleanup.policy": ""})
    topic.delete_records(2)
    side.reaches(topic.segments, [2])


@scenario
def test_the_size_limit_counts_hidden_records(side):
    topic = side.topic()
    topic.roll(sized(500))
    topic.write(sized(100))
    topic.roll(sized(100))
    topic.delete_records(1)
    assert topic.size() == 700
    topic.alter({"retention.bytes": 100})
    side.reaches(topic.bounds, (2, 3))
