import contextlib
import errno
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cordwood.storage import Ledger
from cordwood_client.errors import StorageError
from support.faults import crashes_during
from support.memory_fs import MemoryFileSystem
from support.waiting import PATIENCE_SECONDS, eventually

PATH, MARK = Path("/ledger"), Path("/ledger.synced")
COMMITS = [{"a": 1, "b": {2: "x" * 100}}, {"a": None, "c": [1, 2]}, {"b": "y" * 100}]
FINAL = {"b": "y" * 100, "c": [1, 2]}


def filled():
    fs = MemoryFileSystem()
    ledger = Ledger(fs, PATH, create=True)
    for changes in COMMITS:
        ledger.commit(changes)
    return fs, ledger


def values_on(fs):
    return Ledger(fs, PATH, create=False).values()


def overgrown():
    """Due to be rewritten at the next commit."""
    fs, ledger = filled()
    ledger.commit({"big": bytes(1 << 20)})
    return fs, ledger


@pytest.mark.parametrize("make", [filled, overgrown])
def test_a_commit_is_all_or_nothing(make, record_property):
    fs, ledger = make()
    before = ledger.values()
    with crashes_during(fs, power_cuts=4) as crashes:
        ledger.commit({"b": None, "big": None, "d": "z" * 200})
    after = {"c": [1, 2], "d": "z" * 200}
    for crash in crashes:
        with crash.blamed() as fs:
            found = (ledger := Ledger(fs, PATH, create=False)).values()
            assert found in ((before, after) if crash.call else (after,))
            assert values_on(fs.after_power_cut(0)) == found
            ledger.commit({"e": 1})
            assert values_on(fs.after_power_cut(0)) == {**found, "e": 1}
    record_property("crashes", len(crashes))


@pytest.mark.parametrize("error", [errno.EIO, errno.ENOSPC], ids=errno.errorcode.get)
@pytest.mark.parametrize("make", [filled, overgrown])
def test_a_refused_commit_never_lands_and_the_next_one_does(make, error, record_property):
    for number in range(100):
        fs, ledger = make()
        expected, failed = ledger.values(), fs.fail_at(fs.calls + number, error)
        with contextlib.suppress(StorageError):
            ledger.commit({"d": "z" * 200})
            expected["d"] = "z" * 200
        if not failed:
            break
        assert ledger.values() == values_on(fs.after_kill()) == expected
        ledger.commit({"e": 1})
        assert values_on(fs.after_power_cut(0)) == {**expected, "e": 1}
    assert number > 2
    record_property("failures", number)


def test_a_commit_that_a_failed_sync_left_in_the_cache_is_durable_once_it_is_read():
    fs, ledger = filled()
    fs.crash_at(fs.calls + 1)
    with pytest.raises(StorageError, match="Cannot write /ledger: Input/output error"):
        ledger.commit({"d": 1})
    fs = fs.after_kill()
    assert values_on(fs) == values_on(fs.after_power_cut(0)) == {**FINAL, "d": 1}


def test_the_file_does_not_grow_without_bound():
    fs, ledger = filled()
    for _ in range(50):
        ledger.commit({"big": bytes(100_000)})
    assert len(fs.contents()[PATH]) < 1_300_000
    assert values_on(fs) == {**FINAL, "big": bytes(100_000)}


def test_any_damage_or_old_copy_is_refused_untouched(record_property):
    fs, _ = filled()
    data = fs.contents()[PATH]
    flips = [data[:at] + bytes([data[at] ^ 4]) + data[at + 1 :] for at in range(len(data))]
    bad_files = (None, *flips, *(data[:size] for size in range(len(data))))
    for bad in bad_files:
        fs.put(PATH, bad)
        files = fs.contents()
        with pytest.raises(StorageError, match=r"^/ledger is .*damaged.* Nothing was changed"):
            values_on(fs)
        assert fs.contents() == files
    record_property("files", len(bad_files))


@pytest.mark.parametrize("mark", [None, b"", b"garbled" * 9])
def test_without_its_mark_the_ledger_opens_and_still_notices_damage(mark):
    fs, _ = filled()
    fs.put(MARK, mark)
    assert values_on(fs.after_kill()) == FINAL
    data = fs.contents()[PATH]
    fs.put(PATH, data[:40] + b"?" + data[41:])
    with pytest.raises(StorageError, match="is damaged at byte"):
        values_on(fs)


def test_the_values_can_be_read_while_a_commit_waits_for_the_disk():
    fs, ledger = filled()
    with ThreadPoolExecutor(2) as threads, fs.stalled(lambda call: call.kind == "sync") as held:
        threads.submit(ledger.commit, {"d": 1})
        eventually(lambda: held)
        assert threads.submit(ledger.values).result(PATIENCE_SECONDS) == FINAL
