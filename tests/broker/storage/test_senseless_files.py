"""Files that pass their checksum but make no sense count as damaged. Fuzzing found each kind."""

import struct

import pytest

from cordwood.records import crc32c
from cordwood.storage import Ledger
from cordwood.storage.durable import frame, unframe
from cordwood_client.errors import StorageError
from support.logs import DATA, FOLDER, commit, new_disk, new_log, recover, rows


@pytest.fixture
def fs():
    log = new_log({"segment.bytes": 100})
    for key in (b"a", b"b"):
        commit(log, (key, b""))
    log.checkpoint()
    return log.directory.fs.after_power_cut(1)


def state_on(fs):
    return unframe(fs.contents(FOLDER)[FOLDER / "log.state"])[0]


def assert_loses_nothing(fs):
    log = recover(fs).log
    assert commit(log, (b"c", b"")) == 2
    log.checkpoint()
    assert [row[1] for row in rows(log)] == [b"a", b"b", b"c"]


@pytest.mark.parametrize(
    "change",
    [{"segments": []}, {"epochs": []}, {"epochs": [[0, {}]]}, {"sequence": None}, {"start_offset": 2**63}],
)
def test_a_state(fs, change):
    fs.put(FOLDER / "log.state", frame(state_on(fs) | change))
    assert_loses_nothing(fs)


def test_a_mark(fs):
    fs.put(FOLDER / "log.synced", frame(struct.pack(">qq", 2**63 - 1, 2)))
    assert_loses_nothing(fs)


def test_an_index_that_ends_inside_an_entry(fs):
    state = state_on(fs)
    state["segments"][0][-1][:2] = 3, crc32c(b"abc")
    fs.put(FOLDER / "log.state", frame(state))
    fs.put(FOLDER / f"{0:020}.index", b"abc")
    assert_loses_nothing(fs)


@pytest.mark.parametrize("frames", [[[1, {}], 5], [[1, {}], {5: 5}], [[1, {5: 5}]], [[2**63, {}]]])
def test_a_ledger(frames):
    fs = new_disk()
    fs.put(DATA / "ledger", b"".join(map(frame, frames)))
    with pytest.raises(StorageError, match="damaged"):
        Ledger(fs, DATA / "ledger", create=False)
