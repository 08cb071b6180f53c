"""Real etcd and real brokers as processes on loopback, with a proxy on each link that a test may break."""

import base64
import contextlib
import json
import shutil
import signal
import ssl
import subprocess
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from http.client import HTTPException
from pathlib import Path

from support.broker import BrokerProcess
from support.history import ReplicaLog
from support.log_files import drop_unsynced, read_records
from support.ports import reserve_port
from support.programs import require
from support.proxy import Proxy
from support.waiting import PATIENCE_SECONDS, eventually

STEADY = {
    "broker.session.timeout.ms": 60_000,
    "broker.heartbeat.interval.ms": 100,
    "replica.lag.time.max.ms": 600_000,
    "auto.leader.rebalance.enable": "false",
}
"""Nothing happens by timeout, however slow the machine is. A test ends a lease itself, with `expire`."""

HASTY = {
    "broker.session.timeout.ms": 2000,
    "broker.heartbeat.interval.ms": 200,
    "replica.lag.time.max.ms": 1500,
    "leader.imbalance.check.interval.seconds": 1,
}
"""Every timeout is short. On a slow machine some run out unbidden, which a test must tolerate."""

_TRUSTING_NOBODY = ssl.SSLContext(
    ssl.PROTOCOL_TLS_CLIENT
)  # Spares each call loading the system's authorities.


def http(address, method, path, body=None, timeout=PATIENCE_SECONDS, *, tls=None, headers=None):
    """The JSON reply, whatever its status. None if there is none."""
    data = None if body is None else json.dumps(body).encode()
    url = f"{'https' if tls else 'http'}://{address}{path}"
    headers = {"Content-Type": "application/json", **(headers or {})}
    request = urllib.request.Request(url, data, headers, method=method)
    handlers = urllib.request.ProxyHandler({}), urllib.request.HTTPSHandler(context=tls or _TRUSTING_NOBODY)
    try:
        with urllib.request.build_opener(*handlers).open(request, timeout=timeout) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return json.load(error)
    except (OSError, ValueError, HTTPException):
        return None


class EtcdMember:
    def __init__(self, directory, name, flags):
        self.name = name
        self.data_dir = Path(directory) / name
        self.log_path = Path(directory) / f"{name}.log"
        self.port, self.peer_port = reserve_port(), reserve_port()
        self.address = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if 'cert-file' in flags else 'http'}://{self.address}"
        self._flags = flags
        self.peer_url = f"http://127.0.0.1:{self.peer_port}"
        self.members = [self]
        self.process = None

    def spawn(self):
        flags = {
            "name": self.name,
            "data-dir": self.data_dir,
            "listen-client-urls": self.url,
            "advertise-client-urls": self.url,
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{each.name}={each.peer_url}" for each in self.members),
            **self._flags,
        }
        if len(self.members) == 1:  # It has nobody to wait for before it elects itself.
            flags |= {"heartbeat-interval": 20, "election-timeout": 200}
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("a") as log:
            command = ["etcd", *(f"--{key}={value}" for key, value in flags.items())]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Etcd:
    def __init__(self, directory, size=1, flags=None, tls=None):
        """`tls` is the context with which to call it, if the flags make it serve HTTPS."""
        require("etcd")
        self.root_password = None
        self._tls = tls
        self.members = [EtcdMember(directory, f"etcd{index}", flags or {}) for index in range(size)]
        for member in self.members:
            member.members = self.members

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def urls(self):
        return ",".join(member.url for member in self.members)

    def start(self):
        for member in self.members:
            if member.process is None or member.process.poll() is not None:
                member.spawn()
        eventually(lambda: "header" in (self.call("kv/range", key=encoded("?")) or {}))
        return self

    def kill(self):
        for member in self.members:
            member.kill()

    def send_signal(self, number):
        for member in self.members:
            member.process.send_signal(number)

    def call(self, path, **body):
        headers = {}
        if self.root_password:
            signed_in = self._post("auth/authenticate", {"name": "root", "password": self.root_password})
            headers = {"Authorization": signed_in["token"]} if signed_in else {}
        return self._post(path, body, headers)

    def _post(self, path, body, headers=None):
        options = {"timeout": 5, "tls": self._tls, "headers": headers}
        replies = (http(member.address, "POST", f"/v3/{path}", body, **options) for member in self.members)
        return next((reply for reply in replies if reply and "header" in reply), None)

    def get(self, key):
        pair = self._pair(key)
        return pair and json.loads(base64.b64decode(pair["value"]))

    def put(self, key, value):
        assert self.call("kv/put", key=encoded(f"/cordwood/{key}"), value=encoded(json.dumps(value)))

    def delete(self, key, **range_end):
        bounds = {name: encoded(f"/cordwood/{end}") for name, end in {"key": key, **range_end}.items()}
        assert self.call("kv/deleterange", **bounds)

    def revoke_lease_of(self, key):
        if pair := self._pair(key):
            self.call("lease/revoke", ID=pair["lease"])

    def revoke_all_leases(self):
        for lease in (self.call("lease/leases") or {}).get("leases", ()):
            self.call("lease/revoke", ID=lease["ID"])

    def compact(self):
        self.call("kv/compaction", revision=self.revision(), physical=True)

    def revision(self):
        return int(self.call("kv/range", key=encoded("?"))["header"]["revision"])

    def _pair(self, key):
        reply = eventually(lambda: self.call("kv/range", key=encoded(f"/cordwood/{key}")))
        return reply.get("kvs", [None])[0]


