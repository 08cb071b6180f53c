"""Helpers that make brokers fail, and show what they were asked."""

import contextlib
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple
from urllib.parse import urlencode

from cordwood.testing.base import Helpers
from cordwood.testing.deployment import SetFault
from cordwood.testing.server import Server
from cordwood.testing.settings import Duration, in_ms
from cordwood.testing.strikes import count_strikes
from cordwood_client.errors import CordwoodError
from cordwood_client.local_errors import IllegalState
from cordwood_client.spelling import one_of


class FaultNeverStruck(AssertionError):
    """The test did not go through the failure that it was written for."""


class Request(NamedTuple):
    api: str
    version: int | None
    """None over HTTP."""
    client_id: str
    user: str | None
    topics: list[str]
    group: str | None
    fields: Mapping[str, Any]
    """With the length in place of any bytes. Empty for a very large request."""
    time_ms: int
    fault: str | None
    """The error's name, `drop-reply` or `delay`, if one struck it."""
    node_id: int


class FaultHelpers(Helpers):
    def fail_next(
        self, api: str, error: str | type[CordwoodError], *, times: int = 1, topic: str | None = None
    ) -> None:
        """Answer the next such requests with that error, and do nothing. Both go by Kafka's names."""
        self._set("error", api=api, error=getattr(error, "name", error), times=times, topic=topic)

    def drop_next_reply(self, api: str, *, times: int = 1, topic: str | None = None) -> None:
        """Do the work, and close the connection instead of answering."""
        self._set("drop-reply", api=api, times=times, topic=topic)

    def delay(self, api: str, duration: Duration, *, times: int = 1, topic: str | None = None) -> None:
        """Do the work, and answer late. The connection's later replies wait too."""
        self._set("delay", api=api, duration_ms=in_ms(duration), times=times, topic=topic)

    @contextlib.contextmanager
    def disk_full(self) -> Iterator[None]:
        """No file can grow until the block ends."""
        fault = self._set("disk-full")
        try:
            yield
        finally:
            self._clear(fault)
        self._require_struck([fault])

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Connections stay open and nothing is answered, as in a long garbage collection."""
        servers = self._answering()
        for server in servers:
            self._order_pause(server, is_paused=True)
        try:
            yield
        finally:
            for server in (each for each in servers if each.is_paused):
                self._order_pause(server, is_paused=False)
                self._send_faults(server)

    def stop(self) -> None:
        """Cleanly. In a cluster, the others take over first."""
        for host in self._deployment.stop(self._running()):
            host.release()

    def kill(self) -> None:
        """With SIGKILL. In a cluster, the others notice at once."""
        for server in self._running():
            self._deployment.kill(server)

    def start(self) -> None:
        """After `stop` or `kill`: with the same port, data, clock and faults."""
        if not (servers := [each for each in self._scope if each.host is None]):
            raise IllegalState("It is already running. Call stop() or kill() first.")
        self._deployment.start(servers)

    def restart(self) -> None:
        """Stop cleanly and start again, with the same port, data and clock."""
        self._deployment.start(self._scope, self._deployment.stop(self._scope))

    def requests(self, api: str | None = None, *, topic: str | None = None) -> list[Request]:
        """What clients other than the helpers have sent, oldest first: the last 10,000 of each start."""
        seen = [
            Request(**each, node_id=server.node_id)
            for server in self._scope
            for each in server.earlier_requests
            + (server.call("GET", "/requests")["requests"] if server.answers else [])
        ]
        if api is not None:
            api = one_of("API", api, self._deployment.apis())
        wanted = (each for each in seen if api in (None, each.api) and topic in (None, *each.topics))
        return sorted(wanted, key=lambda each: each.time_ms)

    def check_faults(self) -> None:
        """Clear the faults, and raise if one struck less often than it was set to. A test's end does this."""
        faults = list(self._deployment.faults)
        for each in faults:
            self._clear(each)
        self._require_struck(faults)

    def _set(self, kind: str, **fields: object) -> SetFault:
        first, *others = self._answering()
        fault = SetFault(
            first.call("POST", "/faults", {"id": uuid.uuid4().hex, "kind": kind, **fields})["fault"],
            self._scope,
        )
        self._deployment.faults.append(fault)
        for server in others:
            server.call("POST", "/faults", fault.fields)
        return fault

    def _clear(self, fault: SetFault) -> None:
        if fault in self._deployment.faults:
            self._deployment.faults.remove(fault)
        for server in fault.servers:
            if server.answers:
                server.call("DELETE", f"/faults?id={fault.fields['id']}")

    def _send_faults(self, server: Server) -> None:
        """Some may have been set or cleared while it was paused."""
        wanted = {
            each.fields["id"]: each.fields for each in self._deployment.faults if server in each.servers
        }
        known = {each["id"] for each in server.call("GET", "/faults")["faults"]}
        for fault_id in known - wanted.keys():
            server.call("DELETE", f"/faults?{urlencode({'id': fault_id})}")
        for fault_id in (each for each in wanted if each not in known):
            server.call("POST", "/faults", wanted[fault_id])

    def _require_struck(self, faults: list[SetFault]) -> None:
        lines = []
        for fields in (each.fields for each in faults):
            if (count := count_strikes(self._deployment.strikes, fields["id"])) < fields["times"]:
                what = " ".join(fields[each] for each in ("error", "kind") if fields[each])
                where = f" for {fields['api']}" * bool(fields["api"]) + f" on {fields['topic']!r}" * bool(
                    fields["topic"]
                )
                lines.append(f"The fault {what}{where} struck {count} of {fields['times']} time(s).")
        if lines:
            counts = Counter(f"{each.api} {each.topics or ''}".strip() for each in self.requests())
            seen = ", ".join(f"{count} x {name}" for name, count in counts.items()) or "none"
            raise FaultNeverStruck("\n".join([*lines, f"The requests were: {seen}."]))

    def _running(self) -> list[Server]:
        if not (servers := [each for each in self._scope if each.host]):
            raise IllegalState("It is not running. Call start() first.")
        return servers

    def _answering(self) -> list[Server]:
        if not (servers := [each for each in self._scope if each.answers]):
            raise IllegalState("It is stopped or paused. Do this before that, or afterwards.")
        return servers

    def _order_pause(self, server: Server, *, is_paused: bool) -> None:
        assert server.host
        server.host.ask({"paused": is_paused})
        server.is_paused = is_paused
