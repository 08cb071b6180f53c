"""The steps that the limits on a whole topic and on a whole disk have in common."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import TypeVar

from cordwood.cleaner import Cleaner, Removal
from cordwood.cleaner.planner import plan_retention
from cordwood.cleaner.planner.verdicts import OverDiskBudget, RemovalReason, Remove
from cordwood.cleaner.removals import has_segments_before
from cordwood.node.recorder import MetadataRecorder
from cordwood.platform import Clock, Threads
from cordwood.replica.replica import Replica
from cordwood.storage import LogView, StaleView
from cordwood_client.errors import CordwoodError, RequestTimedOut

T = TypeVar("T")

_VIEW_ATTEMPTS = 20


@dataclass(frozen=True, slots=True)
class SharedLimits:
    cleaner: Cleaner
    recorder: MetadataRecorder
    threads: Threads
    clock: Clock

    def due_anyway(self, replica: Replica, view: LogView) -> tuple[Remove, ...]:
        """What the partition's own limits are about to remove, which must cost no other anything."""
        config = replica.log.config
        if config.acts_at_checks or config.compact or not replica.leadership:
            return ()
        return plan_retention(view, config, self.clock.now_ms()).removals

    async def again_if_stale(self, question: Callable[[], T]) -> T:
        """Ask something of several logs, in a thread."""
        for _ in range(_VIEW_ATTEMPTS):
            with contextlib.suppress(StaleView):
                return await self.threads.run(question)
        raise RequestTimedOut("The segments kept changing during the read. Try again.")

    async def move_starts(self, starts: Mapping[Replica, int], reason: RemovalReason) -> bool:
        """Return whether any moved."""

        def plan() -> list[Removal]:
            removals: list[Removal] = []
            for replica, offset in starts.items():
                with skipping_trouble():
                    view, config = replica.log.view(), replica.log.config
                    may_go = (
                        config.yields_to_budget if isinstance(reason, OverDiskBudget) else config.has_limit
                    )
                    verdicts = list(self.due_anyway(replica, view))
                    start = verdicts[-1].end if verdicts else view.start_offset
                    if start < offset <= view.stable_offset and may_go:
                        verdicts.append(Remove(start, offset, reason))
                        removals += [Removal.of(replica.partition, each, view, config) for each in verdicts]
            return removals

        removals = await self.threads.run(plan) if starts else []
        return bool(removals and await self.recorder.commit_moves(removals))

    async def removed_bytes(self, replicas: Iterable[Replica]) -> dict[Replica, int]:
        """What is still on disk before each one's start, for those that have any."""

        def measure(logs: list[Replica]) -> dict[Replica, int]:
            found = {}
            for replica in logs:
                with skipping_trouble():
                    if size := replica.log.view().removed_bytes:
                        found[replica] = size
            return found

        trimmed = [each for each in replicas if each.log.kept_from > each.cleaner_state.reclaim.done_below]
        return await self.threads.run(measure, trimmed) if trimmed else {}

    async def free(self, replicas: Iterable[Replica], allowed_bytes: int) -> None:
        """Free what lies before their starts, until at most that much of it is left."""
        replicas = [each for each in replicas if not each.log.failure]
        whole = (each for each in replicas if has_segments_before(each.log.view(), each.log.start_offset))
        await self._free(whole, trim=False)
        left = await self.removed_bytes(replicas)
        excess, largest = sum(left.values()) - allowed_bytes, []
        for replica in sorted(left, key=left.__getitem__, reverse=True) if excess > 0 else ():
            largest.append(replica)
            # Further than need be, or the very next move would call for more.
            if (excess := excess - left[replica]) < -allowed_bytes // 2:
                break
        await self._free(largest, trim=True)

    async def _free(self, replicas: Iterable[Replica], *, trim: bool) -> None:
        jobs = [asyncio.wrap_future(self.cleaner.free(each.cleaner_state, trim=trim)) for each in replicas]
        await asyncio.gather(*jobs, return_exceptions=True)  # The cleaner reports a log's failures.


def skipping_trouble() -> contextlib.suppress:
    """One log that is offline, damaged or being rewritten must not stop a limit from acting on the others."""
    return contextlib.suppress(StaleView, CordwoodError, OSError)
