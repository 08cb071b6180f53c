"""Runs one machine on one partition of a compacted internal topic, and keeps the two in step."""

import asyncio
import contextlib
import logging
import math
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from cordwood.coordinator.machine import StateMachine, Step, Ticket
from cordwood.coordinator.replay import Contents, Replay
from cordwood.node.node import Node
from cordwood.platform.tasks import RETRY_SECONDS
from cordwood.records import encode_batch
from cordwood.replica.replica import Replica
from cordwood.storage import LogView
from cordwood_client.errors import (
    CoordinatorLoadInProgress,
    CoordinatorNotAvailable,
    CordwoodError,
    NotCoordinator,
    NotLeaderOrFollower,
    StorageError,
)

logger = logging.getLogger(__name__)

M = TypeVar("M", bound=StateMachine)
T = TypeVar("T")
Restore = Callable[[Contents], M]
"""Builds a machine from what its log holds. It runs off the event loop."""
Job = Callable[["Shard[Any]", str], Coroutine[Any, Any, None]]
"""Does the work that a machine asks for under a key. It is cancelled when the machine is unloaded."""

_LOAD_PATIENCE_SECONDS = 0.5
"""Most loads end sooner than a client that was turned away would come back."""
_RELOAD_SECONDS = 5
_READ_BYTES = 1 << 20


class LogPoint(NamedTuple):
    """How far a coordinator had got. Later points compare greater, also from one coordinator to the next."""

    epoch: int
    offset: int


