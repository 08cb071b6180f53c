"""Files are changed while the log is closed. No wrong record is served, and no loss goes unreported."""

import random
from itertools import pairwise

import pytest

from cordwood.platform import BrokerClock
from cordwood.records import HEADER_SIZE, encode_batch, iter_headers, stamp
from cordwood.storage import Damage, DamagedLog, repair_log
from support.clock import START_MS, ManualClock
from support.faults import ROUNDS, crashes_during
from support.logs import (
    FOLDER,
    commit,
    compact,
    damage_on,
    encoded,
    log_directory,
    new_log,
    recover,
    rows,
    rows_in,
    segment_files,
    topic_config,
)

SETTINGS = {"segment.bytes": 400, "index.interval.bytes": 150}
PRODUCER = {"producer_id": 3, "producer_epoch": 0}


def filled_log():
    """Compacted segments with gaps, then plain ones, in two epochs. The saved state covers part of them."""
    log = new_log(SETTINGS)
    commit(log, (b"first", b"v"), base_sequence=0, **PRODUCER)
    for key in b"abcbdefgeh":
        commit(log, (bytes([key]), b"old"))
    compact(log)
    log.begin_epoch(2)
    for number in range(12):
        commit(log, (b"k%d" % number, b"new"), (b"l%d" % number, b""))
        if number == 1:
            log.checkpoint()
    return log


def stopped(how):
    log = filled_log()
    if how == "clean stop":
        log.checkpoint()
    # Long enough ago that the system has written everything back.
    return log.directory.fs.after_power_cut(1), rows(log), log.end_offset


def read_around_damage(log):
    """What a reader gets who goes on wherever an error tells it to, and those errors."""
    found, errors, offset = [], [], log.start_offset
    while offset < log.end_offset:
        try:
            chunk = log.view().read(offset, log.end_offset, 200)
        except DamagedLog as error:
            errors.append(error.damage)
            assert error.damage.next_offset > offset
            offset = error.damage.next_offset
            continue
        if chunk is None:
            break
        found += rows_in(chunk.data, offset)
        offset = chunk.next_offset
    return found, errors


def assert_loses_only(fs, written, end_offset, lost):
    """`lost` holds offsets. Return the damage that a reader meets."""
    log = recover(fs, SETTINGS).log
    found, errors = read_around_damage(log)
    assert found == [row for row in written if row[0] not in lost]
    reported = {offset for damage in errors for offset in range(damage.first_offset, damage.next_offset)}
    assert {row[0] for row in written if row[0] in lost} <= reported
    assert commit(log, (b"later", b"")) == end_offset
    assert read_around_damage(recover(fs.after_power_cut(0), SETTINGS).log)[0][:-1] == found
    return errors


def batches_on(fs):
    return [(path, *each) for path, data in segment_files(fs).items() for each in iter_headers(data)]


def with_flip(fs, path, position, bit):
    damaged, data = fs.after_kill(), bytearray(fs.contents(FOLDER)[path])
    data[position] ^= 1 << bit
    damaged.put(path, data)
    return damaged


@pytest.mark.parametrize("how", ["clean stop", "kill"])
def test_a_flipped_bit_costs_its_batch_and_no_other(how, record_property):
    fs, written, end_offset = stopped(how)
    chance, count = random.Random(1), 0
    for path, position, header in batches_on(fs):
        # The checksum leaves out the first 17 bytes, so each of those has its own guard.
        guarded = range(17, header.size)
        for at in (*range(17), *chance.sample(guarded, min(len(guarded), 6 * ROUNDS))):
            for bit in chance.sample(range(8), min(8, ROUNDS)):
                damaged = with_flip(fs, path, position + at, bit)
                lost = range(header.base_offset, header.next_offset)
                [found] = damage_on(damaged)
                [met] = assert_loses_only(damaged, written, end_offset, lost)
                assert (met.path, met.position, met.size) == (path, position, header.size), (at, bit)
                assert found == met
                count += 1
    record_property("flips", count)


