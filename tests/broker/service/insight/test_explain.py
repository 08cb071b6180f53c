import pytest

from cordwood.forecast import rehearsal
from cordwood.records import Codec, encode_batch, encode_marker
from cordwood.service.access import ANONYMOUS
from cordwood_client import errors

HOUR, DAY = 3_600_000, 86_400_000
KAFKA = {"cordwood.mode": "kafka"}


async def test_it_names_the_record_that_holds_a_segment_the_setting_and_the_remedy(world):
    await world.service.settings.alter_broker(ANONYMOUS, None, {"log.retention.hours": "168"})
    await world.create("t", KAFKA)
    await world.produce("t", (b"a", b"1"))
    await world.jump(6 * DAY)
    await world.produce("t", (b"b", b"2"))
    await world.jump(2 * DAY)
    assert (await world.insight.explain(ANONYMOUS, "t", offset=0))["text"].splitlines() == [
        "t-0 offset 0: retained, dated 2023-11-14 22:13:20 UTC.",
        "  It goes in 5d (2023-11-27 22:13:50 UTC), by retention.ms. Offset 1, dated 2023-11-20 22:13:20 "
        "UTC, holds it: it is the newest in its segment, and segments go whole.",
        "  Setting: retention.ms=604800000 (7d), set for all brokers as log.retention.hours=168.",
        "  To keep it longer:",
        "  $ cordwood configs --alter --topic t --add-config retention.ms=1209600000",
    ]


async def test_seconds_sent_as_milliseconds_are_named_before_and_after_they_go(world, caplog):
    await world.create("t", KAFKA)
    await world.produce("t", (None, b"v", 1_700_000_000))
    assert "looks like seconds" in (await world.insight.explain(ANONYMOUS, "t", offset=0))["text"]
    await world.jump(HOUR)
    for report in (
        await world.insight.explain(ANONYMOUS, "t", offset=0),
        await world.insight.history(ANONYMOUS, "t"),
    ):
        assert "expired on arrival, as the timestamp looks like seconds" in report["text"]
    assert "1 record(s) of t-0 had passed retention.ms when they arrived" in caplog.text


async def test_a_group_has_no_lag_on_what_expired_unread(world):
    await world.create("t", {"retention.ms": HOUR})
    await world.write("t", 10)
    await world.commit("g", "t", 3)
    before = await world.insight.explain(ANONYMOUS, "t", group="g")
    assert (before["lag"], before["expired_unread"], before["loss_at_ms"]) == (7, 0, world.now_ms + HOUR + 1)
    await world.jump(2 * HOUR)
    after = await world.insight.explain(ANONYMOUS, "t", group="g")
    assert (after["lag"], after["expired_unread"], after["loss_at_ms"]) == (0, 7, None)
    assert "7 offsets expired unread" in after["text"]


async def test_an_idle_kafka_partition_is_never_compacted(world):
    await world.create("t", {**KAFKA, "cleanup.policy": "compact", "max.compaction.lag.ms": 1000})
    await world.produce("t", (b"k", b"1"), (b"k", b"2"))
    await world.jump(HOUR)
    fate = await world.insight.explain(ANONYMOUS, "t", offset=0)
    assert "never goes, unless another record arrives" in fate["message"]
    assert (fate["superseded_by"], fate["command"]) == (1, "cordwood clean --topic t")


async def test_a_key_is_sought_in_every_partition_and_through_compression(world):
    await world.create("t", {"cleanup.policy": "compact"}, partitions=3)
    await world.produce("t", (b"k", b"0"), (b"other", b"k"), (b"k", b"1"), codec=Codec.ZSTD)
    await world.produce("t", (b"k", None), partition=2)
    report = await world.insight.explain(ANONYMOUS, "t", key=b"k")
    first, second = report["partitions"]
    assert (first["records"], first["latest"]["reason"], first["oldest"]["reason"]) == (
        2,
        "latest-value",
        "superseded",
    )
    assert (second["partition"], second["latest"]["reason"]) == (2, "tombstone")
    assert [note["code"] for note in report["notes"]] == ["key-in-several-partitions"]
    absent = await world.insight.explain(ANONYMOUS, "t", key=b"kk")
    assert absent["state"] == "absent"
    assert "No record of t has the key 'kk'" in absent["text"]


async def test_counts_are_true_on_a_compacted_topic(world):
    await world.create("t", {"cleanup.policy": "compact"})
    await world.produce("t", *((b"%d" % (number % 3), b"v") for number in range(100)))
    await world.commit("g", "t", 10)
    await world.clean("t")
    report = await world.insight.explain(ANONYMOUS, "t")
    assert (report["records"], report["partitions"][0]["groups"]["g"]["lag"]) == (3, 3)
    assert report["text"].startswith("t: 3 records")


