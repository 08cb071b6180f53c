"""The processes behind a test's broker or cluster, and which of them a call goes to."""

import base64
import contextlib
import shutil
import tempfile
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextvars import ContextVar
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from cordwood.testing.process import HostProcess, acquire_host
from cordwood.testing.server import HOST, Server, checked, path_of, reserve_port
from cordwood.testing.settings import OWN_LISTENER, Settings, shared_settings
from cordwood_client import errors
from cordwood_client.acl import CLUSTER_NAME
from cordwood_client.local_errors import IllegalState

T = TypeVar("T")

POLL_SECONDS = 0.01
_ELECTION_SECONDS = 0.5
_patience = ContextVar("patience", default=30)
"""In seconds."""
PASSING = (
    errors.LeaderNotAvailable,
    errors.NotLeaderOrFollower,
    errors.NotCoordinator,
    errors.CoordinatorNotAvailable,
    errors.CoordinatorLoadInProgress,
    errors.PreferredLeaderNotAvailable,
    errors.OffsetNotAvailable,
)
_PRODUCER_IDS_PER_RESET = 1 << 32
# Not CREATE on the cluster, with which a user could create a topic that is denied.
_EVERYTHING = (
    *((kind, "*", "ALL") for kind in ("TOPIC", "GROUP", "TRANSACTIONAL_ID")),
    *(("CLUSTER", CLUSTER_NAME, each) for each in ("ALTER", "ALTER_CONFIGS", "IDEMPOTENT_WRITE")),
)


class SetFault(NamedTuple):
    fields: dict[str, Any]
    servers: Collection[Server]


