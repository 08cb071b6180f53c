"""Crashing at every file call of a piece of work."""

import contextlib
import os
from typing import NamedTuple

from support.memory_fs import READS, Call, MemoryFileSystem

ROUNDS = int(os.environ.get("FAULT_ROUNDS", "1"))
"""Multiplies the seeds, examples and kills of the durability tests, for long runs."""


class Crash(NamedTuple):
    call: Call | None
    """The one that was about to be made. None is the end of the work."""
    seed: int | None
    """Of the power cut. None if only the process died."""
    fs: MemoryFileSystem

    @contextlib.contextmanager
    def blamed(self):
        try:
            yield self.fs
        except BaseException as error:
            how = "a kill" if self.seed is None else f"a power cut with seed {self.seed}"
            error.add_note(f"After {how} before {self.call or 'nothing more'}")
            raise


@contextlib.contextmanager
def crashes_during(fs, power_cuts=2, kills=True):
    """Yield a list that gains the disks which a crash at each call of the block could leave.

    The first power cut loses all that it may. One that leaves the same files as an earlier one is dropped.
    """
    crashes, seen = [], set()

    def crash(call):
        if call and call.kind in READS:
            return
        if kills:
            crashes.append(Crash(call, None, fs.after_kill()))
        for seed in (0, *(1000 * fs.calls + each for each in range(2, power_cuts * ROUNDS + 1))):
            survivor = fs.after_power_cut(seed)
            files = (call is None, *survivor.contents().items())
            if files not in seen:
                seen.add(files)
                crashes.append(Crash(call, seed, survivor))

    fs.hooks.append(crash)
    try:
        yield crashes
    finally:
        fs.hooks.remove(crash)
    crash(None)
