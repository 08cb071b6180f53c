"""Helpers that wait for records and groups, and say what is there instead."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Generator
from typing import Any, Generic, NamedTuple, TypeAlias, TypeVar

from cordwood.testing.deployment import PASSING, POLL_SECONDS
from cordwood.testing.records import Isolation, RecordHelpers
from cordwood.testing.settings import Duration, in_ms
from cordwood_client import errors
from cordwood_client.local_errors import IllegalState
from cordwood_client.model import Record

T = TypeVar("T")
Timeout: TypeAlias = float | Duration
"""A number is seconds."""
Meanwhile: TypeAlias = Callable[[], object] | None

DEFAULT_SECONDS = 10
_SHOWN = 5
_MAY_PASS = (errors.UnknownTopicOrPartition, errors.GroupIdNotFound, errors.BrokerNotAvailable, IllegalState)


class WaitTimedOut(AssertionError, TimeoutError):
    """What was waited for did not come. The text says what was there instead."""


class _NotYet(Exception):
    pass


class _Wait(NamedTuple, Generic[T]):
    what: str
    look: Callable[[], T]
    """Raises `_NotYet`."""
    timeout: Timeout


class WaitHelpers(RecordHelpers):
    @property
    def aio(self) -> "AsyncWaits":
        """The same waits, to be awaited."""
        return AsyncWaits(self)

    def wait_for_records(
        self,
        topic: str,
        count: int = 1,
        *,
        timeout: Timeout = DEFAULT_SECONDS,
        isolation_level: Isolation = "read_committed",
        meanwhile: Meanwhile = None,
    ) -> list[Record]:
        """All that the topic holds, once that is at least `count`. `meanwhile` is called between looks."""
        return self._wait(self._for_records(topic, count, timeout, isolation_level), meanwhile)

    def wait_until_caught_up(
        self,
        group: str,
        topic: str | None = None,
        *,
        timeout: Timeout = DEFAULT_SECONDS,
        meanwhile: Meanwhile = None,
    ) -> None:
        """Until the group has committed past every record of that topic, or of all that it reads."""
        self._wait(self._until_caught_up(group, topic, timeout), meanwhile)

    def wait_for_members(
        self, group: str, count: int, *, timeout: Timeout = DEFAULT_SECONDS, meanwhile: Meanwhile = None
    ) -> list[dict[str, Any]]:
        """Until it has exactly that many, and no rebalance is under way. Each has its `partitions`."""
        return self._wait(self._for_members(group, count, timeout), meanwhile)

    def expire_members(self, group: str, *, client_id: str | None = None) -> int:
        """End their sessions now, and return how many. One that still runs will join again."""
        call = self._deployment.call_coordinator
        members = [each for each in call(group, "GET")["members"] if client_id in (None, each["client_id"])]
        if not members:
            raise errors.UnknownMemberId(f"There is no such member to expire. {self._group_state(group)}")
        for each in members:
            with contextlib.suppress(errors.UnknownMemberId):  # It has just left.
                call(group, "POST", "/leave", {name: each[name] for name in ("member_id", "instance_id")})
        return len(members)

    def state(self) -> str:
        """Each topic's offsets and each group's members and positions, in words."""
        topics = [
            each["name"] for each in self._deployment.call("GET", "/topics")["topics"] if not each["internal"]
        ]
        groups = [each["group_id"] for each in self._deployment.call("GET", "/groups")["groups"]]
        lines = [*map(self._topic_state, sorted(topics)), *map(self._group_state, sorted(groups))]
        return "\n".join(lines) or "There are no topics or groups."

    def _wait(self, wait: _Wait[T], meanwhile: Meanwhile) -> T:
        looks = self._looks(wait)
        while not (found := next(looks)):
            if meanwhile:
                meanwhile()
            time.sleep(POLL_SECONDS)
        return found[0]

    def _looks(self, wait: _Wait[T]) -> Generator[list[T], None, None]:
        """Each is empty, or has the result."""
        self._deployment.require_open()
        seconds = wait.timeout if isinstance(wait.timeout, int | float) else in_ms(wait.timeout) / 1000
        if not 0 <= seconds < math.inf:
            raise errors.InvalidConfig("A timeout is a number of seconds, or text such as '30s'.")
        deadline, instead = time.monotonic() + seconds, ""
        for _ in range(math.ceil(seconds / POLL_SECONDS) + 1):  # The test may have frozen the clock.
            is_last = time.monotonic() >= deadline
            try:
                with self._deployment.impatient():
                    found = [wait.look()]
            except (_NotYet, *_MAY_PASS, *PASSING) as why:
                found, instead = [], str(why)
            if is_last and not found:
                break
            yield found
        raise WaitTimedOut(f"Waited {seconds:g} s for {wait.what}. {instead}")

    def _for_records(
        self, topic: str, count: int, timeout: Timeout, isolation: Isolation
    ) -> _Wait[list[Record]]:
        seen: dict[int, list[Record]] = {}

        def look() -> list[Record]:
            for index in range(len(self._deployment.describe(topic))):
                known = seen.setdefault(index, [])
                known += self._records(topic, index, known[-1].offset + 1 if known else None, isolation)
            if len(records := [each for known in seen.values() for each in known]) >= count:
                return records
            last = "".join(
                f"\n  {each.partition}:{each.offset} {each.key!r:.60} {each.value!r:.120}"
                for each in records[-_SHOWN:]
            )
            raise _NotYet(f"It has {len(records)}. {self._topic_state(topic)}{last}")

        return _Wait(f"{count} record(s) in {topic!r}", look, timeout)

    def _until_caught_up(self, group: str, topic: str | None, timeout: Timeout) -> _Wait[None]:
        def look() -> None:
            members, offsets = (
                self._deployment.call_coordinator(group, "GET")["members"],
                self._offsets(group),
            )
            read = {name for each in members for name in each["topics"]} | {name for name, _ in offsets}
            read |= {partition["topic"] for each in members for partition in each["partitions"]}
            # By records and not by offsets, since markers and aborted records are never committed past.
            unread = [
                f"{name}-{index} from offset {first.offset}"
                for name in (sorted(read) if topic is None else [topic])
                for index in range(len(self._deployment.describe(name)))
                if (
                    first := next(
                        self._records(name, index, offsets.get((name, index)), "read_committed"), None
                    )
                )
            ]
            if unread or not (topic or read):
                raise _NotYet(f"Not committed: {', '.join(unread) or 'anything'}. {self._group_state(group)}")

        return _Wait(f"group {group!r} to catch up", look, timeout)

    def _for_members(self, group: str, count: int, timeout: Timeout) -> _Wait[list[dict[str, Any]]]:
        def look() -> list[dict[str, Any]]:
            try:
                found = self._deployment.call_coordinator(group, "GET")
            except errors.GroupIdNotFound:
                if count:
                    raise
                return []
            if len(found["members"]) != count or (count and found["state"] != "Stable"):
                raise _NotYet(self._group_state(group))
            return list(found["members"])

        return _Wait(f"{count} member(s) in group {group!r}", look, timeout)

    def _offsets(self, group: str) -> dict[tuple[str, int], int]:
        offsets = self._deployment.call_coordinator(group, "GET", "/offsets")["offsets"]
        return {(each["topic"], each["partition"]): each["offset"] for each in offsets}

    def _topic_state(self, topic: str) -> str:
        def span(index: int, leader: int | None) -> str:
            try:
                start, stable, end = (
                    self._deployment.call_leader(topic, index, "GET", f"/offset?at={mark}")["offset"]
                    for mark in ("earliest", "latest&isolation_level=read_committed", "latest")
                )
            except PASSING:
                return "has no leader"
            held: str = f"has offsets {start} to {end - 1}" if start < end else f"is empty at offset {end}"
            held += f", with a transaction open at {stable}" if stable < end else ""
            return held + f", led by broker {leader}" * self._deployment.is_cluster

        partitions = enumerate(self._deployment.describe(topic))
        return (
            f"Topic {topic!r}: "
            + "; ".join(f"partition {at} {span(at, each['leader'])}" for at, each in partitions)
            + "."
        )

    def _group_state(self, group: str) -> str:
        found = self._deployment.call_coordinator(group, "GET")
        members = "".join(
            f" Member {each['client_id']!r} reads "
            + (", ".join("{topic}-{partition}".format(**share) for share in each["partitions"]) or "nothing")
            + "."
            for each in found["members"]
        )
        offsets = ", ".join(
            f"{topic}-{index} at {offset}" for (topic, index), offset in self._offsets(group).items()
        )
        return f"Group {group!r} is {found['state']}, and has committed {offsets or 'nothing'}.{members}"


class AsyncWaits:
    """Each look runs on a thread, so the application's event loop goes on."""

    def __init__(self, helpers: WaitHelpers) -> None:
        self._helpers = helpers

    async def wait_for_records(
        self,
        topic: str,
        count: int = 1,
        *,
        timeout: Timeout = DEFAULT_SECONDS,
        isolation_level: Isolation = "read_committed",
    ) -> list[Record]:
        return await self._wait(self._helpers._for_records(topic, count, timeout, isolation_level))

    async def wait_until_caught_up(
        self, group: str, topic: str | None = None, *, timeout: Timeout = DEFAULT_SECONDS
    ) -> None:
        await self._wait(self._helpers._until_caught_up(group, topic, timeout))

    async def wait_for_members(
        self, group: str, count: int, *, timeout: Timeout = DEFAULT_SECONDS
    ) -> list[dict[str, Any]]:
        return await self._wait(self._helpers._for_members(group, count, timeout))

    async def _wait(self, wait: _Wait[T]) -> T:
        looks = self._helpers._looks(wait)
        while not (found := await asyncio.to_thread(looks.__next__)):
            await asyncio.sleep(POLL_SECONDS)
        return found[0]
