"""One client's connection: which request may start when, and replies in the order of their requests.

As in Kafka, a request starts once all before it are answered. The exception is a run of produce requests,
which are appended as they arrive so that they can share a sync.
"""

import asyncio
import logging
import time
from collections import deque
from struct import Struct
from typing import NamedTuple

from cordwood.cluster import Address
from cordwood.kafka import dispatch
from cordwood.kafka.api import Api, Later, Reply, Session
from cordwood.kafka.frames import Buffers, Frames
from cordwood.kafka.wire import INT32, BadRequest
from cordwood.service import Service

logger = logging.getLogger(__name__)

MAX_OWED_REPLIES = 256
MAX_BACKLOG_BYTES = 64 << 10
"""Of requests that wait for their turn. Below it reading goes on, which is how a client is seen to leave."""
_STARTS_PER_TURN = 64
"""Then other connections get the event loop."""
_REPLY_HEADER = Struct(">ii")


class _Owed(NamedTuple):
    api: Api
    correlation_id: int
    reply: Reply | Later


class Connection(asyncio.BufferedProtocol):
    def __init__(
        self, transport: asyncio.Transport, service: Service, session: Session, buffers: Buffers
    ) -> None:
        config = service.node.static_config
        self._loop = asyncio.get_running_loop()
        self.finished: asyncio.Future[None] = self._loop.create_future()
        """Done once the socket is closed and no request is still running."""
        self._transport = transport
        self._service = service
        self._session = session
        self._frames = Frames(buffers, config.socket_request_max_bytes)
        self._backlog: deque[tuple[Api, memoryview]] = deque()
        self._backlog_bytes = 0
        self._owed: deque[_Owed] = deque()
        self._sender: asyncio.Task[None] | None = None
        self._next_turn: asyncio.Handle | None = None
        self._reading = True
        self._writable = True
        self._closing = False
        self._lost = False
        self._idle_seconds = config.connections_max_idle_ms / 1000
        self._active_at = time.monotonic()
        self._idle_timer: asyncio.TimerHandle | None = None
        if self._idle_seconds > 0:
            self._close_if_idle()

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
        self._backlog_bytes = 0
        self._settle()

    def abort(self) -> None:
        self.close()
        self._transport.abort()
        if self._sender:
            self._sender.cancel()

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._frames.room()

    def buffer_updated(self, nbytes: int) -> None:
        if self._closing:
            return
        self._active_at = time.monotonic()
        try:
            for count, frame in enumerate(self._frames.received(nbytes)):
                api = dispatch.api_of(frame)
                if not self._backlog and count < _STARTS_PER_TURN and self._may_start(api):
                    self._start(api, frame)
                else:
                    self._backlog.append((api, memoryview(bytes(frame))))
                    self._backlog_bytes += len(frame)
        except Exception as error:
            self._fail(error)
        self._settle()

    def pause_writing(self) -> None:
        self._writable = False

    def resume_writing(self) -> None:
        self._writable = True
        self._active_at = time.monotonic()
        self._settle()

    def connection_lost(self, exc: Exception | None) -> None:
        self._lost = self._writable = True
        if self._idle_timer:
            self._idle_timer.cancel()
        # A producer with acks=0 may leave as soon as it has sent, and its records must still be written.
        self._backlog = deque(each for each in self._backlog if each[0].pipelined)
        if self._sender and self._owed and (self._owed[0].api.long_poll or self._owed[0].api.pipelined):
            self._sender.cancel()
        self._settle()

    def _may_start(self, api: Api) -> bool:
        owed = self._owed
        joins_a_run = api.pipelined and 0 < len(owed) < MAX_OWED_REPLIES and owed[-1].api.pipelined
        return self._writable and (not owed or joins_a_run)

    def _start(self, api: Api, frame: memoryview) -> None:
        correlation_id, reply = dispatch.start(api, frame, self._service, self._session)
        if reply is None or self._lost:
            return
        if isinstance(reply, list) and not self._owed:
            self._send(correlation_id, reply)
            return
        self._owed.append(_Owed(api, correlation_id, reply))
        if self._sender is None:
            self._sender = self._loop.create_task(self._send_owed())
            self._sender.add_done_callback(self._sender_stopped)

    async def _send_owed(self) -> None:
        try:
            while self._owed:
                _, correlation_id, reply = self._owed[0]
                self._send(correlation_id, reply if isinstance(reply, list) else await reply())
                self._owed.popleft()
                if self._backlog:
                    self._settle()
        except Exception as error:
            self._fail(error)
        else:
            self._sender = None

    def _sender_stopped(self, sender: asyncio.Task[None]) -> None:
        if sender is self._sender:  # It failed or was cancelled, so no later reply can be sent in order.
            self._sender = None
            self._owed.clear()
            if not self._lost:
                self.close()
        self._settle()

    def _send(self, correlation_id: int, reply: Reply) -> None:
        if not self._transport.is_closing():
            self._active_at = time.monotonic()
            header = _REPLY_HEADER.pack(INT32.size + sum(map(len, reply)), correlation_id)
            self._transport.writelines([header, *reply])

    def _start_backlog(self) -> None:
        self._next_turn = None
        try:
            for _ in range(_STARTS_PER_TURN):
                if not self._backlog or not self._may_start(self._backlog[0][0]):
                    break
                api, frame = self._backlog.popleft()
                self._backlog_bytes -= len(frame)
                self._start(api, frame)
        except Exception as error:
            self._fail(error)
        self._settle()

    def _settle(self) -> None:
        """Do whatever the state now calls for."""
        if self._backlog and self._next_turn is None and self._may_start(self._backlog[0][0]):
            self._next_turn = self._loop.call_soon(self._start_backlog)
        if self._lost:
            if not (self._backlog or self._owed or self.finished.done()):
                self.finished.set_result(None)
        elif self._closing and not self._owed:
            self._transport.close()
        elif self._reading != (self._backlog_bytes < MAX_BACKLOG_BYTES) and not self._transport.is_closing():
            self._reading = not self._reading
            (self._transport.resume_reading if self._reading else self._transport.pause_reading)()

    def _fail(self, error: Exception) -> None:
        client = Address(self._session.host, self._session.port)
        if isinstance(error, BadRequest):
            logger.warning("Closing the connection from %s after a bad request: %s.", client, error)
        else:
            logger.error("Closing the connection from %s after an unexpected error", client, exc_info=error)
        self.close()

    def _close_if_idle(self) -> None:
        seconds_left = self._active_at + self._idle_seconds - time.monotonic()
        if seconds_left > 0:
            self._idle_timer = self._loop.call_later(seconds_left + 0.001, self._close_if_idle)
        else:
            self._transport.abort()  # Closing would wait for a client that has stopped reading.
