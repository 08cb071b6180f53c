"""The swap of the cleaner's output, with far more power cuts than a whole broker has time for."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cordwood.storage import Rewrite, StaleView
from support.faults import crashes_during
from support.logs import commit, damage_on, encoded, new_log, recover, rows
from support.waiting import PATIENCE_SECONDS

SETTINGS = {"segment.bytes": 150}


def three_segments():
    log = new_log(SETTINGS)
    for number in range(5):
        commit(log, (b"k", b"%d" % number))
    log.checkpoint()
    return log


def merge(log, kept):
    view = log.view()
    with Rewrite(log, view.segments[:2]) as output:
        for offset in kept:
            output.append(view.read(offset, offset + 1, 1).data)
        output.commit()


@pytest.mark.parametrize("kept", [(), (1, 3)], ids=["empty output", "gaps"])
def test_a_crash_in_a_swap_or_its_recovery_leaves_the_old_set_or_the_new(kept, record_property):
    log = three_segments()
    old = rows(log)
    new = [row for row in old if row[0] in (*kept, 4)]
    with crashes_during(log.directory.fs, power_cuts=12) as crashes:
        merge(log, kept)
    count = len(crashes)
    for first in crashes:
        with first.blamed() as fs:
            with crashes_during(fs, power_cuts=12 if first.seed is None else 2, kills=False) as later:
                found = rows(recover(fs, SETTINGS).log)
            assert found in ((old, new) if first.call else (new,))
            for second in later:
                with second.blamed() as fs:
                    assert not damage_on(fs)
                    assert rows(recover(fs, SETTINGS).log) in ((old, new) if second.call else (found,))
            count += len(later)
    record_property("crashes", count)


def test_output_for_segments_that_have_since_changed_is_discarded():
    log = three_segments()
    with Rewrite(log, log.view().segments[:2]) as output:
        log.truncate(3)
        with pytest.raises(StaleView):
            output.commit()
    assert [row[0] for row in rows(log)] == [0, 1, 2]
    assert not [path for path in log.directory.fs.contents() if path.suffix == ".cleaned"]


@pytest.mark.parametrize("renamed", [False, True])
def test_a_slow_rename_holds_up_neither_appends_nor_reads(renamed):
    log = three_segments()
    fs, rename, seen = log.directory.fs, log.directory.fs.rename, []

    def append_and_read():
        log.append(encoded((b"k", b"meanwhile")))
        return [row[0] for row in rows(log)]

    def slow_rename(source, target):
        if renamed or source.suffix != ".cleaned":
            rename(source, target)
        if source.suffix == ".cleaned":
            seen.append(pool.submit(append_and_read).result(PATIENCE_SECONDS))
            if not renamed:
                rename(source, target)

    fs.rename = slow_rename
    with ThreadPoolExecutor(1) as pool:
        merge(log, (1, 3))
    assert seen == [[1, 3, 4, 5]]
