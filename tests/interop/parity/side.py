"""One broker as one scenario sees it. Every answer goes into a transcript, to be compared with Kafka's."""

import contextlib
import functools
import time
from dataclasses import dataclass, field

from kio.schema.errors import ErrorCode

from interop.parity.batches import DAY, HOUR, batch, read_batches
from support.waiting import PATIENCE_SECONDS, eventually
from support.wire import Wire

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND, SUBTRACT = range(4)
LATEST, EARLIEST, MAX_TIMESTAMP = -1, -2, -3
OK = "none"
TIMEOUT_MS = PATIENCE_SECONDS * 1000

BY_HAND = {"retention.ms": -1, "segment.ms": HOUR, "min.cleanable.dirty.ratio": 0}
"""Nothing goes until a scenario says so, and `Topic.roll` works."""


def error_of(reply):
    return ErrorCode(reply["error_code"]).name


def recorded(method):
    @functools.wraps(method)
    def recording(self, *args, **kwargs):
        with self.side.unrecorded():
            result = method(self, *args, **kwargs)
        return self.side.same(result, f"{method.__name__}{args!r:.80}")

    return recording


@dataclass
class Answer:
    error: str
    message: str = field(compare=False)

    @classmethod
    def of(cls, reply):
        return cls(error_of(reply), reply["error_message"] or "")

    def says(self, error, words):
        return self.error == error and words in self.message


@dataclass
class Produced:
    """The fields that are not compared depend on timing, or are known to differ."""

    error: str
    offset: int
    log_start: int | None = field(compare=False)
    bad_records: list[int] = field(compare=False)
    append_time: int | None = field(compare=False)
    message: str = field(compare=False)


@dataclass
class Fetched:
    error: str
    high_watermark: int
    stable_offset: int
    log_start: int
    aborted: list
    batches: list


def wall_ms():
    return time.time_ns() // 1_000_000


class Side:
    def __init__(self, broker, prefix, now):
        self.broker, self.prefix = broker, prefix
        self.now = now
        """The same on every side, so that equal scenarios write equal bytes."""
        self.side = self
        self.transcript = []
        self._recording = True
        self._topics = 0
        self.wire = Wire(broker.address)

    def same(self, value, label="same"):
        """Have `value` compared with what the other sides give at this point."""
        if self._recording:
            self.transcript.append((label, value))
        return value

    @contextlib.contextmanager
    def unrecorded(self):
        before, self._recording = self._recording, False
        try:
            yield
        finally:
            self._recording = before

    def differs(self, answer, *, kafka, cordwood):
        """A known difference: each side must give its own answer. A function is called, unrecorded."""
        with self.unrecorded():
            answer = answer() if callable(answer) else answer
        assert answer == (kafka if self.broker.is_kafka else cordwood)

    def reaches(self, probe, expected, seconds=PATIENCE_SECONDS):
        deadline = time.monotonic() + seconds
        with self.unrecorded():
            while probe() != expected and time.monotonic() < deadline:
                time.sleep(0.1)
        assert probe() == expected

    def wait_past(self, moment_ms):
        eventually(lambda: wall_ms() > moment_ms)

    def settle(self):
        """Wait until retention and compaction have had their turn, so that what is still there will stay."""
        self.broker.await_cleaning()

    @contextlib.contextmanager
    def restarted(self, settings):
        """Stop cleanly and start with other settings. Afterwards, crash and start with the usual ones."""
        process = self.broker.process
        usual = process.settings
        process.stop()
        try:
            self._start({**usual, **settings})
            yield
        finally:
            process.kill()
            self._start(usual)

    def _start(self, settings):
        self.wire.close()
        self.broker.process.settings = settings
        self.broker.process.start()
        self.wire = Wire(self.broker.address)

    def name(self):
        self._topics += 1
        return f"{self.prefix}-{self._topics}"

    def topic(self, config=None, partitions=1, *, name=None, base=BY_HAND):
        name = name or self.name()
        assert self.create(name, {**base, **(config or {})}, partitions).error == OK
        return Topic(self, name).ready(partitions)

    @recorded
    def create(self, name, config=None, partitions=1, replicas=1, *, assignments=(), validate_only=False):
        configs = [{"name": key, "value": _text(value)} for key, value in (config or {}).items()]
        placed = [{"partition_index": index, "broker_ids": ids} for index, ids in assignments]
        counts = {"num_partitions": partitions, "replication_factor": replicas}
        topic = {"name": name, **counts, "configs": configs, "assignments": placed}
        return Answer.of(
            self.wire.call("create_topics", 7, topics=[topic], validate_only=validate_only)["topics"][0]
        )

    @recorded
    def change(self, resource, *changes, validate_only=False):
        """Each change is (operation, key, value)."""
        configs = [
            {"config_operation": how, "name": key, "value": _text(value)} for how, key, value in changes
        ]
        target = {"resource_type": resource[0], "resource_name": resource[1], "configs": configs}
        reply = self.wire.call(
            "incremental_alter_configs", 1, resources=[target], validate_only=validate_only
        )
        self.broker.await_metadata()
        return Answer.of(reply["responses"][0])

    @recorded
    def describe(self, resource, *keys):
        """Each key's value, source and synonyms, or the error."""
        target = {
            "resource_type": resource[0],
            "resource_name": resource[1],
            "configuration_keys": keys or None,
        }
        (result,) = self.wire.call("describe_configs", 4, resources=[target], include_synonyms=True)[
            "results"
        ]
        if result["error_code"]:
            return error_of(result)
        return {
            entry["name"]: (
                entry["value"],
                entry["config_source"],
                [(s["source"], s["name"], s["value"]) for s in entry["synonyms"]],
            )
            for entry in result["configs"]
        }

    def metadata(self, name, *, create=False):
        reply = self.wire.call("metadata", 11, topics=[{"name": name}], allow_auto_topic_creation=create)
        return reply["topics"][0]


