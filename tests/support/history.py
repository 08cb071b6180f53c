"""What clients did and saw on one partition, and a checker that compares it with what the replicas hold.

Every record carries a unique id in a header, so that tombstones can be told apart too.
"""

from collections import defaultdict
from dataclasses import dataclass, field
from itertools import pairwise
from typing import NamedTuple

ID_HEADER = "id"


class Entry(NamedTuple):
    offset: int
    id: str
    key: bytes | None
    value: bytes | None

    @staticmethod
    def of(offset, key, value, headers):
        return Entry(offset, dict(headers).get(ID_HEADER, b"").decode(), key, value)


@dataclass
class Write:
    producer: str
    id: str
    key: bytes | None
    value: bytes | None
    offset: int | None = None
    """Set once it is acknowledged with acks=all. Until then it may or may not be in the log."""

    @property
    def headers(self):
        return [(ID_HEADER, self.id.encode())]


class ReplicaLog(NamedTuple):
    start_offset: int
    entries: list[Entry]


class Violation(NamedTuple):
    kind: str
    detail: str


@dataclass
class History:
    compacted: bool = False
    writes: list[Write] = field(default_factory=list)
    """In the order in which they were sent."""
    reads: dict[str, list[Entry]] = field(default_factory=lambda: defaultdict(list))
    """By reader. Each goes through the log once, from its beginning."""
    marks: dict[str, list[int]] = field(default_factory=lambda: defaultdict(list))
    """Series of offsets that must never fall, each from one client that asks in turn."""
    deleted_before: int = 0
    """The most that was ever asked of delete-records."""

    def write(self, producer, key, *, tombstone=False):
        """Note a record that is about to be sent."""
        unique = f"{producer}-{len(self.writes)}"
        self.writes.append(write := Write(producer, unique, key, None if tombstone else unique.encode()))
        return write

    @property
    def acknowledged(self):
        return [Entry(w.offset, w.id, w.key, w.value) for w in self.writes if w.offset is not None]


def check(history, replicas):
    """Every violation. `replicas` maps each broker to its `ReplicaLog`, after a last write reached all."""
    sightings = [
        *history.acknowledged,
        *(entry for entries in history.reads.values() for entry in entries),
        *(entry for log in replicas.values() for entry in log.entries),
    ]
    committed = sorted(set(sightings), key=lambda entry: entry.offset)
    violations = [
        *_one_history(history, committed),
        *_order(history, committed),
        *_readers(history, committed),
        *_marks(history, replicas),
        *_agreement(history, replicas),
    ]
    for node, log in replicas.items():
        keeps = _keeps_state if history.compacted else _keeps_everything
        violations += keeps(history, committed, node, log)
    return violations


def _one_history(history, committed):
    sent = {write.id: (write.key, write.value) for write in history.writes}
    offsets = {}
    for entry in committed:
        if sent.get(entry.id) != (entry.key, entry.value):
            yield Violation("invented", f"nobody wrote {entry}")
        if offsets.setdefault(entry.id, entry.offset) != entry.offset:
            yield Violation("doubled", f"{entry.id} is at {offsets[entry.id]} and at {entry.offset}")
    for first, second in pairwise(committed):
        if first.offset == second.offset:
            yield Violation("two values", f"offset {first.offset} held {first.id} and {second.id}")


def _order(history, committed):
    offsets = {entry.id: entry.offset for entry in committed}
    previous = {}
    for write in history.writes:
        if write.id in offsets:
            earlier = previous.get(write.producer)
            if earlier and offsets[write.id] < offsets[earlier]:
                yield Violation("reordered", f"{write.id} was sent after {earlier}, but is stored before it")
            previous[write.producer] = write.id


def _readers(history, committed):
    for reader, entries in history.reads.items():
        for first, second in pairwise(entries):
            if second.offset <= first.offset:
                yield Violation("read backwards", f"{reader} got {second.offset} after {first.offset}")
        if entries and not history.compacted:
            due = {e.offset for e in committed if history.deleted_before <= e.offset < entries[-1].offset}
            if missed := due - {entry.offset for entry in entries}:
                yield Violation("skipped", f"{reader} missed {len(missed)} records from {min(missed)} on")


def _marks(history, replicas):
    for name, series in history.marks.items():
        for first, second in pairwise(series):
            if second < first:
                yield Violation("mark fell", f"{name} went from {first} to {second}")
    for node, log in replicas.items():
        if log.start_offset > history.deleted_before:
            yield Violation("lost", f"broker {node} starts at {log.start_offset}, which nobody asked for")


def _agreement(history, replicas):
    """Each replica compacts in its own time, so there only what a replay arrives at can be compared."""
    views = {node: _replay(log.entries) if history.compacted else log for node, log in replicas.items()}
    for (one, first), (other, second) in pairwise(views.items()):
        if first != second:
            yield Violation("replicas differ", f"brokers {one} and {other}")


def _keeps_everything(history, committed, node, log):
    held = set(log.entries)
    if missing := [entry for entry in committed if entry.offset >= log.start_offset and entry not in held]:
        yield Violation("lost", f"broker {node} lacks {len(missing)} records, first {missing[0]}")


def _keeps_state(history, committed, node, log):
    state, seen = _replay(log.entries), {entry.id for entry in committed}
    # A tombstone whose outcome is unknown may have done its work and expired before anyone read it.
    maybe_deleted = {write.key for write in history.writes if write.value is None and write.id not in seen}
    for key, latest in {entry.key: entry for entry in committed}.items():
        if latest.value is None and key in state:
            yield Violation("resurrected", f"broker {node} has {state[key]}, deleted at {latest.offset}")
        elif latest.value is not None and state.get(key, latest if key in maybe_deleted else None) != latest:
            yield Violation("lost", f"broker {node} has {state.get(key)} in place of {latest}")


def _replay(entries):
    latest = {entry.key: entry for entry in entries}
    return {key: entry for key, entry in latest.items() if entry.value is not None}
