"""A sync that is begun by the appending thread, and carried out elsewhere."""

import errno
from concurrent.futures import ThreadPoolExecutor

import pytest

from cordwood_client.errors import StorageError
from support.logs import commit, encoded, new_log, recover, rows
from support.memory_fs import os_error
from support.waiting import eventually


@pytest.fixture
def log():
    commit(log := new_log(), (b"a", b"0"))
    log.append(encoded((b"b", b"1")))
    return log


def test_it_vouches_only_for_what_was_there_when_it_began(log):
    sync = log.begin_sync()
    sync.carry_out()
    log.append(encoded((b"c", b"2")))
    log.end_sync(None)
    assert log.synced_offset == 2
    assert [row[1] for row in rows(recover(log.directory.fs.after_power_cut(0)).log)] == [b"a", b"b"]
    assert log.begin_sync() is not None


def test_a_new_segment_needs_the_whole_sync(log):
    log.roll()
    log.append(encoded((b"c", b"2")))
    assert log.begin_sync() is None
    with ThreadPoolExecutor(1) as elsewhere:
        elsewhere.submit(log.sync).result()
    assert log.synced_offset == 3


def test_a_sync_that_waited_for_a_failed_one_does_not_retry_it(log):
    log.begin_sync()
    with ThreadPoolExecutor(1) as elsewhere:
        second = elsewhere.submit(log.sync)
        eventually(second.running)
        log.end_sync(os_error(errno.EIO))
        with pytest.raises(StorageError, match="offline"):
            second.result()
    assert log.synced_offset == 1


def test_it_is_not_begun_while_another_is_under_way(log):
    with (
        ThreadPoolExecutor(1) as elsewhere,
        log.directory.fs.stalled(lambda call: call.kind == "sync") as held,
    ):
        elsewhere.submit(log.sync)
        eventually(lambda: held)
        log.append(encoded((b"c", b"2")))
        assert log.begin_sync() is None