def _text(value):
    return None if value is None else str(value)


class Topic:
    """One partition of a topic, the first unless `partition` chose another."""

    def __init__(self, side, name, index=0):
        self.side, self.name, self.index = side, name, index
        self.resource = (TOPIC, name)
        self.clock = side.now - 2 * DAY
        """The timestamp of the next write."""

    def partition(self, index):
        return Topic(self.side, self.name, index)

    def ready(self, partitions=1):
        with self.side.unrecorded():
            for index in range(partitions):
                eventually(lambda index=index: self.partition(index).offset(LATEST)[0] == OK)
        self.side.broker.await_metadata()
        return self

    def alter(self, config):
        changes = [(DELETE if value is None else SET, key, value) for key, value in config.items()]
        assert self.side.change(self.resource, *changes).error == OK

    def compact(self, config=None):
        """Turn compaction on. Done after the writes, so that one round sees them all."""
        self.alter({"cleanup.policy": "compact", **(config or {})})

    @recorded
    def send(self, data, *, acks=-1, version=9, **fields):
        topic = {"name": self.name, "partition_data": [{"index": self.index, "records": bytes(data)}]}
        reply = self.side.wire.call(
            "produce", version, acks=acks, timeout=TIMEOUT_MS, topic_data=[topic], **fields
        )
        (result,) = reply["responses"][0]["partition_responses"]
        refused = result.get("record_errors", ())
        texts = [result.get("error_message", ""), *(r["batch_index_error_message"] for r in refused)]
        return Produced(
            error_of(result),
            result["base_offset"],
            None if result["error_code"] else result.get("log_start_offset", None),
            [record["batch_index"] for record in refused],
            result["log_append_time"],
            " ".join(filter(None, texts)),
        )

    def produce(self, *records, at=None, **options):
        return self.send(batch(*records, at=self.clock if at is None else at, **options))

    def write(self, *records, **options):
        """Append one batch, and return its first offset."""
        produced = self.produce(*records, **options)
        assert produced.error == OK, produced
        return produced.offset

    def roll(self, *records, **options):
        """Write a batch that starts a new segment, by being more than `segment.ms` newer than the last."""
        self.clock += HOUR + 1
        return self.write(*records, **options)

    @recorded
    def fetch(self, offset, *, max_bytes=1 << 24, committed=False, version=12, **fields):
        wanted = {"partition": self.index, "fetch_offset": offset, "partition_max_bytes": max_bytes, **fields}
        topics = [{"topic": self.name, "partitions": [wanted]}]
        limits = {"max_wait": 0, "isolation_level": committed}
        reply = self.side.wire.call("fetch", version, topics=topics, **limits)
        (found,) = reply["responses"][0]["partitions"]
        aborted = [(t["producer_id"], t["first_offset"]) for t in found["aborted_transactions"] or ()]
        marks = found["high_watermark"], found["last_stable_offset"], found.get("log_start_offset", -1)
        return Fetched(error_of(found), *marks, aborted, read_batches(found["records"] or b""))

    @recorded
    def offset(self, at, *, committed=False, version=7):
        """The error, the offset and the timestamp."""
        topics = [{"name": self.name, "partitions": [{"partition_index": self.index, "timestamp": at}]}]
        reply = self.side.wire.call(
            "list_offsets", version, replica_id=-1, isolation_level=committed, topics=topics
        )
        (found,) = reply["topics"][0]["partitions"]
        return error_of(found), found["offset"], found["timestamp"]

    @recorded
    def bounds(self):
        return self.offset(EARLIEST)[1], self.offset(LATEST)[1]

    @recorded
    def batches(self):
        position, end = self.bounds()
        batches = []
        while position < end and (more := self.fetch(position).batches):
            batches += more
            position = more[-1].last + 1
        return batches

    def records(self):
        """What a consumer would get, by offset."""
        start, _ = self.bounds()
        return {r.offset: r.text for stored in self.batches() for r in stored.records if r.offset >= start}

    def outline(self):
        return [stored.outline for stored in self.batches()]

    @recorded
    def delete_records(self, before):
        topics = [{"name": self.name, "partitions": [{"partition_index": self.index, "offset": before}]}]
        (result,) = self.side.wire.call("delete_records", 2, timeout=TIMEOUT_MS, topics=topics)["topics"][0][
            "partitions"
        ]
        return error_of(result), result["low_watermark"]

    @property
    def directory(self):
        return self.side.broker.data_dir / f"{self.name}-{self.index}"

    @recorded
    def segments(self):
        """The base offsets of the segment files."""
        return sorted(int(path.stem) for path in self.directory.glob("*.log"))

    @recorded
    def size(self):
        topics = [{"topic": self.name, "partitions": [self.index]}]
        (log_dir,) = self.side.wire.call("describe_log_dirs", 2, topics=topics)["results"]
        return log_dir["topics"][0]["partitions"][0]["partition_size"]
