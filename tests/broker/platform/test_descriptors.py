"""Idle files give up their descriptors, no thread loses one that it is using, and syncs fall back safely."""

import asyncio
import ctypes
import errno
import fcntl
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from cordwood.platform import FileClosed, LocalFileSystem, Syncer, SyncJob, descriptors, filesystem
from support.programs import require

UNKNOWN_COMMAND = 0x7FFF


@pytest.fixture
def fs(monkeypatch):
    monkeypatch.setattr(descriptors, "descriptor_shares", lambda: descriptors.Shares(0, 2, 0))
    return LocalFileSystem()


def open_count():
    return len(os.listdir("/dev/fd"))


async def test_many_files_are_written_and_synced_through_few_descriptors(fs, tmp_path):
    syncer, before, outcomes = Syncer(), open_count(), []
    files = [fs.open(tmp_path / str(number), write=True) for number in range(60)]
    for file in files:
        file.write(4, b"data")
    assert open_count() <= before + 2
    for file, mark in zip(files[:30], files[30:], strict=True):
        syncer.sync(SyncJob(file, mark, b"mark"), outcomes.append)
    await syncer.close()
    await asyncio.sleep(0)
    assert outcomes == [None] * 30
    assert [file.read(0, 9) for file in files] == [b"\0\0\0\0data"] * 30 + [b"markdata"] * 30
    for file in files:
        file.close()
    assert open_count() <= before


def test_a_descriptor_in_use_outlasts_pressure_and_closing(fs, tmp_path):
    file = fs.open(tmp_path / "busy", write=True)
    with file.descriptor as number:
        others = [fs.open(tmp_path / str(each), write=True) for each in range(5)]
        file.close()
        os.pwrite(number, b"still mine", 0)
    assert (tmp_path / "busy").read_bytes() == b"still mine"
    with pytest.raises(OSError):
        os.fstat(number)
    with pytest.raises(FileClosed):
        file.size()
    for each in others:
        each.close()


def test_a_file_that_was_removed_while_idle_is_not_made_again(fs, tmp_path):
    first, *_ = [fs.open(tmp_path / str(each), write=True) for each in range(3)]
    (tmp_path / "0").unlink()
    with pytest.raises(FileNotFoundError):
        first.write(100, b"lost")


def test_a_lock_outlasts_pressure(fs, tmp_path):
    release = fs.lock(tmp_path / "lock")
    for each in range(5):
        fs.open(tmp_path / str(each), write=True)
    with pytest.raises(BlockingIOError):
        fs.lock(tmp_path / "lock")
    release()


@pytest.mark.parametrize("number", [errno.ENOTSUP, errno.ENOTTY, errno.EINVAL, errno.EIO])
def test_a_full_sync_falls_back_only_where_it_is_not_supported(monkeypatch, tmp_path, number):
    def refuse(*_):
        raise OSError(number, os.strerror(number))

    fs, plain = LocalFileSystem(), []
    file = fs.open(tmp_path / "file", write=True)
    monkeypatch.setattr(fcntl, "F_FULLFSYNC", UNKNOWN_COMMAND, raising=False)
    monkeypatch.setattr(fcntl, "fcntl", refuse)
    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, plain.append, raising=False)
    for sync in (file.sync, lambda: fs.sync_directory(tmp_path)):
        if number == errno.EIO:
            with pytest.raises(OSError, match="Input/output"):
                sync()
        else:
            sync()
    assert len(plain) == (0 if number == errno.EIO else 2)


def test_the_compiled_full_sync_falls_back_too(tmp_path):
    require("cc")
    verbatim = Path(filesystem.__file__).with_name("_sync_loop.pyx").read_text().split('"""')[3]
    command = f"#include <fcntl.h>\n#undef F_FULLFSYNC\n#define F_FULLFSYNC {UNKNOWN_COMMAND}\n"
    (tmp_path / "sync.c").write_text(
        f"{command}{verbatim}\nint run(int file) {{ return sync_data(file); }}\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "-o", "sync.so", "sync.c"], cwd=tmp_path, check=True)
    run = ctypes.CDLL(str(tmp_path / "sync.so")).run
    with (tmp_path / "sync.c").open("a") as file:
        assert (run(file.fileno()), run(-1)) == (0, -1)


def test_threads_that_share_too_few_descriptors_never_get_the_wrong_file(fs, tmp_path):
    def use(seed):
        for number in random.Random(seed).choices(range(len(files)), k=1500):
            assert files[number].read(0, 1) == bytes([number])

    before, usual = open_count(), sys.getswitchinterval()
    files = [fs.open(tmp_path / str(number), write=True) for number in range(6)]
    for number, file in enumerate(files):
        file.write(0, bytes([number]))
    sys.setswitchinterval(1e-6)
    try:
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(use, range(4)))
    finally:
        sys.setswitchinterval(usual)
    for file in files:
        file.close()
    assert open_count() <= before