class Shard(Generic[M]):
    """One partition's machine, for as long as one leader epoch lasts."""

    def __init__(
        self,
        node: Node,
        replica: Replica,
        restore: Restore[M],
        job: Job | None,
        commit_seconds: float,
    ) -> None:
        self._node = node
        self.replica = replica
        self._leadership = replica.leadership
        self._restore = restore
        self._job = job
        self._jobs: dict[str, asyncio.Task[None]] = {}
        self._commit_seconds = commit_seconds
        self._machine: M | None = None
        self._loaded = asyncio.Event()
        self._tickets: dict[asyncio.Future[Any], None] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._timer_at = math.inf
        self.closed = False
        replica.commit_watchers.add(self._check_role)
        self._loading = node.tasks.start(self._load())

    @property
    def point(self) -> LogPoint:
        return LogPoint(self.replica.log.epochs.latest, self.replica.log.end_offset)

    @property
    def committed_machine(self) -> M | None:
        """The machine, to read at once, if it serves and all that it has written is committed."""
        log = self.replica.log
        is_current = log.high_watermark == log.end_offset and self._node.metadata.store.has_lease
        return self._machine if is_current else None

    async def ready(self) -> None:
        """Wait a moment, if the log is still being read."""
        if not self._loaded.is_set():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(_LOAD_PATIENCE_SECONDS):
                    await self._loaded.wait()

    def apply(self, event: Callable[[M, Step], T]) -> T:
        """Run an event now. Its result may rest on writes that are not committed yet."""
        machine = self._serving()
        step = Step(self._node.clock.monotonic(), self._node.clock.now_ms(), self._node.clock.offset_ms)
        try:
            return event(machine, step)
        except CordwoodError:
            raise
        except Exception:
            self._reload()  # The machine may be half changed, and the log is the truth.
            raise
        finally:
            if self._machine is machine:
                self._carry_out(machine, step)

    async def decide(self, event: Callable[[M, Step], T]) -> T:
        """Run an event, and give its result or refusal once all that it may rest on is committed."""
        machine = self._serving()
        try:
            result = self.apply(event)
        except CordwoodError:
            await self._committed(machine)
            raise
        await self._committed(machine)
        return result

    def begin(self, event: Callable[[M, Step], T]) -> tuple[T, Callable[[], Awaitable[None]]]:
        """Run an event now. Its result may be given out once the function that comes with it returns."""
        machine = self._serving()
        return self.apply(event), partial(self._committed, machine)

    async def await_job(self, key: str, seconds: float) -> None:
        """Wait for the key's job, if there is one. Gives up quietly."""
        if job := self._jobs.get(key):
            await asyncio.wait([job], timeout=seconds)

    async def ask(self, event: Callable[[M, Step, Ticket], None]) -> Any:
        """Like `decide`, for an event that the machine may answer in a later step."""
        machine = self._serving()
        ticket: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        self._tickets[ticket] = None
        try:
            self.apply(lambda machine, step: event(machine, step, ticket))
            outcome = await ticket
        finally:
            del self._tickets[ticket]
        await self._committed(machine)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    async def confirm_leadership(self) -> None:
        """For a read that must be current. A leader can be replaced while its lease holds, unawares."""
        self._serving()
        try:
            await self._node.metadata.store.catch_up()
        except CordwoodError as error:
            raise CoordinatorNotAvailable(str(error)) from None

    def require_quorum(self) -> None:
        """Refuse a write that could not be committed now. It would hold up every read behind it."""
        state, log = self.replica.state, self.replica.log
        if len(state.isr) < state.min_isr(log.config):
            raise CoordinatorNotAvailable(
                f"{log.name} has too few in-sync replicas to store anything. Bring its other brokers back."
            )

    def close(self) -> None:
        self.closed = True
        self.replica.commit_watchers.discard(self._check_role)
        self._loading.cancel()
        self._unload()
        self._loaded.set()

    def _check_role(self) -> None:
        if self.replica.leadership is not self._leadership:
            self.close()

    def _serving(self) -> M:
        if self.closed:
            raise self._moved()
        if not self._node.metadata.store.has_lease:
            # Nobody can reach the machine meanwhile, so its timeouts must start afresh afterwards.
            self._reload()
            raise CoordinatorNotAvailable(
                f"Broker {self._node.node_id} has lost touch with etcd, so it may no longer lead "
                f"{self.replica.log.name}. Try again when etcd is back."
            )
        if self._machine is None:
            raise CoordinatorLoadInProgress(f"{self.replica.log.name} is still being loaded. Try again.")
        return self._machine

    def _moved(self) -> NotCoordinator:
        return NotCoordinator(
            f"Broker {self._node.node_id} has stopped serving {self.replica.log.name}. "
            "Find the coordinator again."
        )

    async def _committed(self, machine: M) -> None:
        replica = self.replica
        try:
            if self._machine is machine and (commit := replica.committed(replica.log.end_offset)):
                async with asyncio.timeout(self._commit_seconds):
                    await commit
        except (NotLeaderOrFollower, StorageError):
            raise self._moved() from None
        except (CordwoodError, TimeoutError) as error:
            why = str(error) or f"{replica.log.name} took over {self._commit_seconds:g} s to commit a write."
            raise CoordinatorNotAvailable(f"{why} The request may still take effect.") from None
        if self._machine is not machine:
            raise self._moved()
        self._serving()

    def _carry_out(self, machine: M, step: Step) -> None:
        producer_id, epoch = step.producer or (-1, -1)
        try:
            if step.writes:
                # One batch however large, since a crash, a follower and a reader each keep a batch whole.
                batch = encode_batch(
                    [(key, value, None, None) for key, value in step.writes],
                    now_ms=step.now_ms,
                    producer_id=producer_id,
                    producer_epoch=epoch,
                    transactional=producer_id >= 0,
                )
                self.replica.append(batch, needs_quorum=False)
        except CordwoodError as error:
            logger.error("Could not write to %s: %s", self.replica.log.name, error)
            self._reload()
            raise CoordinatorNotAvailable(str(error)) from None
        for ticket, outcome in step.replies:
            assert isinstance(ticket, asyncio.Future)
            if not ticket.done():
                ticket.set_result(outcome)
        for key in step.jobs if self._machine is machine else ():
            self._start_job(key)
        if self._machine is machine and machine.deadline < self._timer_at:
            self._cancel_timer()
            self._timer_at = machine.deadline
            # The event loop counts in whole milliseconds, and would otherwise wake just too early.
            delay = max(0, self._timer_at - self._node.clock.monotonic()) + 0.001
            self._timer = asyncio.get_running_loop().call_later(delay, self._tick)

    def _start_job(self, key: str) -> None:
        def forget(task: asyncio.Task[None]) -> None:
            if self._jobs.get(key) is task:
                del self._jobs[key]

        assert self._job is not None
        self._jobs[key] = self._node.tasks.start(self._job(self, key))
        self._jobs[key].add_done_callback(forget)

    def _tick(self) -> None:
        self._cancel_timer()
        with contextlib.suppress(CordwoodError):  # The shard is then loading again, or closed.
            self.apply(lambda machine, step: machine.tick(step))

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer, self._timer_at = None, math.inf

    def _unload(self) -> None:
        self._machine = None
        self._cancel_timer()
        for job in self._jobs.values():
            job.cancel()
        for ticket in self._tickets:
            if not ticket.done():
                ticket.set_result(self._moved())

    def _reload(self) -> None:
        if self._machine is not None:
            self._unload()
            self._loaded.clear()
            self._loading = self._node.tasks.start(self._load(RETRY_SECONDS))

    async def _load(self, pause_seconds: float = 0) -> None:
        complaint = None
        while self._machine is None:
            await asyncio.sleep(pause_seconds)
            pause_seconds = RETRY_SECONDS
            try:
                # An earlier leader may have acknowledged anything up to the end of this log.
                await (self.replica.committed(self.replica.log.end_offset) or asyncio.sleep(0))
                if self._node.metadata.store.has_lease:
                    is_empty = self.replica.log.end_offset == 0
                    self._machine = await self.replica.examine(self._read, inline=is_empty)
            except CordwoodError as error:
                if complaint != (complaint := str(error)):
                    logger.warning("Cannot load %s yet: %s", self.replica.log.name, error)
                pause_seconds = RETRY_SECONDS if error.retriable else _RELOAD_SECONDS
        self._loaded.set()
        with contextlib.suppress(CordwoodError):
            self.apply(lambda machine, step: machine.resume(step))

    def _read(self, view: LogView) -> M:
        replay, offset = Replay(), view.start_offset
        while chunk := view.read(offset, view.end_offset, _READ_BYTES):
            offset = replay.feed(chunk.data, offset)
        return self._restore(replay.contents())
