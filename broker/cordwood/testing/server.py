"""One broker of a test: its ports, its files, its process, and calls to it."""

import contextlib
import http.client
import selectors
import socket
import sys
from pathlib import Path
from typing import Any
from urllib.parse import quote

import msgpack

from cordwood.testing.process import HostProcess
from cordwood_client.errors import BrokerNotAvailable, InvalidRequest, InvalidTopic, error_named
from cordwood_client.version import TEST_KIT

HOST = "127.0.0.1"
_REQUEST_SECONDS = 300


class Server:
    def __init__(self, node_id: int, directory: Path, stack: contextlib.ExitStack) -> None:
        self.node_id, self.data_dir, self.log_path = node_id, directory / "data", directory / "broker.log"
        self.port, self.own_port = reserve_port(stack), reserve_port(stack)
        """The second is for the helpers and the other brokers, and asks for no sign-in."""
        self.host: HostProcess | None = None
        self.is_paused = False
        self.earlier_requests: list[dict[str, Any]] = []
        """Those that it saw before it last stopped."""
        self._idle: list[http.client.HTTPConnection] = []
        directory.mkdir()
        self.log_path.touch()
        stack.callback(self.disconnect)

    @property
    def answers(self) -> bool:
        return self.host is not None and not self.is_paused

    def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        # Not through cordwood_client, which would bring a thread and an event loop into the test's process.
        headers, connection = (
            {"Content-Type": "application/msgpack", "User-Agent": TEST_KIT},
            self._connection(),
        )
        try:
            data = None if body is None else msgpack.packb(body)
        except (TypeError, ValueError, OverflowError) as error:
            self._idle.append(connection)
            raise InvalidRequest(f"An argument cannot be sent to the broker: {error}.") from None
        try:
            connection.request(method, f"/v1{path}", data, headers)
            reply = connection.getresponse().read()
        except BaseException as error:
            connection.close()
            if isinstance(error, OSError | http.client.HTTPException):
                raise BrokerNotAvailable(f"The broker did not answer ({error}). See its log.") from None
            raise
        self._idle.append(connection)
        return checked(msgpack.unpackb(reply))

    def disconnect(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _connection(self) -> http.client.HTTPConnection:
        try:
            connection = self._idle.pop()
        except IndexError:
            return http.client.HTTPConnection(HOST, self.own_port, timeout=_REQUEST_SECONDS)
        if connection.sock:
            with selectors.DefaultSelector() as selector:
                selector.register(connection.sock, selectors.EVENT_READ)
                if selector.select(0):  # The broker has closed it. The next request opens another.
                    connection.close()
        return connection


def reserve_port(stack: contextlib.ExitStack) -> int:
    """With a socket that never listens, and keeps the system from giving the port away during a restart."""
    holder = stack.enter_context(socket.socket())
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Only Linux lets two sockets be bound to the very same address.
    holder.bind((HOST if sys.platform == "linux" else "", 0))
    return int(holder.getsockname()[1])


def checked(reply: dict[str, Any]) -> dict[str, Any]:
    if "error" in reply:
        raise error_named(reply["error"], reply["message"])
    return reply


def path_of(kind: str, name: str) -> str:
    if not isinstance(name, str) or not name:
        error = InvalidTopic if kind == "topics" else InvalidRequest
        raise error(f"The name of a {kind[:-1]} must be text, and cannot be empty. Give a name.")
    return f"/{kind}/{quote(name, safe='', errors='replace')}"
