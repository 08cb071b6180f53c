"""A TCP proxy on loopback that can hold traffic, cut connections and lose replies."""

import contextlib
import socket
import threading
from collections.abc import Callable
from typing import Self

_PATIENCE_S = 30


class Proxy:
    """Forwards a free port to `target_port`. Like a port mapping, it accepts while the target is down."""

    def __init__(self, target_port: int) -> None:
        self.target_port = target_port
        self.lose_reply: Callable[[bytes], bool] = lambda request: False
        """Given the start of a request whose reply has come, says whether to cut the connection instead."""
        self.mute: Callable[[bytes], bool] = lambda request: False
        """Given the start of a request, says whether to keep that connection open and pass nothing on."""
        self.replies_lost = 0
        self.held_requests = bytearray()
        """What has arrived since requests were last held."""
        self.held_replies_due = 0
        """How many of those requests have not been answered yet."""
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        self.address = f"127.0.0.1:{self.port}"
        self._lock = threading.Lock()
        self._sockets: set[socket.socket] = set()
        self._threads: list[threading.Thread] = []
        self._requests_flow, self._replies_flow = threading.Event(), threading.Event()
        self.restore()
        self._closing = False
        self._acceptor = threading.Thread(target=self._accept, daemon=True)
        self._acceptor.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def hold(self, *, requests: bool = True, replies: bool = True) -> None:
        """Pass nothing on in these directions until `restore`, but keep the connections open."""
        if requests:
            self.held_requests.clear()
            self._requests_flow.clear()
        if replies:
            self._replies_flow.clear()

    def cut(self) -> None:
        """Break every connection, and each new one until `restore`."""
        with self._lock:
            self._severed = True
            _shut_down(*self._sockets)

    def restore(self) -> None:
        self._severed = False
        self._release()

    def close(self) -> None:
        self._closing = True
        self.cut()
        self._release()
        # Closing a listener does not wake its `accept` on every system; a connection does.
        socket.create_connection(("127.0.0.1", self.port)).close()
        self._acceptor.join(_PATIENCE_S)
        for thread in self._threads:
            thread.join(_PATIENCE_S)
        self._listener.close()

    def _release(self) -> None:
        self._requests_flow.set()
        self._replies_flow.set()

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            if self._closing:
                client.close()
                return
            thread = threading.Thread(target=self._serve, args=(client,), daemon=True)
            self._threads = [*filter(threading.Thread.is_alive, self._threads), thread]
            thread.start()

    def _serve(self, client: socket.socket) -> None:
        with client, socket.socket() as server:
            if self._severed or server.connect_ex(("127.0.0.1", self.target_port)) != 0:
                return
            with self._lock:
                if self._severed:
                    return
                self._sockets |= {client, server}
            try:
                self._relay(client, server)
            finally:
                with self._lock:
                    self._sockets -= {client, server}

    def _relay(self, client: socket.socket, server: socket.socket) -> None:
        unanswered: list[bytes] = []
        was_held = threading.Event()

        def note_request(data: bytes) -> bool:
            if self.mute(data):
                while client.recv(1 << 16):
                    pass
                return False
            if not unanswered:
                unanswered.append(data)
            if not self._requests_flow.is_set():
                with self._lock:
                    self.held_requests += data
                    self.held_replies_due += not was_held.is_set()
                    was_held.set()
            return self._requests_flow.wait()

        def note_answered() -> None:
            with self._lock:
                self.held_replies_due -= was_held.is_set()
                was_held.clear()

        def allow_reply(_: bytes) -> bool:
            if self._requests_flow.is_set():
                note_answered()
            with self._lock:
                lost = bool(unanswered) and self.lose_reply(unanswered.pop())
                self.replies_lost += lost
            return not lost and self._replies_flow.wait()

        replies = threading.Thread(target=self._pump, args=(server, client, allow_reply), daemon=True)
        replies.start()
        self._pump(client, server, note_request)
        replies.join()
        note_answered()

    def _pump(self, source: socket.socket, sink: socket.socket, allow: Callable[[bytes], bool]) -> None:
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while (data := source.recv(1 << 16)) and allow(data):
                sink.sendall(data)
        _shut_down(source, sink)


def _shut_down(*sockets: socket.socket) -> None:
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
