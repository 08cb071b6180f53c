"""A lone broker against a model that shares no code with it, through random lives with crashes in them.

For a `delete` topic the model says where the log starts. Compaction may run whenever it likes, so for the
other two topics it says which records may go, and which must be gone after `clean`.
"""

import asyncio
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
from cordwood_client.errors import InvalidRecord, OutOfOrderSequenceNumber, PolicyViolation
from support.faults import ROUNDS
from support.world import Record, World

SEGMENT_BYTES = 400
SEGMENT_MS = 7 * 86_400_000
POLICIES = {"stream": "delete", "table": "compact", "both": "compact,delete"}
BROKER = {"log.retention.check.interval.ms": 1, "log.initial.task.delay.ms": 0, "log.cleaner.backoff.ms": 300}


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
            self.latest[record.key] = record.offset
        self.end = batch.end

    def roll(self):
        if self.segments[-1]:
            self.segments.append([])

    def due_start(self, now_ms, date_of_untimed):
        """Where a `delete` topic starts. Exact mode removes batches, and Kafka segments."""
        limit_ms, limit_bytes, start = self.limit("retention.ms"), self.limit("retention.bytes"), self.start
        units = [each for each in self.segments if each]
        if self.mode == "exact":
            units = [[batch] for each in units for batch in each if batch.end > start]

        def size(unit):
            return sum(batch.size for batch in unit)

        def is_expired(unit):
            newest = max(batch.timestamp for batch in unit)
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

        # Each removal may bring another unit to the front, so go on until neither limit takes one.
        while units and (is_surplus(units[0]) or is_expired(units[0])):
            start = max(start, units.pop(0)[-1].end)
        return start

    def drop_segments(self, kept_base):
        self.segments = [each for each in self.segments if not each or each[-1].end > kept_base] or [[]]

    def is_superseded(self, record):
        return record.key is not None and self.latest[record.key] > record.offset

    def is_spent_tombstone(self, record, since_ms, now_ms):
        is_tombstone = record.key is not None and record.value is None
        return is_tombstone and now_ms >= since_ms + self.config["delete.retention.ms"]

    def may_compact(self, record, now_ms):
        batch = self.batch_of[record.offset]
        lag_ms = self.config["min.compaction.lag.ms"]
        if lag_ms and record.timestamp > now_ms - lag_ms:
            return False
        return self.is_superseded(record) or self.is_spent_tombstone(record, batch.written_ms, now_ms)

    def may_expire(self, record, now_ms):
        limit_ms = self.limit("retention.ms")
        return limit_ms is not None and now_ms - record.timestamp > limit_ms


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

    @initialize(lag_ms=st.sampled_from([0, 0, 500]), tombstone_ms=st.sampled_from([0, 1000]))
    def create(self, lag_ms, tombstone_ms):
        for name, policy in POLICIES.items():
            config = {
                "cleanup.policy": policy,
                "internal.segment.bytes": SEGMENT_BYTES,
                "retention.ms": 2000,
                "min.compaction.lag.ms": lag_ms,
                "delete.retention.ms": tombstone_ms,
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
        assert self.run(self.world.produce(topic, *rows, **options)) == model.end
        if "producer_id" in options:
            model.sent.append((rows, options, model.end))
        model.append(rows, len(encode_batch(rows, now_ms=0, **options)), self.world.now_ms)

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
        if topic == "table":
            with pytest.raises(PolicyViolation):
                self.run(self.world.delete_records(topic, before))
            return
        assert self.run(self.world.delete_records(topic, before)) >= before
        model.start = max(model.start, before)

    @rule(topic=topics)
    def clean(self, topic):
        model, now_ms = self.models[topic], self.world.now_ms
        self.run(self.world.clean(topic))
        model.roll()
        if topic != "stream" and not model.config["min.compaction.lag.ms"]:
            for record in self.run(self.world.read(topic)):
                assert not model.is_superseded(record)
                if record.offset in model.cleaned_ms:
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
                assert start >= model.due_start(now_ms, lambda unit, now_ms=now_ms: now_ms)
                assert start <= model.due_start(now_ms, lambda unit: unit[-1].written_ms)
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
        lambda: Life(mode), settings=settings(max_examples=20 * ROUNDS, stateful_step_count=40)
    )
