"""The real file system and the one in memory keep the same contract, and the latter loses what it may."""

import errno
from pathlib import Path

import pytest

from cordwood.platform import LocalFileSystem
from support.memory_fs import BLOCK_BYTES, MemoryFileSystem

ROOT = Path("/")


@pytest.fixture(params=["local", "memory"])
def place(request, tmp_path):
    return (LocalFileSystem(), tmp_path) if request.param == "local" else (MemoryFileSystem(), ROOT)


def test_writing_reading_and_truncating(place):
    fs, root = place
    file = fs.open(root / "a", write=True)
    file.write(2, memoryview(b"abcd"))
    file.truncate(5)
    file.sync()
    assert (fs.open(root / "a").read(0, 99), file.size(), file.read(9, 1)) == (b"\0\0abc", 5, b"")


def test_the_hints_change_nothing_and_never_fail(place):
    fs, root = place
    file = fs.open(root / "a", write=True)
    file.write(0, b"abcd")
    file.start_writeback(0, 99)
    assert (file.read(0, 99), file.is_cached(4)) == (b"abcd", False)


def test_an_open_file_outlives_its_name(place):
    fs, root = place
    old, new = fs.open(root / "a", write=True), fs.open(root / "b", write=True)
    old.write(0, b"old")
    new.write(0, b"new")
    fs.rename(root / "b", root / "a")
    fs.sync_directory(root)
    assert (old.read(0, 3), fs.open(root / "a").read(0, 3), fs.names(root)) == (b"old", b"new", ["a"])


def test_the_errors(place):
    fs, root = place
    fs.make_directory(root / "d")
    fs.open(root / "d" / "a", write=True)
    fs.remove(root / "missing")
    assert not fs.exists(root / "d" / "a" / "b")
    for number, call in [
        (errno.ENOENT, lambda: fs.open(root / "missing")),
        (errno.ENOENT, lambda: fs.open(root / "missing" / "a", write=True)),
        (errno.ENOTDIR, lambda: fs.open(root / "d" / "a" / "b")),
        (errno.EEXIST, lambda: fs.make_directory(root / "d")),
        (errno.ENOTEMPTY, lambda: fs.remove_directory(root / "d")),
    ]:
        with pytest.raises(OSError) as caught:
            call()
        assert caught.value.errno == number


def test_a_lock_has_one_holder(place):
    fs, root = place
    release = fs.lock(root / "lock")
    with pytest.raises(BlockingIOError):
        fs.lock(root / "lock")
    release()
    fs.lock(root / "lock")()


def outcomes(fs):
    return {
        tuple((path.name, data) for path, data in fs.after_power_cut(seed).contents().items())
        for seed in range(200)
    }


def test_a_power_cut_drops_zeroes_and_reorders_unsynced_blocks():
    fs, (a, b, c, zeros) = MemoryFileSystem(), (bytes([each]) * BLOCK_BYTES for each in (1, 2, 3, 0))
    fs.put("/f", a)
    fs.open(ROOT / "f", write=True).write(BLOCK_BYTES, b + c)
    tails = (b"", b, zeros, b + c, b + zeros, zeros + c, zeros + zeros)
    assert outcomes(fs) == outcomes(fs.after_kill()) == {(("f", a + tail),) for tail in tails}


def test_a_power_cut_undoes_any_subset_of_unsynced_names():
    fs = MemoryFileSystem()
    fs.put("/a", b"1")
    fs.put("/b", b"2")
    fs.rename(ROOT / "a", ROOT / "c")
    fs.remove(ROOT / "b")
    fs.open(ROOT / "d", write=True).sync()
    assert len(outcomes(fs)) == 8
    fs.sync_directory(ROOT)
    assert outcomes(fs) == {(("c", b"1"), ("d", b""))}


def test_a_failed_sync_forgets_the_dirty_pages():
    fs = MemoryFileSystem()
    fs.put("/f", b"")
    file = fs.open(ROOT / "f", write=True)
    file.write(0, b"lost")
    fs.fail_at(fs.calls)
    with pytest.raises(OSError):
        file.sync()
    file.sync()
    assert file.read(0, 4) == b"lost"
    assert outcomes(fs) == {(("f", bytes(4)),)}
