"""Large files are freed in steps, but never from under anybody who can still read them."""

import errno
import os
import random
import sys
import threading

import pytest

from cordwood.platform import LocalFileSystem
from cordwood.platform.reclaimer import STEP_BYTES, can_wait
from support.waiting import eventually

CONTENTS = random.Random(1).randbytes(3 * STEP_BYTES + 5)
GIB = 1 << 30
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="elsewhere a file is freed at once")


@pytest.fixture
def segment(tmp_path):
    (path := tmp_path / "segment").write_bytes(CONTENTS)
    return path


@pytest.fixture
def cuts(monkeypatch):
    """The sizes to which files are really cut."""
    sizes, truncate = [], os.ftruncate
    monkeypatch.setattr(os, "ftruncate", lambda file, size: (truncate(file, size), sizes.append(size)))
    return sizes


def await_the_end():
    eventually(lambda: all(thread.name != "cordwood-reclaim" for thread in threading.enumerate()))


@on_linux
@pytest.mark.parametrize("how", ["remove", "replace"])
def test_the_name_goes_at_once_and_the_space_in_steps(segment, cuts, how):
    fs, successor = LocalFileSystem(), segment.with_name("successor")
    successor.write_bytes(b"new")
    fs.remove(segment) if how == "remove" else fs.rename(successor, segment)
    assert [path.read_bytes() for path in segment.parent.iterdir()] == [b"new"]
    await_the_end()
    assert cuts == [3 * STEP_BYTES, 2 * STEP_BYTES, STEP_BYTES, 0]


@on_linux
def test_nothing_is_cut_unless_the_removal_is_durable(segment, cuts):
    class FailingDirectories(LocalFileSystem):
        def sync_directory(self, path):
            raise OSError(errno.EIO, "injected")

    FailingDirectories().remove(segment)
    await_the_end()
    assert cuts == []


def test_a_reader_keeps_all_of_it(segment):
    with segment.open("rb") as reader:
        LocalFileSystem().remove(segment)
        await_the_end()
        assert reader.read() == CONTENTS


@pytest.mark.parametrize("link", [os.link, os.symlink])
def test_another_name_keeps_all_of_it(segment, link):
    link(segment, other := segment.with_name("other"))
    LocalFileSystem().remove(other)
    await_the_end()
    assert segment.read_bytes() == CONTENTS


def test_a_failed_rename_harms_nothing(segment):
    with pytest.raises(FileNotFoundError):
        LocalFileSystem().rename(segment.with_name("missing"), segment)
    await_the_end()
    assert segment.read_bytes() == CONTENTS


def test_a_file_is_freed_at_once_if_it_is_small_or_its_space_may_be_missed():
    assert can_wait(GIB, [GIB], free_bytes=8 * GIB)
    assert not can_wait(STEP_BYTES, [], free_bytes=8 * GIB)
    assert not can_wait(GIB, [GIB], free_bytes=7 * GIB)
    assert not can_wait(GIB, [2 * GIB, 2 * GIB], free_bytes=1000 * GIB)
    assert not can_wait(GIB, [1] * 64, free_bytes=1000 * GIB)
