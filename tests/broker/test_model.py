"""A lone broker against a model that shares no code with it, through random lives with crashes in them.

For a `delete` topic the model says where the log starts. Compaction may run whenever it likes, so for the
other two topics it says which records may go, and which must be gone after `clean`. Holds, pauses, arrival
time, compaction by timestamp and undo are mixed in.
"""

import asyncio
import math
from dataclasses import dataclass, field

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from cordwood.records import Codec, encode_batch
from cordwood_client.errors import InvalidRecord, OutOfOrderSequenceNumber, PolicyViolation, StorageError
from support.faults import ROUNDS
from support.world import Record, World

SEGMENT_BYTES = 400
SEGMENT_MS = 7 * 86_400_000
POLICIES = {"stream": "delete", "table": "compact", "both": "compact,delete"}
HOLD, OVERFLOW = "cordwood.retention.hold.groups", "cordwood.retention.hold.overflow"
CONSUMED, CLOCK = "cordwood.retention.consumed.ms", "cordwood.retention.clock"
PAUSED, WINDOW = "cordwood.removal.paused", "cordwood.undo.window.ms"
STRATEGY = "cordwood.compaction.strategy"
BROKER = {
    "offsets.topic.num.partitions": 1,
    "log.retention.check.interval.ms": 1,
    "log.initial.task.delay.ms": 0,
    "log.cleaner.backoff.ms": 300,
}


@dataclass
class Batch:
    records: list[Record]
    size: int
    written_ms: int

    @property
    def timestamp(self):
        return max(record.timestamp for record in self.records)

    @property
    def end(self):
        return self.records[-1].offset + 1


@dataclass
class Model:
    mode: str
    config: dict
    start: int = 0
    end: int = 0
    visible: dict[int, Record] = field(default_factory=dict)
    batch_of: dict[int, Batch] = field(default_factory=dict)
    latest: dict[bytes, int] = field(default_factory=dict)
    segments: list[list[Batch]] = field(default_factory=lambda: [[]])
    """Kept true only for a `delete` topic in kafka mode."""
    cleaned_ms: dict[int, int] = field(default_factory=dict)
    """When `clean` first covered each record."""
    sent: list[tuple[list, dict, int]] = field(default_factory=list)
    """The idempotent producer's batches, with their options and offsets."""
    committed: int = 0
    read_ms: dict[int, int] = field(default_factory=dict)
    """When the group passed each offset."""
    committed_ms: int = 0

    @property
    def is_paused(self):
        return self.config[PAUSED] == "true"

    def held_from(self, *, against_size=False):
        if self.is_paused:
            return 0
        gives_way = against_size and self.config[OVERFLOW] == "drop"
        return self.committed if self.config[HOLD] and not gives_way else math.inf

    def rank(self, record):
        return (record.timestamp if self.config[STRATEGY] == "timestamp" else 0), record.offset

    def limit(self, key):
        return None if self.config.get(key, -1) < 0 else self.config[key]

    def append(self, rows, size, now_ms):
        records = [Record(self.end + at, row[2], row[0], row[1]) for at, row in enumerate(rows)]
        batch, active = Batch(records, size, now_ms), self.segments[-1]
        too_long = active and 0 <= active[0].timestamp < batch.timestamp - SEGMENT_MS
        if too_long or sum(each.size for each in active) + size > SEGMENT_BYTES:
            self.roll()
        self.segments[-1].append(batch)
        for record in records:
            self.visible[record.offset], self.batch_of[record.offset] = record, batch
            rival = self.visible.get(self.latest.get(record.key), record)
            self.latest[record.key] = max(record, rival, key=self.rank).offset
        self.end = batch.end

    def refuses(self, size):
        held = {
            id(batch): batch.size
            for at, batch in self.batch_of.items()
            if at >= max(self.committed, self.start)
        }
        limit = (
            self.limit("retention.bytes") if self.config[HOLD] and self.config[OVERFLOW] == "refuse" else None
        )
        return limit is not None and held and sum(held.values()) + size > limit

    def roll(self):
        if self.segments[-1]:
            self.segments.append([])

    def due_start(self, now_ms, date_of_untimed, date_of_reading):
        """Where a `delete` topic starts. Exact mode removes batches, and Kafka segments."""
        limit_ms, limit_bytes, start = self.limit("retention.ms"), self.limit("retention.bytes"), self.start
        units = [each for each in self.segments if each]
        if self.mode == "exact":
            units = [[batch] for each in units for batch in each if batch.end > start]

        def size(unit):
            return sum(batch.size for batch in unit)

        def is_expired(unit):
            newest = max(batch.timestamp for batch in unit)
            if self.config[CLOCK] == "arrival":
                newest = unit[-1].written_ms
            return (
                limit_ms is not None and now_ms - (date_of_untimed(unit) if newest < 0 else newest) > limit_ms
            )

        def is_surplus(unit):
            total = sum(map(size, units))
            if limit_bytes is None:
                return False
            return (
                total > limit_bytes and len(units) > 1
                if self.mode == "exact"
                else total - size(unit) >= limit_bytes
            )

        def goes_before(unit):
            """Only exact mode can remove part of one."""
            end, offsets = unit[-1].end, range(unit[0].records[0].offset, min(unit[-1].end, self.committed))
            wait_ms = self.limit(CONSUMED) if self.config[HOLD] else None
            read = (
                at + 1 for at in offsets if wait_ms is not None and date_of_reading(at) + wait_ms <= now_ms
            )
            reached = max(
                min(end * is_surplus(unit), self.held_from(against_size=True)),
                min(max((end * is_expired(unit), *read)), self.held_from()),
            )
            return reached if self.mode == "exact" or reached == end else 0

        # Each removal may bring another unit to the front, so go on until no limit takes one.
        while units and (start := max(start, goes_before(units[0]))) >= units[0][-1].end:
            units.pop(0)
        return start

    def drop_segments(self, kept_base):
        self.segments = [each for each in self.segments if not each or each[-1].end > kept_base] or [[]]

    def is_superseded(self, record):
        return record.key is not None and self.latest[record.key] != record.offset

    def must_be_compacted(self, record):
        return self.is_superseded(record) and record.offset != self.end - 1

    def is_spent_tombstone(self, record, since_ms, now_ms):
        is_tombstone = record.key is not None and record.value is None and record.offset < self.held_from()
        return is_tombstone and now_ms >= since_ms + self.config["delete.retention.ms"]

    def may_compact(self, record, now_ms):
        batch = self.batch_of[record.offset]
        lag_ms = self.config["min.compaction.lag.ms"]
        if self.is_paused or (lag_ms and record.timestamp > now_ms - lag_ms):
            return False
        return self.must_be_compacted(record) or self.is_spent_tombstone(record, batch.written_ms, now_ms)

    def may_expire(self, record, now_ms):
        limit_ms = self.limit("retention.ms")
        dated_ms = (
            self.batch_of[record.offset].written_ms if self.config[CLOCK] == "arrival" else record.timestamp
        )
        return limit_ms is not None and now_ms - dated_ms > limit_ms and record.offset < self.held_from()


