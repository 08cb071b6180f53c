"""TCP between simulated hosts. Bytes arrive in order, but late, or never, or in one direction only."""

import asyncio
import errno
import os
import zlib
from collections import Counter, defaultdict, deque
from functools import partial

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.helpers import ceil_timeout

from simulation.scheduler import NumberedHash

_RETRANSMIT_SECONDS = 0.2
_END, _RESET = object(), object()


class Network:
    def __init__(self, scheduler, random):
        self.scheduler = scheduler
        self.cuts = Counter()
        """By (source, destination). What is sent over a cut link waits until it is mended."""
        self.loss_odds = self.delay_odds = 0.0
        """For each write. A loss resets its connection, and a delay lasts seconds."""
        self.digest = 0
        """Of the time, the ends and the size of all that has arrived."""
        self._random = random
        self._latency = random.choice((0.0001, 0.001, 0.01))
        self._listeners = {}
        self._transports = defaultdict(dict)

    def listen(self, process, port, accept):
        self._listeners[process.host, port] = process, accept

    def stop_listening(self, process, port):
        self._listeners.pop((process.host, port), None)

    def drop_connections(self, process, *, silently=False):
        """As the kernel does when a process dies. After a power cut, peers find out only when they write."""
        for transport in list(self._transports[process]):
            transport.reset(tell_peer=not silently)

    async def connect(self, process, address, protocol):
        await asyncio.sleep(self.latency())
        while self.cuts[process.host, address[0]] or self.cuts[address[0], process.host]:
            await asyncio.sleep(_RETRANSMIT_SECONDS)
        server, accept = self._listeners.get(address, (None, None))
        if server is None or not server.is_alive:
            raise ConnectionRefusedError(errno.ECONNREFUSED, os.strerror(errno.ECONNREFUSED))
        near, far = _Transport(self, process, (process.host, 0)), _Transport(self, server, address)
        near.peer, far.peer = far, near
        near.attach(lambda: protocol)
        server.loop.call_soon(far.attach, accept)

    def latency(self):
        seconds = self._latency * (0.5 + self._random.expovariate(2))
        if self.delay_odds and self._random.random() < self.delay_odds:
            seconds += self._random.uniform(0.05, 2) ** 2
        return seconds

    def loses_write(self):
        return self.loss_odds and self._random.random() < self.loss_odds

    def note_arrival(self, source, destination, size):
        self.digest = zlib.crc32(f"{self.scheduler.now}{source}{destination}{size}".encode(), self.digest)


class _Transport(asyncio.Transport):
    """Its send buffer never fills."""

    def __init__(self, network, process, address):
        super().__init__({"sockname": address})
        self.peer = None
        self._network, self._process = network, process
        self._protocol = None
        self._in_flight, self._received = deque(), deque()
        self._is_reading, self._is_closed = True, False
        network._transports[process][self] = None

    def attach(self, make_protocol):
        if not self._is_closed:
            self._extra["peername"] = self.peer.get_extra_info("sockname")
            self._protocol = make_protocol()
            self._protocol.connection_made(self)

    def set_protocol(self, protocol):
        self._protocol = protocol

    def get_protocol(self):
        return self._protocol

    def get_write_buffer_size(self):
        return 0

    def is_closing(self):
        return self._is_closed

    def pause_reading(self):
        self._is_reading = False

    def resume_reading(self):
        self._is_reading = True
        self._process.loop.call_soon(self._read)

    def write(self, data):
        if self._is_closed or not data:
            return
        if self._network.loses_write():
            self.reset()
        else:
            self._send(bytes(data))

    def close(self):
        if self._shut(None):
            self._send(_END)

    abort = close

    def reset(self, *, tell_peer=True):
        if self._shut(ConnectionResetError(errno.ECONNRESET, os.strerror(errno.ECONNRESET))) and tell_peer:
            self._send(_RESET)

    def _shut(self, error):
        if self._is_closed:
            return False
        self._is_closed = True
        del self._network._transports[self._process][self]
        if self._protocol is not None:
            self._process.loop.call_soon(lambda: self._protocol.connection_lost(error))
        return True

    def _send(self, segment):
        self._in_flight.append((self._network.scheduler.now + self._network.latency(), segment))
        if len(self._in_flight) == 1:
            self._network.scheduler.at(self._in_flight[0][0], None, self._deliver)

    def _deliver(self):
        network, peer = self._network, self.peer
        link = self._process.host, peer._process.host
        if network.cuts[link]:
            network.scheduler.at(network.scheduler.now + _RETRANSMIT_SECONDS, None, self._deliver)
            return
        _, segment = self._in_flight.popleft()
        if self._in_flight:
            network.scheduler.at(self._in_flight[0][0], None, self._deliver)
        is_data = isinstance(segment, bytes)
        network.note_arrival(*link, is_data and len(segment))
        if not peer._is_closed:
            peer._received.append(segment)
            peer._process.loop.call_soon(peer._read)
        elif is_data:
            peer._send(_RESET)

    def _read(self):
        if not self._received or not self._is_reading or self._is_closed:
            return
        segment = self._received.popleft()
        if segment is _RESET:
            self.reset(tell_peer=False)
        elif segment is not _END:
            self._protocol.data_received(segment)
        elif not self._protocol.eof_received():
            self.close()
        if self._received:
            self._process.loop.call_soon(self._read)


class _ResponseHandler(NumberedHash, ResponseHandler):
    pass


class Connector(aiohttp.BaseConnector):
    """Takes aiohttp's requests from the running process into the simulated network."""

    def __init__(self, network, *, ssl=None, limit=0, **options):
        super().__init__(limit=limit, **options)
        self._connect = partial(network.connect, network.scheduler.current)

    async def _create_connection(self, request, traces, timeout):
        protocol = _ResponseHandler(self._loop)
        try:
            async with ceil_timeout(timeout.sock_connect):
                await self._connect((request.host, request.port), protocol)
        except ConnectionRefusedError as error:
            raise aiohttp.ClientConnectorError(request.connection_key, error) from error
        return protocol
