"""Fetching and looking up offsets, around the gaps that cleaning leaves."""

from interop.parity.batches import read_batches, sized
from interop.parity.scenario import scenario
from interop.parity.side import EARLIEST, LATEST, MAX_TIMESTAMP, OK, error_of

NOTHING = (OK, -1, -1)
EARLIEST_LOCAL, LATEST_TIERED = -4, -5


def firsts(fetched):
    return [stored.first for stored in fetched.batches]


@scenario
def test_the_readable_range(side):
    topic = side.topic()
    assert topic.fetch(0).batches == []
    topic.write("a=1", "b=2", "c=3")
    topic.delete_records(1)
    for version in range(4, 13):
        for committed in (False, True):
            errors = [topic.fetch(at, version=version, committed=committed).error for at in (-1, 0, 1, 3, 4)]
            assert errors == ["offset_out_of_range"] * 2 + [OK, OK, "offset_out_of_range"]
    at_end = topic.fetch(3)
    assert (at_end.high_watermark, at_end.stable_offset, at_end.log_start, at_end.batches) == (3, 3, 1, [])


@scenario
def test_a_removed_offset_is_no_error(side):
    topic = side.topic({"internal.segment.bytes": 150})
    topic.write("a=1", "b=1", "c=1", "d=1", "e=1")
    topic.roll("d=2")
    topic.roll("d=3", "e=2")
    topic.roll("end=1")
    topic.compact()
    side.reaches(topic.outline, [(0, 4, ["a=1", "b=1", "c=1"]), (6, 7, ["d=3", "e=2"]), (8, 8, ["end=1"])])
    assert [firsts(topic.fetch(at, max_bytes=1)) for at in range(2, 9)] == [[0]] * 3 + [[6]] * 3 + [[8]]


@scenario
def test_a_reply_holds_one_segment_and_at_least_one_batch(side):
    topic = side.topic({"internal.segment.bytes": 600})
    for _ in range(5):
        topic.write(sized(200))
    assert [firsts(topic.fetch(0, max_bytes=limit)) for limit in (0, 1, 399, 400)] == [[0], [0], [0], [0, 1]]
    assert firsts(topic.fetch(1)) == [1, 2]


@scenario
def test_only_the_first_partition_with_data_may_exceed_the_limits(side):
    topic = side.topic(partitions=3)
    for index in (1, 2):
        topic.partition(index).write(sized(200))
    for each, total, counts in (
        (100, 999, [0, 1, 0]),
        (999, 100, [0, 1, 0]),
        (999, 399, [0, 1, 0]),
        (200, 400, [0, 1, 1]),
    ):
        wanted = [{"partition": index, "fetch_offset": 0, "partition_max_bytes": each} for index in range(3)]
        topics = [{"topic": topic.name, "partitions": wanted}]
        reply = side.wire.call("fetch", 12, max_wait=0, max_bytes=total, topics=topics)
        assert [
            len(read_batches(found["records"] or b"")) for found in reply["responses"][0]["partitions"]
        ] == counts


@scenario
def test_leader_epochs(side):
    topic = side.topic()
    topic.write("a=1", "b=2")
    assert topic.fetch(0, current_leader_epoch=0).batches[0].leader_epoch == 0
    assert topic.fetch(0, current_leader_epoch=1).error == "unknown_leader_epoch"
    for epoch, answer in ((0, (OK, 0, 2)), (1, (OK, -1, -1))):
        topics = [{"topic": topic.name, "partitions": [{"partition": 0, "leader_epoch": epoch}]}]
        (end,) = side.wire.call("offset_for_leader_epoch", 4, topics=topics)["topics"][0]["partitions"]
        assert (error_of(end), end["leader_epoch"], end["end_offset"]) == answer


@scenario
def test_offsets_by_time(side):
    topic = side.topic({"internal.segment.bytes": 200})
    assert [topic.offset(at) for at in (EARLIEST, LATEST, 0, MAX_TIMESTAMP)] == [(OK, 0, -1)] * 2 + [
        NOTHING
    ] * 2
    for codec, times in (("none", (100, 300, 200)), ("none", (250, 500, 500)), ("gzip", (400, 500, 50))):
        topic.write(*(("k=v", at) for at in times), codec=codec)
    found = [topic.offset(at)[1:] for at in (0, 100, 101, 300, 301, 500, 501)]
    assert found == [(0, 100), (0, 100), (1, 300), (1, 300), (4, 500), (4, 500), (-1, -1)]
    assert topic.offset(MAX_TIMESTAMP) == (OK, 4, 500)
    assert [topic.offset(LATEST, version=version)[1] for version in range(2, 8)] == [9] * 6
    assert topic.offset(LATEST, committed=True) == (OK, 9, -1)
    topic.delete_records(1)
    assert topic.offset(0) == (OK, 1, 300)
    assert topic.offset(EARLIEST_LOCAL, version=8) == (OK, 1, -1)
    assert topic.offset(LATEST_TIERED, version=9) == NOTHING


@scenario
def test_offset_requests_that_are_refused(side):
    topic = side.topic()
    for at, version in ((MAX_TIMESTAMP, 6), (EARLIEST_LOCAL, 7), (LATEST_TIERED, 8), (-99, 7)):
        assert topic.offset(at, version=version) == ("unsupported_version", -1, -1)
    twice = [{"name": topic.name, "partitions": [{"partition_index": 0, "timestamp": LATEST}] * 2}]
    reply = side.wire.call("list_offsets", 7, replica_id=-1, topics=twice)
    assert {error_of(found) for found in reply["topics"][0]["partitions"]} == {"invalid_request"}


@scenario
def test_the_earliest_offset_need_not_hold_a_record(side):
    topic = side.topic()
    topic.write("k=1", at=100)
    topic.write("k=2", at=200)
    topic.roll("end=1")
    topic.compact()
    side.reaches(topic.records, {1: "k=2", 2: "end=1"})
    assert (topic.offset(EARLIEST), topic.offset(0)) == ((OK, 0, -1), (OK, 1, 200))


@scenario
def test_only_kafka_is_misled_by_hidden_records(side):
    topic = side.topic({"internal.segment.bytes": 100})
    topic.write(("a=1", 900), ("b=2", 100))
    topic.write("c=3", at=500)
    topic.delete_records(1)
    side.differs(lambda: topic.offset(400), kafka=NOTHING, cordwood=(OK, 2, 500))
    side.differs(lambda: topic.offset(MAX_TIMESTAMP), kafka=(OK, 0, 900), cordwood=(OK, 2, 500))


@scenario
def test_only_kafka_is_misled_by_empty_batches(side):
    topic = side.topic({"internal.segment.bytes": 100})
    topic.write("null=1", at=side.now, producer=(7, 0, 0))
    topic.write("k=1", at=500)
    topic.compact()
    side.reaches(topic.outline, [(0, 0, []), (1, 1, ["k=1"])])
    side.differs(lambda: topic.offset(400), kafka=NOTHING, cordwood=(OK, 1, 500))
    side.differs(lambda: topic.offset(MAX_TIMESTAMP), kafka=NOTHING, cordwood=(OK, 1, 500))
