"""One client's connection: which request may start when, and replies in the order of their requests.

As in Kafka, a request starts once all before it are answered. The exception is a run of produce requests,
which are appended as they arrive so that they can share a sync, and if they arrive together, a write.
One that comes before this broker is ready to lead its partition is held, with all that follow it.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any

from cordwood.kafka import dispatch, produce
from cordwood.kafka.api import Later, Reply
from cordwood.kafka.dispatch import Started
from cordwood.kafka.frames import Backlog, Frames, ReadSpace
from cordwood.kafka.produce import PendingReply, ProduceRequest
from cordwood.kafka.send_queue import SendQueue
from cordwood.kafka.session import Session
from cordwood.protocol.wire import BadRequest
from cordwood.service import Service

logger = logging.getLogger(__name__)

SIGN_IN_SECONDS = 10
MAX_SIGN_IN_FRAME_BYTES = 512 << 10
MAX_OWED_REPLIES = 256
MAX_BACKLOG_BYTES = 64 << 10
"""Of requests that wait for their turn. Below it reading goes on, which is how a client is seen to leave."""
_STARTS_PER_TURN = 64
"""Then other connections get the event loop."""


class RequestStream:
    """All of `Connection`. It stands apart since a compiled class cannot derive from asyncio's."""

    def __init__(
        self, transport: asyncio.Transport, service: Service, session: Session, space: ReadSpace
    ) -> None:
        config = service.config
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        """Done once the socket is closed and no request is still running."""
        self._transport = transport
        self._service = service
        self._monotonic = service.env.clock.monotonic
        self._writes = service.writes
        self._session = session
        self._frames = Frames(space)
        self._max_frame_bytes = config.socket_request_max_bytes
        self._backlog = Backlog()
        self._reported_bytes = 0
        self._gathered: list[ProduceRequest] = []
        """Read but not yet started. They point into memory that the next read overwrites."""
        self._owed: deque[Started] = deque()
        self._send_queue = SendQueue(transport, service.buffers)
        self._awaited: asyncio.Future[Any] | None = None
        """What the first owed reply waits for."""
        self._commit_timer: asyncio.TimerHandle | None = None
        self._commit_deadline = math.inf
        self._hold: asyncio.Task[None] | None = None
        """What the first request of the backlog waits for. It stays set until that request starts."""
        self._next_turn: asyncio.Handle | None = None
        self._unmuting: asyncio.Handle | None = None
        self._reading = True
        self._closing = False
        self._lost = False
        self._idle_seconds = config.idle_seconds
        self._active_at = self._monotonic()
        patience = min(SIGN_IN_SECONDS, self._idle_seconds) if session.must_sign_in else self._idle_seconds
        self._timer = self._loop.call_later(patience, self._close_if_overdue)

    def feed(self, data: bytes) -> None:
        """Take bytes that were read before this protocol had the connection."""
        rest = memoryview(data)
        while rest and not self._closing:
            room = self._frames.room()
            count = min(len(room), len(rest))
            room[:count] = rest[:count]
            rest = rest[count:]
            self.buffer_updated(count)

    def close(self) -> None:
        """Start no more requests, and close once those that have started are answered."""
        self._closing = True
        self._backlog.clear()
        if self._hold:
            self._hold.cancel()
        self._settle()

    def abort(self) -> None:
        self._transport.abort()
        self._give_up_on_replies()
        self.close()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.room()

    def buffer_updated(self, nbytes: int) -> None:
        if self._closing:
            return
        self._active_at = self._monotonic()
        max_bytes = self._max_frame_bytes
        if self._session.must_sign_in:
            max_bytes = min(max_bytes, MAX_SIGN_IN_FRAME_BYTES)
        self._start_all(self._admitted(self._frames.received(nbytes, max_bytes)))

    def pause_writing(self) -> None:
        self._send_queue.is_writable = False

    def resume_writing(self) -> None:
        self._send_queue.is_writable = True
        self._active_at = self._monotonic()
        self._settle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = self._send_queue.is_writable = True
        for timer in filter(None, (self._timer, self._unmuting, self._commit_timer)):
            timer.cancel()
        self._session.end_fetches()
        self._send_queue.clear()
        self._service.buffers.forget(self._transport)
        if self._owed and self._owed[0].only_waits:
            self._give_up_on_replies()
        self._settle()

    def _may_start(self, frame: bytearray | memoryview) -> bool:
        if (self._hold and not self._hold.done()) or (self._session.muted_until and self._is_muted()):
            return False
        if not (ahead := self._gathered or self._owed):
            return self._send_queue.is_writable
        has_room = self._send_queue.is_writable and len(self._gathered) + len(self._owed) < MAX_OWED_REPLIES
        return has_room and ahead[-1].pipelined and produce.is_produce(frame)

    def _is_muted(self) -> bool:
        if (seconds := self._session.muted_until - self._monotonic()) <= 0 or self._lost:
            self._session.muted_until = 0
        elif self._unmuting is None:
            self._unmuting = self._loop.call_later(seconds + 0.001, self._unmute)
        return bool(self._session.muted_until)

    def _unmute(self) -> None:
        self._unmuting, self._active_at = None, self._monotonic()
        self._settle()

    def _backlog_may_start(self) -> bool:
        return bool(self._backlog) and self._may_start(self._backlog.peek(produce.KEY_BYTES))

    def _admitted(self, frames: Iterable[memoryview]) -> Iterator[memoryview]:
        """Those that may start now. The rest join the backlog."""
        is_their_turn = not self._backlog
        for count, frame in enumerate(frames):
            if is_their_turn := is_their_turn and count < _STARTS_PER_TURN and self._may_start(frame):
                yield frame
            else:
                self._backlog.append(frame)

    def _from_backlog(self) -> Iterator[memoryview]:
        for _ in range(_STARTS_PER_TURN):
            if not self._backlog_may_start():
                return
            yield self._backlog.pop()

    def _start_backlog(self) -> None:
        self._next_turn = None
        self._start_all(self._from_backlog())

    def _start_all(self, frames: Iterator[memoryview]) -> None:
        try:
            try:
                for frame in frames:
                    self._start(frame)
            finally:  # The writes that came before a bad request count.
                self._start_gathered()
        except Exception as error:
            self._fail(error)
        self._settle()

    def _start(self, frame: memoryview) -> None:
        # A producer with acks=0 may leave as soon as it has sent, and its records must still be written.
        if not self._lost or produce.is_produce(frame):
            started = dispatch.start(frame, self._service, self._session)
            if not isinstance(started, ProduceRequest):
                self._answer(started)
            elif self._hold:
                self._hold = None
                self._gathered.append(started)
            elif early := produce.early_partitions(self._writes, started):
                self._backlog.put_back(frame)
                self._hold = self._loop.create_task(self._writes.await_readiness(early))
                self._hold.add_done_callback(self._end_hold)
            else:
                self._gathered.append(started)

    def _end_hold(self, _: object) -> None:
        self._settle()

    def _start_gathered(self) -> None:
        if requests := self._gathered:
            self._gathered = []
            for request, reply in produce.start_all(self._service, self._session, requests):
                self._answer(Started(request.correlation_id, reply, request.pipelined, True))

    def _answer(self, started: Started) -> None:
        if isinstance(started.reply, list) and not (self._owed and started.reply):
            self._send(started.correlation_id, started.reply)
        elif not self._lost:
            self._owed.append(started)
            self._send_owed()

    def _send_owed(self) -> None:
        """As far as they are ready."""
        while self._owed and self._awaited is None:
            first = self._owed[0]
            if isinstance(reply := first.reply, PendingReply):
                self._await_commit(first, reply)
            elif not isinstance(reply, list):
                self._awaited = self._loop.create_task(self._await_reply(first, reply))
            else:
                self._send(first.correlation_id, reply)
                self._owed.popleft()
                if self._session.ends:
                    self.close()

    def _await_commit(self, started: Started, pending: PendingReply) -> None:
        self._awaited = pending.awaited()
        if self._awaited is None:
            started.reply = pending.reply()
            return
        self._awaited.add_done_callback(self._resume)
        # One timer serves many requests, since nearly all are answered long before it is due.
        if pending.deadline < self._commit_deadline:
            self._set_commit_timer(pending.deadline)

    def _set_commit_timer(self, deadline: float) -> None:
        if self._commit_timer:
            self._commit_timer.cancel()
        self._commit_deadline, self._commit_timer = deadline, self._loop.call_at(deadline, self._time_out)

    def _time_out(self) -> None:
        due, self._commit_deadline = self._commit_deadline, math.inf
        if self._owed and isinstance(pending := self._owed[0].reply, PendingReply):
            if pending.deadline <= due:
                pending.time_out()
            else:
                self._set_commit_timer(pending.deadline)

    async def _await_reply(self, started: Started, later: Later) -> None:
        try:
            started.reply = await later()
        except Exception as error:
            self._owed.clear()  # No later reply could be sent in order.
            self._fail(error)
        # In this very step, so that the reply's bytes are counted before another fetch runs.
        self._resume(self._awaited)

    def _resume(self, awaited: asyncio.Future[Any] | None) -> None:
        if awaited is self._awaited:
            self._awaited = None
            try:
                self._send_owed()
            except Exception as error:
                self._owed.clear()
                self._fail(error)
            self._settle()

    def _give_up_on_replies(self) -> None:
        if self._awaited and self._owed and not isinstance(self._owed[0].reply, PendingReply):
            self._awaited.cancel()
        self._awaited = None
        self._owed.clear()

    def _send(self, correlation_id: int | None, reply: Reply) -> None:
        if not reply or self._transport.is_closing():
            return
        if self._session.revoked:  # A long poll may have begun before that.
            self._transport.abort()
            return
        self._active_at = self._monotonic()
        self._send_queue.put(correlation_id, reply)

    def _settle(self) -> None:
        """Do whatever the state now calls for."""
        self._send_queue.flush()
        waiting_bytes = len(self._backlog)
        if waiting_bytes and self._next_turn is None and self._backlog_may_start():
            self._next_turn = self._loop.call_soon(self._start_backlog)
        held = self._frames.held_bytes() + waiting_bytes + self._send_queue.held_bytes
        if held != self._reported_bytes and not self._lost:
            self._reported_bytes = held
            self._service.buffers.note_request(self._transport, held)
        if self._lost:
            if not (self._backlog or self._owed or self.finished.done()):
                self.finished.set_result(None)
        elif self._closing and not (self._owed or self._send_queue.held_bytes):
            self._transport.close()
        elif self._reading != (waiting_bytes < MAX_BACKLOG_BYTES) and not self._transport.is_closing():
            self._reading = not self._reading
            (self._transport.resume_reading if self._reading else self._transport.pause_reading)()

    def _fail(self, error: Exception) -> None:
        client = self._session.client
        if isinstance(error, BadRequest):
            logger.warning("Closing the connection from %s after a bad request: %s.", client, error)
        else:
            logger.error("Closing the connection from %s after an unexpected error", client, exc_info=error)
        self.close()

    def _close_if_overdue(self) -> None:
        seconds_left = self._active_at + self._idle_seconds - self._monotonic()
        if seconds_left > 0 and not self._session.must_sign_in:
            self._timer = self._loop.call_later(seconds_left + 0.001, self._close_if_overdue)
        else:
            self._transport.abort()  # Closing would wait for a client that has stopped reading.


class Connection(RequestStream, asyncio.BufferedProtocol):
    pass