def test_each_bit_of_a_header_is_guarded(record_property):
    fs, _, _ = stopped("clean stop")
    batches = batches_on(fs)
    after_a_gap = next(b for a, b in pairwise(batches) if b[2].base_offset > a[2].next_offset)
    for path, position, _ in (after_a_gap, batches[-1]):
        for bit in range(8 * HEADER_SIZE):
            [found] = damage_on(with_flip(fs, path, position + bit // 8, bit % 8))
            assert (found.path, found.position) == (path, position)
    record_property("flips", 16 * HEADER_SIZE)


@pytest.mark.parametrize("synced", [True, False], ids=["synced", "unsynced"])
def test_the_last_batch_cut_at_each_byte(synced, record_property):
    log = new_log()
    commit(log, (b"a", b"1"))
    written, whole = rows(log), log.size
    log.append(encoded((b"b", b"2"), (b"c", b"3")))
    if synced:
        log.sync()
    [(path, data)] = segment_files(log.directory.fs).items()
    for size in range(whole, len(data)):
        for rest in (b"", bytes(len(data) - size)):
            if data[:size] + rest == data:
                continue
            fs = log.directory.fs.after_power_cut(1)
            fs.put(path, data[:size] + rest)
            errors = assert_loses_only(fs, written, 3 if synced else 1, ())
            assert [(each.first_offset, each.next_offset) for each in errors] == [(1, 3)] * synced
            assert not synced or fs.contents()[path] == data[:size] + rest, "damage was trimmed"
    record_property("cuts", 2 * (len(data) - whole))


@pytest.mark.parametrize("how", ["clean stop", "kill"])
@pytest.mark.parametrize("keep", [None, 0, 1], ids=["removed", "emptied", "cut after a batch"])
def test_a_lost_segment_is_reported_and_the_others_are_kept(how, keep):
    fs, written, end_offset = stopped(how)
    for path, data in segment_files(fs).items():
        batches = list(iter_headers(data))[keep or 0 :]
        if batches:
            damaged = fs.after_kill()
            damaged.put(path, None if keep is None else data[: batches[0][0]])
            assert damage_on(damaged)
            lost = range(batches[0][1].base_offset, batches[-1][1].next_offset)
            assert assert_loses_only(damaged, written, end_offset, lost)


def test_offsets_are_not_reused_when_only_the_mark_is_left():
    fs, written, end_offset = stopped("kill")
    for path in fs.contents(FOLDER):
        if path.name not in ("log.synced", "partition.metadata"):
            fs.put(path, None)
    assert assert_loses_only(fs, written, end_offset, range(end_offset))


def test_a_lost_first_segment_is_reported_even_without_the_state():
    fs, written, end_offset = stopped("clean stop")
    first, second, *_ = segment_files(fs)
    fs.put(first, None)
    fs.put(FOLDER / "log.state", None)
    assert assert_loses_only(fs, written, end_offset, range(int(second.stem)))


def test_a_value_that_looks_like_a_batch_is_not_taken_for_one():
    log = new_log()
    inner = encode_batch([(b"forged", b"", None, None)], now_ms=START_MS)
    stamp(inner, 1, 0)
    commit(log, (b"a", b""), (b"b", bytes(inner) + b"and more"))
    commit(log, (b"c", b""))
    log.checkpoint()
    [path] = segment_files(log.directory.fs)
    assert_loses_only(with_flip(log.directory.fs, path, 9, 0), rows(log), 3, (0, 1))


def old_copies():
    """Each version that any file but a segment had while the log was filled."""
    copies, log = {}, new_log(SETTINGS)
    fs = log.directory.fs

    def note(_):
        for path, data in fs.contents(FOLDER).items():
            copies.setdefault(path, set()).add(data)

    fs.hooks.append(note)
    commit(log, (b"first", b"v"), base_sequence=0, **PRODUCER)
    for round_keys in (b"abcbdefgeh", b"aijakl", b"mnb"):
        for key in round_keys:
            commit(log, (bytes([key]), b"value"))
        compact(log)
    commit(log, (b"last", b""))
    return log, copies


@pytest.mark.parametrize("names", ["*.index", "*.timeindex", "log.state", "log.synced", "partition.metadata"])
def test_a_bad_side_file_costs_no_record(names, record_property):
    log, copies = old_copies()
    written, chance, count = rows(log), random.Random(2), 0
    for path, data in log.directory.fs.contents(FOLDER).items():
        if path.match(names):
            flips = [data[:at] + bytes([data[at] ^ 16]) + data[at + 1 :] for at in range(0, len(data), 7)]
            for bad in (None, b"", data[:-1], chance.randbytes(len(data)), *flips, *sorted(copies[path])):
                fs = log.directory.fs.after_power_cut(1)
                fs.put(path, bad)
                assert not damage_on(fs)
                assert not assert_loses_only(fs, written, log.end_offset, ())
                again = recover(fs, SETTINGS).log
                assert commit(again, (b"first", b"v"), base_sequence=0, **PRODUCER) == 0
                assert again.view().record_at_time(START_MS, again.end_offset).offset == 0
                count += 1
    assert count > 4
    record_property("files", count)


def test_a_bad_state_beside_an_old_mark_costs_no_record():
    log, copies = old_copies()
    for mark in (None, *copies[FOLDER / "log.synced"]):
        fs = log.directory.fs.after_power_cut(1)
        fs.put(FOLDER / "log.state", b"garbled")
        fs.put(FOLDER / "log.synced", mark)
        assert not assert_loses_only(fs, rows(log), log.end_offset, ())


def test_an_index_is_rebuilt_on_a_disk_that_takes_no_writes():
    fs, written, _ = stopped("clean stop")
    for path in fs.contents(FOLDER):
        if path.suffix == ".index":
            fs.put(path, b"")
    log = recover(fs, SETTINGS).log
    fs.fail(lambda call: call.kind == "write", times=None)
    assert rows(log) == written
    fs.hooks.clear()
    log.checkpoint()
    assert rows(recover(fs, SETTINGS).log) == written


def repair(fs):
    return list(repair_log(log_directory(fs), topic_config(), BrokerClock(ManualClock()), 0))


def badly_damaged(how):
    """With a flip in a compacted segment, a plain segment gone, and a flip in the very last batch."""
    fs, written, end_offset = stopped(how)
    batches, missing = batches_on(fs), list(segment_files(fs))[-2]
    hit = [batches[2], *(each for each in batches if each[0] == missing), batches[-1]]
    for path, position, _ in (hit[0], hit[-1]):
        fs = with_flip(fs, path, position + HEADER_SIZE, 0)
    fs.put(missing, None)
    lost = {offset for _, _, header in hit for offset in range(header.base_offset, header.next_offset)}
    return fs, [row for row in written if row[0] not in lost], end_offset


@pytest.mark.parametrize("how", ["clean stop", "kill"])
def test_a_repair_leaves_a_log_that_reads_and_compacts(how):
    fs, kept, end_offset = badly_damaged(how)
    files = fs.contents()
    found = damage_on(fs)
    assert fs.contents() == files
    assert len(found) == 3

    repaired = repair(fs)
    assert [damage[:5] for damage, _ in repaired] == [damage[:5] for damage in found]
    for damage, copy in repaired:
        assert fs.contents().get(copy, b"") == files.get(damage.path, b"")[damage.position :][: damage.size]
    fs = fs.after_power_cut(0)
    assert not damage_on(fs)
    log = recover(fs, SETTINGS).log
    assert rows(log) == kept
    assert log.view().read(end_offset - 2, end_offset, 1).next_offset == end_offset
    assert commit(log, (b"first", b"again")) == end_offset
    compact(log)
    assert rows(log) == [*kept[1:], (end_offset, b"first", b"again", 2)]


@pytest.mark.parametrize("how", ["clean stop", "kill"])
def test_a_crash_at_any_call_of_a_repair(how, record_property):
    fs, kept, end_offset = badly_damaged(how)
    with crashes_during(fs) as crashes:
        copies = {copy: fs.contents()[copy] for _, copy in repair(fs) if copy}
    for crash in crashes:
        with crash.blamed() as fs:
            assert read_around_damage(recover(fs.after_kill(), SETTINGS).log)[0] == kept
            repair(fs)
            log = recover(fs, SETTINGS).log
            assert (rows(log), log.end_offset) == (kept, end_offset)
            assert copies.items() <= fs.contents().items()
    record_property("crashes", len(crashes))


def test_the_error_names_the_file_the_offsets_and_the_remedy():
    message = str(DamagedLog(Damage(FOLDER / "0.log", 70, 61, 4, 9, "checksum mismatch")))
    assert "/data/events-0/0.log is damaged at byte 70" in message
    assert "offsets 4 to 8" in message
    assert message.endswith("cordwood verify /data --repair")
