"""What only a follower does to its log: copy, truncate and reset. Each crashes and fails at every call."""

import contextlib
import errno

import pytest

from cordwood.storage import Epochs
from cordwood_client.errors import OutOfOrderSequenceNumber, StorageError
from support.faults import crashes_during
from support.logs import commit, compact, damage_on, encoded, new_log, recover, rows, segment_files

SETTINGS = {"segment.bytes": 300, "index.interval.bytes": 100}
PRODUCER = {"producer_id": 3, "producer_epoch": 0}


def leader():
    """Offsets 0 to 9 are compacted and in epoch 0, 10 to 14 in epoch 2, and 15 to 19 in epoch 5."""
    log = new_log(SETTINGS)
    for key in b"abacbdefdg":
        commit(log, (bytes([key]), b"compacted"))
    compact(log)
    for sequence in range(10):
        log.begin_epoch(2 if sequence < 5 else 5)
        commit(log, (b"k", b"%d" % sequence), base_sequence=sequence, **PRODUCER)
    return log


LEADER = leader()
ROWS = rows(LEADER)


def copy(log, end=LEADER.end_offset):
    for chunk in LEADER.view().batches(log.end_offset, end):
        log.append_copied(chunk.data, LEADER.epochs)
    log.sync()


def follower(end):
    log = new_log(SETTINGS)
    copy(log, end)
    return log


def between(start, end):
    return [row for row in ROWS if start <= row[0] < end]


def reset(offset):
    return lambda log: log.reset(offset, LEADER.producers.before(offset), LEADER.epochs)


def lead(log):
    log.begin_epoch(9)
    commit(log, (b"mine", b""))


# Where the follower ends at first, what it does, and the records that it then has.
WORK = {
    "copy gaps and epochs": (0, copy, ROWS),
    "copy a plain tail": (16, copy, ROWS),
    "truncate the active segment": (20, lambda log: log.truncate(19), between(0, 19)),
    "truncate across epochs": (20, lambda log: log.truncate(12), between(0, 12)),
    "truncate into a gap": (20, lambda log: log.truncate(5), between(0, 5)),
    "truncate to nothing": (20, lambda log: log.truncate(0), []),
    "reset ahead": (8, reset(14), []),
    "reset back": (20, reset(0), []),
    "reset to the middle": (20, reset(12), []),
    "take the lead": (20, lead, [*ROWS, (20, b"mine", b"", 9)]),
}


def assert_sound(fs, before, after):
    """The log holds all that both states do, and can go on to be a copy of the leader."""
    log, damage = recover(fs, SETTINGS)
    found = rows(log)
    assert not damage
    assert set(before) & set(after) <= set(found) <= set(before) | set(after)
    assert rows(recover(fs.after_power_cut(0), SETTINGS).log) == found
    assert all(log.epochs.at(offset) == epoch for offset, _, _, epoch in found)
    if log.epochs.latest != 9:
        copy(log)
        log = recover(fs.after_power_cut(0), SETTINGS).log
        assert rows(log) == between(log.start_offset, LEADER.end_offset)
        assert log.epochs == LEADER.epochs
        assert commit(log, (b"k", b"5"), base_sequence=5, **PRODUCER) == 15
    assert not damage_on(fs)


@pytest.mark.parametrize("name", WORK)
def test_a_crash_at_any_call(name, record_property):
    end, work, after = WORK[name]
    log = follower(end)
    before = rows(log)
    with crashes_during(log.directory.fs, power_cuts=4) as crashes:
        work(log)
    assert rows(log) == after
    for crash in crashes:
        with crash.blamed() as fs:
            assert_sound(fs, before if crash.call else after, after)
    record_property("crashes", len(crashes))


@pytest.mark.parametrize("error", [errno.EIO, errno.ENOSPC], ids=errno.errorcode.get)
@pytest.mark.parametrize("name", WORK)
def test_a_failure_of_any_call(name, error, record_property):
    end, work, after = WORK[name]
    for number in range(1000):
        log = follower(end)
        fs, before = log.directory.fs, rows(log)
        failed = fs.fail_at(fs.calls + number, error)
        with contextlib.suppress(OSError, StorageError):
            work(log)
            before = after
        fs.hooks.clear()
        if not failed:
            break
        if not log.failure and before != after:
            work(log)
            before = after
        for survivor in (fs.after_kill(), fs.after_power_cut(0)):
            assert_sound(survivor, before, after)
    assert 0 < number < 999
    record_property("failures", number)


def test_a_copy_has_the_same_bytes():
    files = (segment_files(log.directory.fs).values() for log in (LEADER, follower(20)))
    assert b"".join(next(files)) == b"".join(next(files))


@pytest.mark.parametrize("committed", [0, 20], ids=["past the high watermark", "below it"])
def test_truncation_forgets_the_batches_of_a_producer(committed):
    log = follower(20)
    log.advance_high_watermark(committed)
    log.truncate(17)
    assert log.high_watermark == min(committed, 17)
    assert log.append(encoded((b"k", b"6"), base_sequence=6, **PRODUCER)).base_offset == 16
    with pytest.raises(OutOfOrderSequenceNumber):
        log.append(encoded((b"k", b"8"), base_sequence=8, **PRODUCER))
    commit(log, (b"other", b""))
    assert commit(log, (b"k", b"7"), base_sequence=7, **PRODUCER) == 18


def test_truncation_inside_a_batch_takes_the_whole_batch():
    log = new_log()
    commit(log, (b"a", b""))
    commit(log, (b"b", b""), (b"c", b""))
    log.mark_cleaned(3)
    log.truncate(2)
    assert (log.end_offset, log.cleaned_to, len(rows(log))) == (1, 1, 1)


def test_truncation_at_damage_removes_it():
    log = follower(20)
    log.checkpoint()
    fs = log.directory.fs.after_kill()
    path, data = list(segment_files(fs).items())[-2]
    fs.put(path, data[:-1] + b"\xff")
    [damage] = damage_on(fs)
    log = recover(fs, SETTINGS).log
    log.truncate(damage.first_offset)
    copy(log)
    assert rows(log) == ROWS


def test_segments_past_the_start_are_never_dropped():
    log = follower(20)
    log.advance_start(log.view().segments[1].base_offset)
    log.drop_segments(3)
    assert rows(log) == between(log.start_offset, 20)
    assert log.view().segments[0].base_offset == log.start_offset


def test_epochs_say_where_each_one_ends():
    epochs = Epochs().beginning(2, 10).beginning(3, 15).beginning(5, 15)
    assert epochs.starts == ((0, 0), (10, 2), (15, 5))
    assert [epochs.at(offset) for offset in (0, 9, 10, 15, 99)] == [0, 0, 2, 5, 5]
    assert [epochs.end_of(epoch, 20) for epoch in (0, 1, 4, 5, 8)] == [
        (0, 10),
        (0, 10),
        (2, 15),
        (5, 20),
        (5, 20),
    ]
    assert Epochs(((0, 4),)).end_of(3, 20) == (-1, 0)
    assert epochs.cut_at(15).latest == 2
    assert epochs.cut_at(0) == Epochs()