class Deployment:
    def __init__(
        self, settings: Settings, brokers: int | None, users: Mapping[str, str], *, tls: bool
    ) -> None:
        if not (
            isinstance(users, Mapping)
            and all(isinstance(each, str) and each for pair in users.items() for each in pair)
        ):
            raise errors.InvalidConfig('Give users as names with their passwords, such as {"bob": "secret"}.')
        if "ANONYMOUS" in users:
            raise errors.InvalidConfig("ANONYMOUS is whoever has not signed in. Choose another name.")
        self.users, self.is_cluster = dict(users), brokers is not None
        self.protocol = ("SASL_" if users else "") + ("SSL" if tls else "PLAINTEXT")
        self.servers: list[Server] = []
        """Empty outside the `with` block."""
        self.faults: list[SetFault] = []
        self.root = self.strikes = self.authority = Path()
        self._size, self._tls = brokers or 1, tls
        self._settings = shared_settings(settings, brokers, self.protocol, has_users=bool(users))
        self._cleanup = contextlib.ExitStack()
        self._apis: list[str] = []
        self._store: HostProcess | None = None
        self._store_port = self._resets = 0

    def open(self) -> None:
        if self.servers:
            raise IllegalState("This one is already running. Make another.")
        with contextlib.ExitStack() as stack:
            self.root = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="cordwood-")))
            self.strikes, self.authority = self.root / "strikes", self.root / "ca.pem"
            self.strikes.mkdir()
            # Clients that outlive a reset must find the same cluster.
            new_id = base64.urlsafe_b64encode(b"\4" + uuid.uuid4().bytes[1:]).decode().rstrip("=")
            self._settings.setdefault("cordwood.cluster.id", new_id)
            self._store_port = reserve_port(stack) if self.is_cluster else 0
            self.servers = [Server(at, self.root / f"broker{at}", stack) for at in range(1, self._size + 1)]
            stack.callback(self.servers.clear)
            stack.callback(self._stop_all)
            if self._tls:
                self._make_certificate()
            self._start_all()
            self._cleanup = stack.pop_all()

    def close(self, before_removal: Callable[[], None]) -> None:
        with self._cleanup:
            try:
                self._stop_all()
            finally:
                before_removal()

    def reset(self) -> None:
        self.require_open()
        self._stop_all()
        for server in self.servers:
            shutil.rmtree(server.data_dir)
            server.earlier_requests.clear()
        self._resets += 1
        self._start_all()

    def require_open(self) -> list[Server]:
        if not self.servers:
            raise IllegalState(
                "This broker is not running. Use it within `with TemporaryBroker() as broker`."
            )
        return self.servers

    def start(self, servers: Sequence[Server], hosts: Sequence[HostProcess] = ()) -> None:
        """All at once. If one fails, the others run."""
        spare = list(hosts)
        with contextlib.ExitStack() as stack:
            for server in servers:
                host = spare.pop() if spare else acquire_host(server.log_path)
                host.send(self._order_for(server))
                stack.callback(self._await_start, server, host)
        self.catch_up()

    def stop(self, servers: Sequence[Server], *, keep_requests: bool = True) -> list[HostProcess]:
        """Cleanly. Returns their processes, to be released or used again."""
        how = "alone" if any(each.answers for each in self.servers if each not in servers) else "together"
        hosts = []
        with contextlib.ExitStack() as stack:
            for server in servers:
                if server.is_paused:
                    self.kill(server)
                elif host := self._detach(server, keep_requests=keep_requests):
                    host.send({"stop": how})
                    stack.callback(host.receive)
                    hosts.append(host)
        return hosts

    def kill(self, server: Server) -> None:
        if host := self._detach(server, keep_requests=True):
            try:
                # Its connections break only after the election: a client that is told of the old leader
                # would wait a second before it asked again.
                if self._store:
                    host.freeze()
                    self._store.ask({"expire": f"/cordwood/claims/{server.node_id}"})
                    self._await_elections()
            finally:
                host.kill()

    def answering(self) -> list[Server]:
        return [each for each in self.require_open() if each.answers]

    def call(self, method: str, path: str, body: object = None) -> dict[str, Any]:
        return self.patiently(lambda: self.any_server().call(method, path, body))

    def call_leader(
        self, topic: str, index: int, method: str, path: str, body: object = None
    ) -> dict[str, Any]:
        path = f"{path_of('topics', topic)}/partitions/{index}{path}"
        return self.patiently(
            lambda: (self.leader(topic, index) if self.is_cluster else self.any_server()).call(
                method, path, body
            )
        )

    def call_coordinator(
        self, group: str, method: str, path: str = "", body: object = None
    ) -> dict[str, Any]:
        path = path_of("groups", group) + path
        return self.patiently(lambda: self.coordinator("groups", group).call(method, path, body))

    def describe(self, topic: str, *, create: bool = False) -> list[dict[str, Any]]:
        """Its partitions."""
        path_of("topics", topic)
        asked = {"topics": [topic], "auto_create": create}
        found = self.patiently(
            lambda: checked(self.any_server().call("POST", "/metadata", asked)["topics"][0])
        )
        return list(found["partitions"])

    def leader(self, topic: str, index: int) -> Server:
        if index not in range(len(partitions := self.describe(topic))):
            raise errors.UnknownTopicOrPartition(
                f"Topic {topic!r} has partitions 0 to {len(partitions) - 1}."
            )
        return self._answering_as(partitions[index]["leader"], f"leads {topic}-{index}")

    def coordinator(self, kind: str, name: str) -> Server:
        found = self.any_server().call("GET", f"{path_of(kind, name)}/coordinator")
        return (
            self._answering_as(found["id"], f"coordinates {name!r}") if self.is_cluster else self.servers[0]
        )

    def any_server(self) -> Server:
        if not (servers := self.answering()):
            raise IllegalState(
                "The broker is stopped or paused, so it cannot answer. Start or resume it first."
            )
        return servers[0]

    def patiently(self, attempt: Callable[[], T]) -> T:
        """Past the refusals that an election or a start causes."""
        seconds = _patience.get()
        deadline = time.monotonic() + seconds
        for _ in range(round(seconds / POLL_SECONDS)):  # The test may have frozen the clock.
            with contextlib.suppress(*PASSING):
                return attempt()
            if time.monotonic() > deadline:
                break
            time.sleep(POLL_SECONDS)
        return attempt()

    @contextlib.contextmanager
    def impatient(self) -> Iterator[None]:
        """For a caller that has a deadline of its own."""
        token = _patience.set(0)
        try:
            yield
        finally:
            _patience.reset(token)

    def apis(self) -> list[str]:
        """Their names. It must have been asked once while a broker ran."""
        self._apis = self._apis or [each["name"] for each in self.call("GET", "/api-versions")["apis"]]
        return self._apis

    def add_acls(self, acls: Sequence[Mapping[str, str]]) -> None:
        self.call("POST", "/acls", {"acls": acls})
        self.catch_up()

    def catch_up(self) -> None:
        """Return once every broker that answers knows of all changes so far."""
        for server in self.answering() if self.is_cluster else ():
            server.call("GET", "/quotas")  # It asks the store for news first.

    def _answering_as(self, node_id: int | None, does: str) -> Server:
        if node_id is None or not (server := self.servers[node_id - 1]).answers:
            raise errors.LeaderNotAvailable(f"No running broker {does}. Start or resume those that hold it.")
        return server

    def _await_elections(self) -> None:
        running = {each.node_id for each in self.answering()}
        for server in self.answering():
            for _ in range(round(_ELECTION_SECONDS / POLL_SECONDS)):
                states = (
                    each for topic in server.call("GET", "/topics")["topics"] for each in topic["partitions"]
                )
                if all(each["leader"] in running or running.isdisjoint(each["isr"]) for each in states):
                    break
                time.sleep(POLL_SECONDS)

    def _start_all(self) -> None:
        if self.is_cluster:
            (log := self.root / "store.log").touch()
            self._store = acquire_host(log)
            self._store.ask({"root": str(self.root), "log": str(log), "address": [HOST, self._store_port]})
        self.start(self.servers)
        if self.users:
            self.add_acls(
                [
                    {"principal": "User:*", "operation": operation, "resource_type": kind, "name": name}
                    for kind, name, operation in _EVERYTHING
                ]
            )

    def _stop_all(self) -> None:
        self.faults.clear()
        try:
            hosts = self.stop(self.servers, keep_requests=False)
        finally:
            if store := self._store:
                self._store = None
                store.ask({"stop": "together"})
                store.release()
        for host in hosts:
            host.release()

    def _order_for(self, server: Server) -> dict[str, object]:
        own = {
            "listeners": f"{self.protocol}://{HOST}:{server.port},{OWN_LISTENER}://{HOST}:{server.own_port}",
            "log.dirs": str(server.data_dir),
        }
        if self.is_cluster:
            own |= {"node.id": str(server.node_id), "cordwood.etcd": f"http://{HOST}:{self._store_port}"}
        return {
            "root": str(self.root),
            "log": str(server.log_path),
            "settings": self._settings | own,
            "passwords": self.users,
            "strikes": str(self.strikes),
            "faults": [each.fields for each in self.faults if server in each.servers],
            "first_producer_id": self._resets * _PRODUCER_IDS_PER_RESET,
        }

    def _await_start(self, server: Server, host: HostProcess) -> None:
        try:
            host.receive()
        except BaseException:
            host.release()
            raise
        server.host = host

    def _detach(self, server: Server, *, keep_requests: bool) -> HostProcess | None:
        if keep_requests and server.answers:
            with contextlib.suppress(errors.BrokerNotAvailable):
                self.apis()
                server.earlier_requests += server.call("GET", "/requests")["requests"]
        host, server.host, server.is_paused = server.host, None, False
        server.disconnect()
        return host

    def _make_certificate(self) -> None:
        import trustme  # Few tests need it.

        authority, keystore = trustme.CA(), str(self.root / "broker.pem")
        authority.cert_pem.write_to_path(str(self.authority))
        authority.issue_cert(HOST, "localhost").private_key_and_cert_chain_pem.write_to_path(keystore)
        self._settings |= {"ssl.keystore.location": keystore}
