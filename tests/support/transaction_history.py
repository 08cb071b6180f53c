"""What transactional producers did and `read_committed` readers saw, and a checker for the two."""

from collections import defaultdict
from dataclasses import dataclass, field

from support.history import History, Violation, check


@dataclass
class Attempt:
    """One transaction."""

    producer: str
    writes: list[str] = field(default_factory=list)
    """The ids of its records."""
    committed: bool | None = None
    """None if its producer never learnt the outcome."""


@dataclass
class TransactionHistory:
    partitions: dict[tuple[str, int], History]
    """Readers are `read_committed`, and go on to the end. No write is noted as acknowledged."""
    attempts: list[Attempt] = field(default_factory=list)

    def begin(self, producer):
        self.attempts.append(attempt := Attempt(producer))
        return attempt

    def write(self, attempt, partition, key):
        """Note a record that is about to be sent."""
        write = self.partitions[partition].write(f"{attempt.producer}@{partition[0]}-{partition[1]}", key)
        attempt.writes.append(write.id)
        return write


def check_transactions(history):
    """Every violation: those of each partition alone, and any transaction that a reader did not get whole."""
    violations = [violation for each in history.partitions.values() for violation in check(each, {})]
    seen, compacted = defaultdict(set), set()
    for each in history.partitions.values():
        compacted.update(write.id for write in each.writes if each.compacted)
        for reader, entries in each.reads.items():
            seen[reader].update(entry.id for entry in entries)
    seen_by_any, took_effect = set().union(*seen.values()), set()
    for attempt in history.attempts:
        shown = seen_by_any.intersection(attempt.writes)
        if attempt.committed is False and shown:
            violations.append(Violation("aborted read", f"{min(shown)} was read, though aborted"))
        elif attempt.committed or shown:
            took_effect.update(attempt.writes)
            for reader, ids in seen.items():
                if missed := set(attempt.writes) - compacted - ids:
                    kind = "torn" if shown else "lost"
                    violations.append(Violation(kind, f"{reader} missed {min(missed)} of {attempt}"))
    for each in history.partitions.values():
        violations += _final_values(each, took_effect) if each.compacted else ()
    return violations


def _final_values(partition, took_effect):
    """Each key must have a single producer, so that the order of sending is that of the log."""
    expected = {write.key: write.id for write in partition.writes if write.id in took_effect}
    for reader, entries in partition.reads.items():
        if (state := {entry.key: entry.id for entry in entries}) != expected:
            yield Violation("wrong state", f"{reader} lacks {sorted(expected.items() - state.items())}")