topics = st.sampled_from(sorted(POLICIES))
fields = st.tuples(st.sampled_from([b"a", b"b", b"c", b"", None]), st.sampled_from([None, 0, 10, 60]))
contents = st.lists(fields, min_size=1, max_size=3)
ages = st.sampled_from([0, 0, 0, 0, 400, 3000, -700, "none", "1970"])
seeds = st.none() | st.integers(0, 1000)


class Life(RuleBasedStateMachine):
    def __init__(self, mode):
        super().__init__()
        self.mode = mode
        self.runner = asyncio.Runner()
        self.run = self.runner.run
        self.world = self.run(World({**BROKER, "cordwood.mode": mode}).start())
        self.models = {}
        self.serial = 0

    def teardown(self):
        self.run(self.world.stop())
        self.runner.close()

    @initialize(
        lag_ms=st.sampled_from([0, 0, 500]),
        tombstone_ms=st.sampled_from([0, 1000]),
        clock=st.sampled_from(["event", "event", "arrival"]),
        strategy=st.sampled_from(["offset", "timestamp"]),
        hold=st.sampled_from([("", -1), ("", -1), ("g", -1), ("g", 600)]),
        overflow=st.sampled_from(["refuse", "drop"]),
    )
    def create(self, lag_ms, tombstone_ms, clock, strategy, hold, overflow):
        for name, policy in POLICIES.items():
            config = {
                "cleanup.policy": policy,
                "internal.segment.bytes": SEGMENT_BYTES,
                "retention.ms": 2000,
                "min.compaction.lag.ms": lag_ms,
                "delete.retention.ms": tombstone_ms,
                CLOCK: clock,
                STRATEGY: strategy if name == "table" else "offset",
                HOLD: hold[0],
                CONSUMED: hold[1] if name == "stream" else -1,
                OVERFLOW: overflow,
                PAUSED: "false",
            }
            self.run(self.world.create(name, config))
            self.models[name] = Model(self.mode, config)

    def rows(self, content, age):
        rows = []
        for key, size in content:
            self.serial += 1
            timestamp = {"none": -1, "1970": 5}.get(age) or self.world.now_ms - age - len(rows)
            value = None if size is None else (b"%0*d" % (size, self.serial))[:size]
            rows.append((key, value, timestamp, None))
        return rows

    def next_in_sequence(self, model):
        return {
            "producer_id": 1,
            "producer_epoch": 0,
            "base_sequence": sum(len(each[0]) for each in model.sent),
        }

    def write(self, topic, rows, options):
        model = self.models[topic]
        if self.mode == "kafka" and topic != "stream" and any(row[0] is None for row in rows):
            with pytest.raises(InvalidRecord):
                self.run(self.world.produce(topic, *rows, **options))
            return
        size = len(encode_batch(rows, now_ms=0, **options))
        try:
            assert self.run(self.world.produce(topic, *rows, **options)) == model.end
        except StorageError:
            assert model.refuses(size)
            return
        if "producer_id" in options:
            model.sent.append((rows, options, model.end))
        model.append(rows, size, self.world.now_ms)

    @rule(
        topic=topics,
        batches=st.lists(st.tuples(contents, ages), min_size=1, max_size=4),
        codec=st.sampled_from([Codec.NONE, Codec.NONE, Codec.LZ4]),
        idempotent=st.booleans(),
    )
    def append(self, topic, batches, codec, idempotent):
        for content, age in batches:
            options = self.next_in_sequence(self.models[topic]) if idempotent else {}
            self.write(topic, self.rows(content, age), {**options, "codec": codec})
            self.run(self.agree_on(topic))

    @precondition(lambda self: any(model.sent for model in self.models.values()))
    @rule(back=st.integers(1, 6))
    def retry(self, back):
        for topic, model in self.models.items():
            if model.sent:
                rows, options, offset = model.sent[-min(back, len(model.sent))]
                if min(back, len(model.sent)) <= 5:
                    assert self.run(self.world.produce(topic, *rows, **options)) == offset
                else:
                    with pytest.raises(OutOfOrderSequenceNumber):
                        self.run(self.world.produce(topic, *rows, **options))

    @rule(ms=st.sampled_from([1, 300, 998, 999, 1000, 2500]))
    def advance(self, ms):
        self.world.clock.advance(ms)

    @rule(
        topic=topics, limit_ms=st.sampled_from([-1, 0, 1000, 5000]), size=st.sampled_from([-1, 0, 300, 900])
    )
    def alter(self, topic, limit_ms, size):
        # Compaction changes the sizes of batches, which the model does not follow.
        change = {"retention.ms": limit_ms, "retention.bytes": -1 if topic == "both" else size}
        self.run(self.world.alter(topic, change))
        self.models[topic].config.update(change)

    @rule(topic=topics, share=st.floats(0, 1))
    def delete_records(self, topic, share):
        model = self.models[topic]
        before = round(share * model.end)
        if topic == "table" or (model.is_paused and before > model.start):
            with pytest.raises(PolicyViolation):
                self.run(self.world.delete_records(topic, before))
            return
        assert self.run(self.world.delete_records(topic, before)) >= before
        model.start = max(model.start, before)

    @precondition(lambda self: self.models["stream"].config[HOLD])
    @rule(share=st.sampled_from([0, 0.5, 0.8, 1]))
    def commit(self, share):
        for topic, model in self.models.items():
            model.committed, model.committed_ms = round(share * model.end), self.world.now_ms
            model.read_ms = {at: model.read_ms.get(at, model.committed_ms) for at in range(model.committed)}
            self.run(self.world.commit("g", topic, model.committed))

    @rule(topic=topics, paused=st.sampled_from(["false", "false", "true"]))
    def pause(self, topic, paused):
        self.run(self.world.alter(topic, {PAUSED: paused}))
        self.models[topic].config[PAUSED] = paused

    @rule(topic=topics, mistake=st.sampled_from(["limit", "records", "topic"]), crashes=st.booleans())
    def make_a_mistake_and_undo_it(self, topic, mistake, crashes):
        world, model = self.world, self.models[topic]
        if model.is_paused or model.start == model.end or model.config["retention.ms"] == 0:
            return
        self.run(world.alter(topic, {WINDOW: 60_000}))
        if mistake == "limit":
            self.run(world.alter(topic, {"retention.ms": 0}))
        elif mistake == "records" and topic != "table":
            self.run(world.delete_records(topic, model.end))
        else:
            self.run(world.service.topics.delete(world.principal, topic))
        self.run(world.catch_up())
        if crashes:
            self.run(world.crash(0))
        self.run(world.undo(topic))
        self.run(world.alter(topic, {WINDOW: None}))
        self.forget_empty_roll()

    @rule(topic=topics)
    def clean(self, topic):
        model, now_ms = self.models[topic], self.world.now_ms
        self.run(self.world.clean(topic))
        model.roll()
        if topic != "stream" and not model.config["min.compaction.lag.ms"] and not model.is_paused:
            records = self.run(self.world.read(topic))
            for record in records:
                assert not model.must_be_compacted(record)
                # A batch's tombstones wait until all of it is read, and for a stale last record.
                is_free = model.batch_of[record.offset].end <= model.held_from()
                if record.offset in model.cleaned_ms and is_free and not model.is_superseded(records[-1]):
                    assert not model.is_spent_tombstone(record, model.cleaned_ms[record.offset], now_ms)
                model.cleaned_ms.setdefault(record.offset, now_ms)

    @rule()
    def restart(self):
        self.run(self.world.restart())
        self.forget_empty_roll()

    @rule(seed=seeds)
    def crash(self, seed):
        self.run(self.world.crash(seed))
        self.forget_empty_roll()

    @rule(topic=topics, value=st.sampled_from([None, 60]), seed=seeds)
    def crash_before_an_acknowledgement(self, topic, value, seed):
        world, rows = self.world, self.rows([(b"a", value), (b"b", 60)], 0)
        options = self.next_in_sequence(self.models[topic])
        if self.models[topic].refuses(len(encode_batch(rows, now_ms=0, **options))):
            return
        with world.fs.stalled(lambda call: call.kind == "sync"):
            self.run(world.produce(topic, *rows, acks=1, **options))
            world.fs = world.fs.after_kill() if seed is None else world.fs.after_power_cut(seed)
        self.run(world.restart())
        self.forget_empty_roll()
        self.write(topic, rows, options)

    def forget_empty_roll(self):
        """A roll is durable only with the first record after it."""
        model = self.models["stream"]
        if len(model.segments) > 1 and not model.segments[-1]:
            last_base = model.segments[-2][0].records[0].offset
            if self.world.log("stream").view().slot_of(model.end) == self.world.log("stream").view().slot_of(
                last_base
            ):
                model.segments.pop()

    @invariant()
    def agrees(self):
        self.run(self.agree_on(*self.models))

    async def agree_on(self, *names):
        await self.world.node.arrivals.stored()
        await self.world.node.holds.refresh()
        await self.world.advance(1)
        for name in names:
            model, now_ms = self.models[name], self.world.now_ms
            overrides = self.world.node.metadata.topic(name).overrides
            assert overrides == {key: str(value) for key, value in model.config.items()}
            records, fetched = await self.world.read(name), await self.world.fetch(name, model.end)
            start, seen = fetched.log_start_offset, {record.offset: record for record in records}
            assert fetched.high_watermark == model.end
            assert [record.offset for record in records] == sorted(seen)
            assert seen.items() <= model.visible.items(), "a record changed, or came back"
            assert min(seen, default=start) >= start >= model.start
            gone = [
                each for offset, each in model.visible.items() if offset >= model.start and offset not in seen
            ]
            if name == "stream":
                # A batch without a timestamp is as old as its segment's last write, which recovery may move.
                # After a restart, all that was read counts from the last commit.
                assert start >= model.due_start(
                    now_ms, lambda _, now_ms=now_ms: now_ms, lambda _, model=model: model.committed_ms
                )
                assert start <= model.due_start(now_ms, lambda unit: unit[-1].written_ms, model.read_ms.get)
                assert all(record.offset < start for record in gone)
                model.drop_segments(self.world.log(name).view().segments[0].base_offset)
            else:
                assert name == "both" or start == 0
                for record in gone:
                    expired = record.offset < start and model.may_expire(record, now_ms)
                    assert expired or model.may_compact(record, now_ms), f"{record} was lost"
                for record in records:
                    assert record.key is None or model.latest[record.key] in seen, (
                        f"{record} came back to life"
                    )
            model.start, model.visible = start, seen


@pytest.mark.timeout(300 * ROUNDS)
@pytest.mark.parametrize("mode", ["exact", "kafka"])
def test_the_broker_agrees_with_the_model(mode):
    run_state_machine_as_test(
        lambda: Life(mode), settings=settings(max_examples=30 * ROUNDS, stateful_step_count=40)
    )
