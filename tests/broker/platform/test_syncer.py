"""The compiled threads and those in Python, on real files."""

import asyncio
import errno
import os

import pytest

from cordwood.platform import LocalFileSystem, Syncer, SyncJob, syncer


@pytest.fixture(params=["compiled", "python"])
async def pool(request, monkeypatch):
    if request.param == "python":
        monkeypatch.setattr(syncer, "serve", None)
    elif syncer.serve is None:
        pytest.skip("the loop is not built")
    else:
        monkeypatch.delattr(SyncJob, "carry_out")
    yield (pool := Syncer())
    await pool.close()


@pytest.fixture
def new_file(tmp_path):
    return lambda name: LocalFileSystem().open(tmp_path / name, write=True)


async def outcome_of(pool, sync):
    done = asyncio.get_running_loop().create_future()
    pool.sync(sync, done.set_result)
    return await done


async def test_a_failed_sync_is_reported_and_leaves_no_mark(pool, new_file, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    cannot_be_synced = new_file("pipe")
    mark = new_file("mark")
    error = await outcome_of(pool, SyncJob(cannot_be_synced, mark, b"synced"))
    assert error.errno in (errno.EINVAL, errno.ENOTSUP, errno.EBADF)
    assert mark.size() == 0


async def test_a_mark_that_cannot_be_written_is_no_failure(pool, new_file, tmp_path):
    file = new_file("file")
    assert await outcome_of(pool, SyncJob(file, LocalFileSystem().open(tmp_path / "file"), b"synced")) is None


async def test_closing_waits_for_more_syncs_than_there_are_threads(pool, new_file, tmp_path):
    names, outcomes = [str(number) for number in range(100)], []
    for name in names:
        pool.sync(SyncJob(new_file("file"), new_file(name), name.encode()), outcomes.append)
    await pool.close()
    assert outcomes == [None] * len(names)
    assert [(tmp_path / name).read_text() for name in names] == names


async def test_a_job_hands_back_what_it_raised(pool):
    done = asyncio.get_running_loop().create_future()
    pool.run(lambda: 1 / 0, done.set_result)
    assert isinstance(await done, ZeroDivisionError)
