"""One client's connection: which request may start when, and replies in the order of their requests.

As in Kafka, a request starts once all before it are answered. The exception is a run of produce requests,
which are appended as they arrive so that they can share a sync, and if they arrive together, a write.
One that comes before this broker is ready to lead its partition is held, with all that follow it.
"""

import asyncio
import logging
from collections import deque
from collections.abc import Iterable, Iterator

from cordwood.kafka import dispatch, produce
from cordwood.kafka.api import Later, Reply
from cordwood.kafka.frames import Backlog, Frames, ReadSpace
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


class Connection(asyncio.BufferedProtocol):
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
        self._gathered: list[produce.ProduceRequest] = []
        """Read but not yet started. They point into memory that the next read overwrites."""
        self._owed: deque[dispatch.Started] = deque()
        self._send_queue = SendQueue(transport, service.buffers)
        self._sender: asyncio.Task[None] | None = None
        self._hold: asyncio.Task[None] | None = None
        """What the first request of the backlog waits for. It stays set until that request starts."""
        self._next_turn: asyncio.Handle | None = None
        self._unmuting: asyncio.Handle | None = None
        self._flushing: asyncio.Handle | None = None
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
        self._timer.cancel()
        if self._unmuting:
            self._unmuting.cancel()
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
            if not isinstance(started, produce.ProduceRequest):
                self._answer(*started)
            elif self._hold:
                self._hold = None
                self._gathered.append(started)
            elif self._writes.may_be_early and (early := produce.early_partitions(self._service, started)):
                self._backlog.put_back(frame)
                self._hold = self._loop.create_task(self._writes.await_readiness(early))
                self._hold.add_done_callback(lambda _: self._settle())
            else:
                self._gathered.append(started)

    def _start_gathered(self) -> None:
        if requests := self._gathered:
            self._gathered = []
            for request, reply in produce.start_all(self._service, self._session, requests):
                self._answer(request.correlation_id, reply, request.pipelined, only_waits=True)

    def _answer(
        self, correlation_id: int | None, reply: Reply | Later, pipelined: bool, only_waits: bool
    ) -> None:
        if isinstance(reply, list) and not (self._owed and reply):
            self._send(correlation_id, reply)
        elif not self._lost:
            self._owed.append(dispatch.Started(correlation_id, reply, pipelined, only_waits))
            if self._sender is None:
                self._sender = self._loop.create_task(self._send_owed())

    async def _send_owed(self) -> None:
        try:
            while self._owed:
                correlation_id, reply, *_ = self._owed[0]
                self._send(correlation_id, reply if isinstance(reply, list) else await reply())
                self._owed.popleft()
                if self._owed and not self._flushing:
                    self._flushing = self._loop.call_soon(
                        self._flush
                    )  # The next reply may be long in coming.
                if self._session.ends:
                    self.close()
                elif self._backlog:
                    self._settle()
        except Exception as error:
            self._owed.clear()  # No later reply could be sent in order.
            self._fail(error)
        self._sender = None
        self._settle()

    def _flush(self) -> None:
        self._flushing = None
        self._send_queue.flush()

    def _give_up_on_replies(self) -> None:
        if self._sender:
            self._sender.cancel()
        self._sender = None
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
        held = self._frames.held_bytes + waiting_bytes + self._send_queue.held_bytes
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