@pytest.mark.parametrize("mode", ["kafka", "exact"])
async def test_it_names_the_open_transaction_and_ignores_aborted_values(world, mode):
    await world.create("t", {"cordwood.mode": mode, "cleanup.policy": "compact,delete"})
    await world.produce("t", (b"k", b"kept"))
    replica = world.replica("t")
    producer = {"producer_id": 9, "producer_epoch": 0, "base_sequence": 0, "transactional": True}
    batch = encode_batch([(b"k", b"aborted", None, None)], now_ms=world.now_ms, **producer)
    replica.append(batch, needs_quorum=False)
    fate = await world.insight.explain(ANONYMOUS, "t", offset=1)
    assert (fate["reason"], fate["removal_at_ms"]) == ("open-transaction", None)
    assert "producer 9 opened at offset 1" in fate["message"]

    abort = encode_marker(9, 0, commit=False, coordinator_epoch=0, now_ms=world.now_ms)
    replica.append(abort, needs_quorum=False)
    assert (await world.insight.explain(ANONYMOUS, "t", key=b"k"))["partitions"][0]["latest"]["offset"] == 0
    assert [(await world.insight.explain(ANONYMOUS, "t", offset=each))["kind"] for each in (1, 2)] == [
        "aborted",
        "marker",
    ]


async def test_past_its_budget_a_forecast_says_that_it_is_an_estimate(world, monkeypatch):
    await world.create("t", {"cleanup.policy": "compact", "min.compaction.lag.ms": HOUR})
    for _ in range(30):
        await world.write("t", 1)
        await world.jump(20_000)
    await world.produce("t", (b"key0", None))
    exact = [await world.insight.explain(ANONYMOUS, "t", offset=each) for each in (0, 30)]
    monkeypatch.setattr(rehearsal, "QUICK_BUDGET_BYTES", 256 << 10)
    for fate in exact:
        rough = await world.insight.explain(ANONYMOUS, "t", offset=fate["offset"])
        assert (fate["approximate"], rough["approximate"]) == (False, True)
        assert abs(rough["removal_at_ms"] - fate["removal_at_ms"]) <= 15_000
        assert "estimate" in rough["text"]


async def test_many_segments_are_folded_into_a_bounded_list(world):
    await world.create("t", {"segment.bytes": 100})
    await world.write("t", 205)
    rows = (await world.insight.explain(ANONYMOUS, "t"))["partitions"][0]["segments"]
    assert len(rows) <= 100
    assert sum(row["count"] for row in rows) == sum(row["records"] for row in rows) == 205


@pytest.mark.parametrize("mode", ["kafka", "exact"])
async def test_extreme_timestamps_and_limits_get_an_answer(world, mode):
    for topic, limit_ms in (("far", DAY), ("long", 2**63 - 1)):
        config = {
            "cordwood.mode": mode,
            "retention.ms": limit_ms,
            "message.timestamp.after.max.ms": 2**63 - 1,
        }
        await world.create(topic, config | {"cleanup.policy": "compact,delete", "retention.bytes": 2**63 - 1})
        for timestamp in (world.now_ms * 1000, 2**63 - 1, 0, -1):
            await world.produce(topic, (b"%d" % timestamp, b"v", timestamp))
        assert "in the future" in (await world.insight.explain(ANONYMOUS, topic))["text"]
        for offset in range(4):
            assert (await world.insight.explain(ANONYMOUS, topic, offset=offset))["state"] == "retained"


@pytest.mark.parametrize(
    ("question", "error", "message"),
    [
        ({"topic": "order"}, errors.UnknownTopicOrPartition, "Did you mean 'orders'"),
        ({"partition": 2}, errors.UnknownTopicOrPartition, "no partition 2"),
        ({"offset": 0}, errors.InvalidRequest, "Name one, from 0 to 1"),
        ({"partition": 0, "offset": 1}, errors.OffsetOutOfRange, "no offset 1. Its last is 0"),
        ({"partition": 0, "offset": -1}, errors.OffsetOutOfRange, "no offset -1"),
        ({"partition": 1, "offset": 0}, errors.OffsetOutOfRange, "Nothing was written"),
        ({"group": "biling"}, errors.GroupIdNotFound, "Did you mean 'billing'"),
        ({"group": "billing", "key": b"k"}, errors.InvalidRequest, "one offset, key or group"),
    ],
)
async def test_what_is_unknown_is_said_to_be(world, question, error, message):
    await world.create("orders", partitions=2)
    await world.write("orders", 1)
    await world.commit("billing", "orders", 0)
    with pytest.raises(error, match=message):
        await world.insight.explain(ANONYMOUS, **{"topic": "orders", **question})
