"""A broker for one test, and the helpers that drive it."""

import contextlib
import http.client
import socket
import sys
import tempfile
from collections.abc import Mapping, Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote, urlencode

import msgpack

from cordwood.testing.process import HostProcess, acquire_host
from cordwood_client.errors import BrokerNotAvailable, InvalidConfig, InvalidTopic, error_named
from cordwood_client.key_hash import partition_for_key
from cordwood_client.local_errors import IllegalState
from cordwood_client.model import Record
from cordwood_client.units import expand_units, parse_duration_ms

Settings = Mapping[str, str | int | float | bool]
Data = bytes | str | None

_HOST = "127.0.0.1"
_DEFAULTS = {"cordwood.mode": "kafka", "cordwood.ack.fsync": "false", "offsets.topic.num.partitions": "1"}
_RESERVED = ("listeners", "log.dirs", "log.dir", "cordwood.etcd")
_REQUEST_SECONDS = 300


class TemporaryBroker:
    """A real broker on a free port, with a simulated clock. Its data lasts until the `with` block ends.

    `settings` are broker settings. The mode is `kafka` unless they set `cordwood.mode`.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self._settings = _DEFAULTS | _as_text(settings or {})
        if reserved := [key for key in _RESERVED if key in self._settings]:
            raise InvalidConfig(f"A temporary broker chooses {reserved[0]} itself. Leave that setting out.")
        self._cleanup = contextlib.ExitStack()
        self._host: HostProcess | None = None
        self._log_path: Path | None = None
        self._last_log = ""
        self._port = 0

    def __enter__(self) -> Self:
        if self._host:
            raise IllegalState("This broker is already running. Make another TemporaryBroker.")
        with contextlib.ExitStack() as stack:
            directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cordwood-")))
            self._port = stack.enter_context(_port_holder()).getsockname()[1]
            self._settings["listeners"] = f"PLAINTEXT://{_HOST}:{self._port}"
            self._settings["log.dirs"] = str(directory / "data")
            self._log_path = directory / "broker.log"
            self._log_path.touch()
            stack.callback(self._keep_log)
            self._start(acquire_host(self._log_path))
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        with self._cleanup:
            if self._host:
                self._stop().release()

    def __repr__(self) -> str:
        return f"<TemporaryBroker {f'on {self.bootstrap_servers}' if self._host else 'not running'}>"

    @property
    def bootstrap_servers(self) -> str:
        """`HOST:PORT`, for Kafka's clients and for Cordwood's."""
        self._running_host()
        return f"{_HOST}:{self._port}"

    @property
    def log(self) -> str:
        """What the broker has logged so far."""
        return self._log_path.read_text(errors="replace") if self._log_path else self._last_log

    def now_ms(self) -> int:
        """Broker time, in milliseconds since 1970."""
        return int(self._call("GET", "/v1/clock")["now_ms"])

    def advance(self, duration: str | timedelta) -> None:
        """Move the clock on by `"7d"` or a timedelta, and return when all that came due has been done."""
        if isinstance(duration, timedelta):
            duration_ms = round(duration / timedelta(milliseconds=1))
        elif isinstance(duration, str):
            duration_ms = parse_duration_ms(duration)
        else:
            raise InvalidConfig(f"{duration!r} has no unit. Give a timedelta, or text such as '7d' or '90s'.")
        self._call("POST", "/v1/clock/advance", {"duration_ms": max(-1, min(duration_ms, 1 << 62))})

    def clean(self, topic: str) -> None:
        """Roll the topic's segments and apply its policy now. Compaction lags and tombstone horizons hold."""
        for entry in self._call("POST", f"{_topic_path(topic)}/clean", {})["partitions"]:
            _checked(entry)

    def restart(self) -> None:
        """Stop cleanly and start again, with the same port, data and clock."""
        self._start(self._stop())

    def create_topic(
        self, topic: str, partitions: int | None = None, *, config: Settings | None = None
    ) -> None:
        """Times and sizes in `config` may have units: `{"retention.ms": "7d"}`."""
        body = {"name": topic, "partitions": partitions, "config": _as_text(config or {})}
        self._call("POST", "/v1/topics", body)

    def alter_topic(self, topic: str, config: Settings) -> None:
        """Set these keys, and leave the others as they are."""
        self._call("PATCH", f"{_topic_path(topic)}/config", {"set": _as_text(config)})

    def produce(
        self,
        topic: str,
        value: Data,
        *,
        key: Data = None,
        partition: int | None = None,
        timestamp: int | None = None,
        headers: Mapping[str, Data] | Sequence[tuple[str, Data]] | None = None,
    ) -> int:
        """Write one record and return its offset. A key picks the partition as in Java; no key picks 0."""
        path = _topic_path(topic)
        if partition is None and key is not None:
            found = self._call("POST", "/v1/metadata", {"topics": [topic], "auto_create": True})["topics"][0]
            partition = partition_for_key(_as_bytes(key), len(_checked(found)["partitions"]))
        record = {"key": key, "value": value, "timestamp": timestamp, "headers": headers}
        reply = self._call("POST", f"{path}/partitions/{partition or 0}/records", {"records": [record]})
        return int(reply["base_offset"])

    def read(self, topic: str, partition: int | None = None) -> list[Record]:
        """Every record that the topic, or one partition of it, holds now: by partition, then by offset."""
        if partition is not None:
            return self._read_partition(topic, partition)
        count = len(self._call("GET", _topic_path(topic))["partitions"])
        return [record for index in range(count) for record in self._read_partition(topic, index)]

    def explain(
        self,
        topic: str,
        partition: int | None = None,
        *,
        offset: int | None = None,
        key: Data = None,
        group: str | None = None,
    ) -> dict[str, Any]:
        """What `cordwood explain --json` says. The field `text` is the report in words."""
        key_hex = None if key is None else _as_bytes(key).hex()
        fields = {"partition": partition, "offset": offset, "key_hex": key_hex, "group": group}
        query = urlencode({name: value for name, value in fields.items() if value is not None})
        return self._call("GET", f"{_topic_path(topic)}/explain?{query}")

    def _read_partition(self, topic: str, partition: int) -> list[Record]:
        path = f"{_topic_path(topic)}/partitions/{partition}/records"
        reply = self._call("GET", path)
        rows, end = reply["records"], reply["high_watermark"]
        while reply["next_offset"] < end:
            reply = self._call("GET", f"{path}?offset={reply['next_offset']}")
            rows += reply["records"]
        return [
            Record(topic, partition, **{**row, "headers": tuple(map(tuple, row["headers"]))}) for row in rows
        ]

    def _call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        # Not through cordwood_client, which would bring a thread and an event loop into the test's process.
        self._running_host()
        headers = {"Content-Type": "application/msgpack", "User-Agent": "cordwood.testing"}
        connection = http.client.HTTPConnection(_HOST, self._port, timeout=_REQUEST_SECONDS)
        try:
            connection.request(method, path, None if body is None else msgpack.packb(body), headers)
            return _checked(msgpack.unpackb(connection.getresponse().read()))
        except (OSError, http.client.HTTPException) as error:
            raise BrokerNotAvailable(f"The broker did not answer ({error}). See its log.") from None
        finally:
            connection.close()

    def _running_host(self) -> HostProcess:
        if self._host is None:
            raise IllegalState(
                "This broker is not running. Use it within `with TemporaryBroker() as broker`."
            )
        return self._host

    def _start(self, host: HostProcess) -> None:
        assert self._log_path
        try:
            host.start_broker(self._settings, self._log_path)
        except BaseException:
            host.release()
            raise
        self._host = host

    def _stop(self) -> HostProcess:
        host, self._host = self._running_host(), None
        host.stop_broker()
        return host

    def _keep_log(self) -> None:
        self._last_log, self._log_path = self.log, None


def _port_holder() -> socket.socket:
    """A socket that never listens, and keeps the system from giving the port away during a restart."""
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    # Only Linux lets two sockets be bound to the very same address.
    holder.bind((_HOST if sys.platform == "linux" else "", 0))
    return holder


def _checked(reply: dict[str, Any]) -> dict[str, Any]:
    if "error" in reply:
        raise error_named(reply["error"], reply["message"])
    return reply


def _topic_path(topic: str) -> str:
    if not topic:
        raise InvalidTopic("The name of a topic cannot be empty. Give a name.")
    return f"/v1/topics/{quote(topic, safe='', errors='replace')}"


def _as_text(settings: Settings) -> dict[str, str]:
    return {
        key: str(value).lower() if isinstance(value, bool) else expand_units(key, str(value))
        for key, value in settings.items()
    }


def _as_bytes(data: bytes | str) -> bytes:
    return data.encode() if isinstance(data, str) else data
