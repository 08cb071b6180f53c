"""The checker of histories finds each kind of violation, and nothing in a sound history."""

import pytest

from support.history import Entry, History, ReplicaLog, check


def kinds(history, *logs, start=0):
    return {each.kind for each in check(history, {n: ReplicaLog(start, log) for n, log in enumerate(logs)})}


def history_of(keys, compacted=False):
    """Capitals are tombstones."""
    history = History(compacted)
    for offset, key in enumerate(keys):
        history.write("ann", key.lower().encode(), tombstone=key.isupper()).offset = offset
    return history, history.acknowledged


def test_a_write_of_unknown_outcome_may_be_there_or_not():
    history, log = history_of("abc")
    history.writes[-1].offset = None
    assert kinds(history, log, log) == kinds(history, log[:2], log[:2]) == set()
    assert kinds(history, log, log[:2]) == {"lost", "replicas differ"}


def test_what_was_acknowledged_or_read_must_stay_unless_it_was_deleted():
    history, log = history_of("abc")
    assert kinds(history, log[:2]) == kinds(history, log[1:], start=1) == {"lost"}
    history.deleted_before = 1
    assert kinds(history, log[1:], start=1) == set()
    history.writes[-1].offset = None
    history.reads["eve"] = log
    assert kinds(history, log[:2]) == {"lost"}


def test_doubled_reordered_and_invented_records():
    history, (a, b) = history_of("ab")
    assert "doubled" in kinds(history, [a, b, b._replace(offset=2)])
    assert kinds(history, [a, b, Entry(2, "", b"c", b"c")]) == {"invented"}
    history.writes[0].offset = 2
    assert kinds(history, [b, a._replace(offset=2)]) == {"reordered"}


def test_an_offset_with_two_values():
    history, (_, b) = history_of("ab")
    history.writes[1].offset = 0
    assert "two values" in kinds(history, [b._replace(offset=0)])


@pytest.mark.parametrize(("order", "kind"), [((0, 2), "skipped"), ((0, 1, 1, 2), "read backwards")])
def test_readers_that_skip_or_repeat(order, kind):
    history, log = history_of("abc")
    history.reads["eve"] = [log[at] for at in order]
    assert kinds(history, log) == {kind}


def test_a_mark_that_falls():
    history, log = history_of("abc")
    history.marks["latest"] = [1, 3, 2]
    assert kinds(history, log) == {"mark fell"}


def test_compaction_may_drop_only_what_a_replay_does_not_need():
    history, (old_a, b, new_a, no_b) = history_of("abaB", compacted=True)
    assert kinds(history, [old_a, b, new_a, no_b], [new_a, no_b], [new_a]) == set()
    assert kinds(history, [b, new_a]) == {"resurrected"}
    assert kinds(history, [old_a]) == kinds(history, []) == {"lost"}
