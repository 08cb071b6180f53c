"""Faults that a test has asked for, and the requests that the broker has seen. Only under --allow-faults."""

import asyncio
import logging
from collections import Counter, deque
from collections.abc import Collection, Iterable, Mapping
from enum import StrEnum
from typing import NamedTuple

from cordwood.node.node import Node
from cordwood.platform import outages
from cordwood.protocol.messages import kafka_errors
from cordwood.service.access import CLUSTER, AclOperation, Principal, authorize
from cordwood_client.errors import CordwoodError, InvalidRequest, PolicyViolation, error_named
from cordwood_client.spelling import one_of

logger = logging.getLogger(__name__)

MAX_FAULTS = 1000
MAX_REQUESTS = 10_000
MAX_DURATION_MS = 3_600_000
MAX_TIMES = 1_000_000
_MAX_NAME_LENGTH = 255
_TO_REPLY_SECONDS = 0.02


class Kind(StrEnum):
    ERROR = "error"
    DROP_REPLY = "drop-reply"
    DELAY = "delay"
    DISK_FULL = "disk-full"
    PAUSE = "pause"
    KILL = "kill"


_NEEDS = {
    Kind.ERROR: {"api", "error"},
    Kind.DROP_REPLY: {"api"},
    Kind.DELAY: {"api", "duration_ms"},
    Kind.PAUSE: {"duration_ms"},
}


class Fault(NamedTuple):
    id: str
    kind: str
    api: str | None = None
    error: str | None = None
    duration_ms: int | None = None
    times: int = 1
    topic: str | None = None

    def as_error(self) -> CordwoodError:
        name = self.error or ""
        error = error_named(name, f"A test has asked for {name}.")
        vars(error).update(zip(("name", "code", "retriable"), (name, *kafka_errors()[name]), strict=True))
        return error


class SeenRequest(NamedTuple):
    api: str
    version: int | None
    """None over HTTP."""
    client_id: str
    user: str | None
    topics: list[str]
    group: str | None
    fields: Mapping[str, object]
    """With the length in place of any bytes."""
    time_ms: int = 0
    fault: str | None = None


class Tally:
    """Counts strikes. The brokers of a test's cluster have one in common."""

    def __init__(self) -> None:
        self._counts: Counter[str] = Counter()

    def count(self, fault: Fault) -> int:
        return self._counts[fault.id]

    def take(self, fault: Fault) -> bool:
        """False if the fault is used up."""
        is_left = self._counts[fault.id] < fault.times
        self._counts[fault.id] += is_left
        return is_left

    def forget(self, fault: Fault) -> None:
        del self._counts[fault.id]


class Faults:
    def __init__(self, node: Node, apis: Iterable[str], tally: Tally) -> None:
        assert isinstance(node.env.fs, outages.FillableFileSystem)
        self._node, self._fs, self._apis, self._tally = node, node.env.fs, list(apis), tally
        self._faults: dict[str, Fault] = {}
        self._seen: deque[SeenRequest] = deque(maxlen=MAX_REQUESTS)

    async def add(self, principal: Principal, asked: Fault) -> Fault:
        """One with the id of another takes its place."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        fault = checked(asked._replace(id=asked.id or self._node.env.new_id()), self._apis)
        if len(self._faults) >= MAX_FAULTS and fault.id not in self._faults:
            raise PolicyViolation(f"A broker keeps at most {MAX_FAULTS:,} faults. Clear some first.")
        logger.warning("A fault is set: %s", {name: each for name, each in fault._asdict().items() if each})
        self._faults[fault.id], later = fault, asyncio.get_running_loop().call_later
        if fault.kind == Kind.DISK_FULL:
            self._fs.room_bytes, self._fs.on_refusal = 0, lambda: self._tally.take(fault)
        elif fault.kind == Kind.PAUSE and self._tally.take(fault):
            later(_TO_REPLY_SECONDS, outages.freeze, (fault.duration_ms or 0) / 1000)
        elif fault.kind == Kind.KILL and self._tally.take(fault):
            later(_TO_REPLY_SECONDS, outages.die)
        return fault

    def listing(self, principal: Principal) -> list[tuple[Fault, int]]:
        """Each with how often it has struck."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        return [(each, self._tally.count(each)) for each in self._faults.values()]

    async def clear(self, principal: Principal, fault_id: str | None) -> list[tuple[Fault, int]]:
        """None is all of them, and the requests too. Returns them as `listing` does."""
        cleared = [pair for pair in self.listing(principal) if fault_id in (None, pair[0].id)]
        for fault, _ in cleared:
            self._tally.forget(self._faults.pop(fault.id))
        if fault_id is None:
            self._seen.clear()
        if self._fs.room_bytes is not None and all(
            each.kind != Kind.DISK_FULL for each in self._faults.values()
        ):
            self._fs.room_bytes = None
            await self._node.disk.look()
        return cleared

    def requests(self, principal: Principal) -> list[SeenRequest]:
        """They name everyone's topics and groups."""
        authorize(principal, AclOperation.ALTER, CLUSTER)
        return list(self._seen)

    def meet(self, request: SeenRequest, *, can_fail: bool = True) -> Fault | None:
        """Note the request, and return the oldest fault that is waiting for it."""
        waiting = (
            each
            for each in self._faults.values()
            if each.api == request.api
            and each.topic in (None, *request.topics)
            and (can_fail or each.kind != Kind.ERROR)
        )
        fault = next(filter(self._tally.take, waiting), None)
        now_ms = self._node.env.clock.now_ms()
        self._seen.append(
            request._replace(time_ms=now_ms, fault=fault.error or fault.kind if fault else None)
        )
        if fault:
            logger.warning(
                "%s from %r meets a fault: %s", request.api, request.client_id, self._seen[-1].fault
            )
        return fault


def checked(fault: Fault, apis: Collection[str]) -> Fault:
    """With its names as Kafka spells them."""
    kind = Kind(one_of("kind of fault", fault.kind, list(Kind)))
    needed = _NEEDS.get(kind, set())
    for name in ("api", "error", "duration_ms"):
        if (getattr(fault, name) is None) == (name in needed):
            raise InvalidRequest(
                f"A fault of the kind {kind} {'needs' if name in needed else 'takes no'} {name}."
            )
    if "api" not in needed and (fault.topic is not None or fault.times != 1):
        raise InvalidRequest(
            f"A fault of the kind {kind} strikes the whole broker. Leave out topic and times."
        )
    if not (0 < fault.times <= MAX_TIMES and 0 <= (fault.duration_ms or 0) <= MAX_DURATION_MS):
        raise InvalidRequest(f"A fault strikes 1 to {MAX_TIMES:,} times, for up to an hour each.")
    if not all(each.isascii() and len(each) <= _MAX_NAME_LENGTH for each in (fault.id, fault.topic or "")):
        raise InvalidRequest(f"A fault's id and topic have up to {_MAX_NAME_LENGTH} ASCII characters.")
    return fault._replace(
        kind=kind.value,
        api=None if fault.api is None else one_of("API", fault.api, apis),
        error=None if fault.error is None else one_of("error", fault.error, kafka_errors()),
    )


def without_bytes(value: object) -> object:
    """Records are large, and other bytes may be secret."""
    if isinstance(value, dict):
        return {str(name): without_bytes(each) for name, each in value.items()}
    if isinstance(value, list):
        return list(map(without_bytes, value))
    return len(value) if isinstance(value, bytes) else value