class Cluster:
    """Brokers 1 to `size`. Clients reach them directly.

    With `proxied`, `peer_links[n]` carries all that other brokers ask of broker n, and `etcd_links[n]` all
    that broker n asks of etcd's first member.
    """

    def __init__(self, directory, size=3, settings=None, arguments=(), *, etcd_size=1, proxied=False):
        self.directory = Path(directory)
        self.etcd = Etcd(self.directory, etcd_size)
        self.brokers, self.peer_links, self.etcd_links = {}, {}, {}
        self._settings, self._arguments, self._proxied = settings or {}, arguments, proxied
        for node in range(1, size + 1):
            self.add_broker(node)

    def __enter__(self):
        try:
            self.etcd.start()
            self.start(*self.brokers)
        except BaseException:
            self.__exit__(AssertionError)
            raise
        return self

    def __exit__(self, error_type, *_):
        for broker in self.brokers.values():
            if broker.process:
                broker.kill()
        self.etcd.kill()
        for link in (*self.peer_links.values(), *self.etcd_links.values()):
            link.close()
        for broker in self.brokers.values():
            broker.__exit__(error_type)

    def __getitem__(self, node):
        return self.brokers[node]

    @property
    def bootstrap_servers(self):
        return ",".join(broker.address for broker in self.brokers.values())

    def controller_first(self):
        """The brokers' ids. A test that freezes the controller without ending its lease stops elections."""
        controller = eventually(lambda: self.etcd.get("controller"))
        return sorted(self.brokers, key=lambda node: node != controller)

    def add_broker(self, node):
        port, etcd, settings = reserve_port(), self.etcd.urls, dict(self._settings)
        if self._proxied:
            peer_port = reserve_port()
            self.peer_links[node] = Proxy(peer_port)
            self.etcd_links[node] = Proxy(self.etcd.members[0].port)
            etcd = f"http://{self.etcd_links[node].address}"
            settings |= {
                "listeners": f"PLAINTEXT://127.0.0.1:{port},PEER://127.0.0.1:{peer_port}",
                "advertised.listeners": f"PEER://{self.peer_links[node].address}",
                "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,PEER:PLAINTEXT",
                "inter.broker.listener.name": "PEER",
            }
        arguments = ["--node-id", node, "--etcd", etcd, *self._arguments]
        self.brokers[node] = BrokerProcess(self.directory / f"broker{node}", settings, arguments, port)
        return self.brokers[node]

    def start(self, *nodes):
        for node in nodes:
            self.brokers[node].spawn()
        for node in nodes:
            self.brokers[node].await_ready()

    def expire(self, node):
        """End a broker's lease now, as etcd would after the session timeout."""
        self.etcd.revoke_lease_of(f"claims/{node}")

    def crash(self, *nodes):
        """SIGKILL them all, and spare the wait for their leases."""
        for node in nodes:
            self.brokers[node].kill()
        for node in nodes:
            self.expire(node)

    def lose_unsynced(self, node):
        """Make a killed broker's logs what a power cut might have left of them."""
        for mark in self.brokers[node].data_dir.glob("*/log.synced"):
            drop_unsynced(mark.parent)

    def lose_disk(self, node):
        with contextlib.suppress(FileNotFoundError):  # It was killed before it had made a new one.
            shutil.rmtree(self.brokers[node].data_dir)

    def pause(self, node):
        self.brokers[node].process.send_signal(signal.SIGSTOP)

    def resume(self, node):
        self.brokers[node].process.send_signal(signal.SIGCONT)

    def heal(self):
        """Undo every fault, and wait until each broker has joined."""
        self.etcd.send_signal(signal.SIGCONT)
        self.etcd.start()
        for link in (*self.peer_links.values(), *self.etcd_links.values()):
            link.restore()
        stopped = [node for node, broker in self.brokers.items() if not broker.running]
        for node in self.brokers:
            self.resume(node)
        self.crash(*stopped)
        self.start(*stopped)
        eventually(lambda: all(self.etcd.get(f"ready/{node}") for node in self.brokers))

    def ask(self, node, method, path, body=None, timeout=PATIENCE_SECONDS):
        return http(self.brokers[node].address, method, f"/v1{path}", body, timeout)

    @contextlib.contextmanager
    def in_background(self, call, *arguments):
        """A future for a request that will wait."""
        with ThreadPoolExecutor(1) as pool:
            yield pool.submit(call, *arguments)

    def catch_up(self, node):
        """Return once the broker knows all that etcd holds now, as it must before any admin request."""
        assert "id" in self.ask(node, "POST", "/topics", {"name": "never-made", "validate_only": True})

    def create_topic(self, name, assignment, config=None):
        """`assignment` gives each partition's brokers. Returns once all of them are in sync."""
        node = next(node for node, broker in self.brokers.items() if broker.running)
        body = {"name": name, "assignment": assignment, "config": config or {}}
        reply = self.ask(node, "POST", "/topics", body)
        assert "id" in reply, reply
        folders = [self.folder(node, name, at) for at, nodes in enumerate(assignment) for node in nodes]
        eventually(lambda: all(folder.exists() for folder in folders))
        for partition in range(len(assignment)):
            self.await_in_sync(name, partition)

    def state(self, topic, partition=0):
        """The partition's state as etcd has it: `leader`, `epoch`, `isr`, `eligible` and so on."""
        return self._stored("partitions", topic, partition) or {}

    def replicas(self, topic, partition=0):
        first = self.etcd.get(f"topics/{topic}")["assignment"][partition]
        return self.state(topic, partition).get("replicas", first)

    def await_state(self, topic, partition=0, **expected):
        def matches():
            states.append(self.state(topic, partition))
            return expected.items() <= states[-1].items()

        states = []
        try:
            eventually(matches)
        except AssertionError:
            raise AssertionError(f"{topic}-{partition} is {states[-1:]}, not {expected}") from None

    def await_leader(self, topic, partition=0, *, other_than=None):
        """The id of the leader, once it answers as such and knows where its log ends."""

        def leader():
            node = self.state(topic, partition).get("leader")
            if node in (None, other_than):
                return None
            reply = self.ask(node, "GET", f"/topics/{topic}/partitions/{partition}/offset", timeout=1)
            return node if reply and "offset" in reply else None

        return eventually(leader)

    def await_in_sync(self, topic, partition=0):
        self.await_state(topic, partition, isr=self.replicas(topic, partition))
        return self.await_leader(topic, partition)

    def folder(self, node, topic, partition=0):
        return self.brokers[node].data_dir / f"{topic}-{partition}"

    def records(self, node, topic, partition=0):
        """All that a broker's files hold, committed or not."""
        return read_records(self.folder(node, topic, partition))

    def replica_logs(self, topic, partition=0):
        start = self._stored("starts", topic, partition) or 0
        return {
            node: ReplicaLog(
                start, [each for each in self.records(node, topic, partition) if each.offset >= start]
            )
            for node in self.replicas(topic, partition)
        }

    def _stored(self, kind, topic, partition):
        return self.etcd.get(f"{kind}/{self.etcd.get(f'topics/{topic}')['id']}/{partition}")


def encoded(text):
    return base64.b64encode(text.encode()).decode()
