"""Real etcd and real brokers as processes on loopback, with a proxy on each link that a test may break."""

import base64
import json
import signal
import subprocess
import urllib.error
import urllib.request
from pathlib import Path

from support.broker import BrokerProcess
from support.ports import reserve_port
from support.programs import require
from support.proxy import Proxy
from support.waiting import eventually

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def http(address, method, path, body=None, timeout=10):
    """The JSON reply, whatever its status. None if there is none."""
    data = None if body is None else json.dumps(body).encode()
    request = urllib.request.Request(
        f"http://{address}{path}", data, {"Content-Type": "application/json"}, method=method
    )
    try:
        with _DIRECT.open(request, timeout=timeout) as response:
            return json.load(response)
    except urllib.error.HTTPError as error:
        with error:
            return json.load(error)
    except (OSError, ValueError):
        return None


class EtcdMember:
    def __init__(self, directory, name):
        self.name = name
        self.data_dir = Path(directory) / name
        self.log_path = Path(directory) / f"{name}.log"
        self.port, self.peer_port = reserve_port(), reserve_port()
        self.address = f"127.0.0.1:{self.port}"
        self.peer_url = f"http://127.0.0.1:{self.peer_port}"
        self.members = [self]
        self.process = None

    def spawn(self):
        flags = {
            "name": self.name,
            "data-dir": self.data_dir,
            "listen-client-urls": f"http://{self.address}",
            "advertise-client-urls": f"http://{self.address}",
            "listen-peer-urls": self.peer_url,
            "initial-advertise-peer-urls": self.peer_url,
            "initial-cluster": ",".join(f"{each.name}={each.peer_url}" for each in self.members),
        }
        self.log_path.parent.mkdir(parents=True, exist_ok=True)
        with self.log_path.open("a") as log:
            command = ["etcd", *(f"--{key}={value}" for key, value in flags.items())]
            self.process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log)

    def kill(self):
        if self.process:
            self.process.kill()
            self.process.wait()


class Etcd:
    def __init__(self, directory, size=1):
        require("etcd")
        self.members = [EtcdMember(directory, f"etcd{index}") for index in range(size)]
        for member in self.members:
            member.members = self.members

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        self.kill()

    @property
    def urls(self):
        return ",".join(f"http://{member.address}" for member in self.members)

    def start(self):
        for member in self.members:
            if member.process is None or member.process.poll() is not None:
                member.spawn()
        eventually(lambda: "header" in (self.call("kv/range", key=_encoded("?")) or {}))
        return self

    def kill(self):
        for member in self.members:
            member.kill()

    def send_signal(self, number):
        for member in self.members:
            member.process.send_signal(number)

    def call(self, path, **body):
        replies = (http(member.address, "POST", f"/v3/{path}", body, timeout=2) for member in self.members)
        return next((reply for reply in replies if reply and "header" in reply), None)

    def get(self, key):
        pairs = self.call("kv/range", key=_encoded(f"/cordwood/{key}")).get("kvs")
        return pairs and json.loads(base64.b64decode(pairs[0]["value"]))

    def revoke_all_leases(self):
        for lease in (self.call("lease/leases") or {}).get("leases", ()):
            self.call("lease/revoke", ID=lease["ID"])


class Cluster:
    """Brokers 1 to `size`. With `proxied`, `peer_links[n]` carries all that other brokers ask of broker n,
    and
    `etcd_links[n]` all that it asks of etcd's first member. Clients reach the brokers directly.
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

    def pause(self, node):
        self.brokers[node].process.send_signal(signal.SIGSTOP)

    def resume(self, node):
        self.brokers[node].process.send_signal(signal.SIGCONT)

    def ask(self, node, method, path, body=None, timeout=10):
        return http(self.brokers[node].address, method, f"/v1{path}", body, timeout)

    def create_topic(self, name, assignment, config=None):
        """`assignment` gives each partition's brokers. Returns once all of them are in sync."""
        node = next(node for node, broker in self.brokers.items() if broker.running)
        reply = self.ask(
            node, "POST", "/topics", {"name": name, "assignment": assignment, "config": config or {}}
        )
        assert "id" in reply, reply
        for partition in range(len(assignment)):
            self.await_in_sync(name, partition)

    def state(self, topic, partition=0):
        """The partition's state as etcd has it: `leader`, `epoch`, `isr`, `eligible` and so on."""
        return self.etcd.get(f"partitions/{self.etcd.get(f'topics/{topic}')['id']}/{partition}") or {}

    def await_state(self, topic, partition=0, **expected):
        eventually(lambda: expected.items() <= self.state(topic, partition).items())

    def await_leader(self, topic, partition=0, *, other_than=None):
        """The id of the leader, once it answers as such."""

        def leader():
            node = self.state(topic, partition).get("leader")
            if node in (None, other_than):
                return None
            reply = self.ask(node, "GET", f"/topics/{topic}/partitions/{partition}/offset", timeout=1)
            return node if reply and "offset" in reply else None

        return eventually(leader)

    def await_in_sync(self, topic, partition=0):
        self.await_state(topic, partition, isr=self.etcd.get(f"topics/{topic}")["assignment"][partition])
        return self.await_leader(topic, partition)


def _encoded(text):
    return base64.b64encode(text.encode()).decode()
