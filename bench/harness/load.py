"""The load generator: ready-made Produce and Fetch frames on raw sockets, so the broker is the limit."""

import contextlib
import select
import ssl
import struct

from cordwood.records import is_intact, iter_headers
from cordwood.records.header import CHECKSUMMED_FROM
from support.waiting import PATIENCE_SECONDS
from support.wire import Wire, fetch_request, produce_request

IN_FLIGHT = 5
"""Requests on one connection, as in Kafka's Java producer."""

_PRODUCE, _FETCH = 7, 11  # The last versions with fields at fixed places.
_FETCH_BYTES = 1 << 20
_OFFSET_MARK = 0x0123456789ABCDEF


class Connection:
    """To the leader of one partition."""

    def __init__(self, topic, partition):
        self.wire = Wire(topic.leaders[partition], tls=topic.tls)
        self.socket = self.wire.socket
        self.socket.settimeout(None)  # A timeout would cost a poll before each call; `readable` has one.
        self._received = bytearray()

    def fileno(self):
        return self.socket.fileno()

    def close(self):
        self.wire.close()

    def replies(self):
        """Read once, and return the frames that are then whole."""
        data = self.socket.recv(1 << 17)
        assert data, "the broker closed the connection"
        pending, frames = self._received, []
        pending += data
        while len(pending) >= 4 and len(pending) >= (size := 4 + int.from_bytes(pending[:4])):
            frames.append(bytes(pending[:size]))
            del pending[:size]
        return frames


def readable(connections):
    ready, _, _ = select.select(connections, [], [], PATIENCE_SECONDS)
    assert ready, "the broker stopped answering"
    return ready


class Writer(Connection):
    def __init__(self, topic, partition):
        super().__init__(topic, partition)
        empty = self.wire.frame("produce", _PRODUCE, **produce_request(topic.name, b"", partition))
        self._head, self._error_at = empty[4:-4], 22 + len(topic.name)
        self.sent = self.acknowledged = 0

    def aim_at(self, partition):
        """Another partition that the same broker leads."""
        self._head = self._head[:-4] + partition.to_bytes(4)

    def send(self, batch):
        head = (len(self._head) + 4 + len(batch)).to_bytes(4) + self._head + len(batch).to_bytes(4)
        unsent = len(head) + len(batch) - self.socket.sendmsg((head, batch))
        if unsent:
            self.socket.sendall((head + batch)[-unsent:])
        self.sent += 1

    def collect(self):
        for reply in self.replies():
            (error,) = struct.unpack_from(">h", reply, self._error_at)
            assert not error, f"a batch was refused with error {error}"
            self.acknowledged += 1

    def await_replies(self, leaving=0):
        while self.sent - self.acknowledged > leaving:
            self.collect()


class Reader(Connection):
    def __init__(self, topic, partition, wait_ms=0):
        super().__init__(topic, partition)
        asked = fetch_request(topic.name, _OFFSET_MARK, partition, wait_ms, _FETCH_BYTES)
        self._around_offset = self.wire.frame("fetch", _FETCH, **asked).split(_OFFSET_MARK.to_bytes(8))
        self._error_at = 32 + len(topic.name)
        self.position = 0
        self.requests, self.reply_bytes = [], 0
        """All that was sent and how much came back, for `replay`."""

    def ask(self):
        self.requests.append(self.position.to_bytes(8).join(self._around_offset))
        self.socket.sendall(self.requests[-1])

    def take(self, reply):
        """The whole batches of a reply, each checked, with their headers."""
        (error,) = struct.unpack_from(">h", reply, self._error_at)
        assert not error, f"a fetch failed with error {error}"
        self.reply_bytes += len(reply)
        data = memoryview(reply)[self._error_at + 38 :]
        batches = [(header, data[at : at + header.size]) for at, header in iter_headers(data)]
        assert all(is_intact(batch, header) for header, batch in batches), "a batch came back damaged"
        if batches:
            self.position = batches[-1][0].next_offset
        return batches

    def to_the_end(self):
        while True:
            self.ask()
            while not (replies := readable([self])[0].replies()):
                pass
            if not (batches := self.take(replies[0])):
                return
            yield from (batch for _, batch in batches)


@contextlib.contextmanager
def connections(kind, topic):
    """One to each partition."""
    with contextlib.ExitStack() as stack:
        yield [stack.enter_context(contextlib.closing(kind(topic, n))) for n in range(len(topic.leaders))]


def produce(writers, batches, in_flight=IN_FLIGHT):
    """Send all the batches through each writer, and wait until all are acknowledged."""
    total, busy, ready = len(batches), list(writers), writers
    while True:
        for writer in ready:
            while writer.sent < min(writer.acknowledged + in_flight, total):
                writer.send(batches[writer.sent])
            if writer.acknowledged == total:
                busy.remove(writer)
        if not busy:
            return
        ready = readable(busy)
        for writer in ready:
            writer.collect()


def fill(topic, batches):
    with connections(Writer, topic) as writers:
        produce(writers, batches)


def check(readers, batches):
    """Each partition must hold exactly these batches, in order."""
    for reader in readers:
        for sent, stored in zip(batches, reader.to_the_end(), strict=True):
            assert sent.endswith(stored[CHECKSUMMED_FROM:]), "a batch came back changed"


def replay(readers):
    """Send again, all at once, the requests that each reader has made, and take in as many bytes again."""
    scratch = bytearray(_FETCH_BYTES)
    missing = {reader: reader.reply_bytes for reader in readers}
    for reader in readers:
        reader.socket.sendall(b"".join(reader.requests))
    while missing:
        for reader in readable(list(missing)):
            # TLS gives 16 KB a call, and a `select` for each would make this the limit.
            for _ in range(16 if isinstance(reader.socket, ssl.SSLSocket) else 1):
                if missing[reader]:
                    size = reader.socket.recv_into(scratch)
                    assert 0 < size <= missing[reader], "the replies differ from those that were checked"
                    missing[reader] -= size
            if not missing[reader]:
                del missing[reader]
