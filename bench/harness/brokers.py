"""The contenders, and a running broker or cluster as the rows see it."""

import contextlib
import itertools
import re
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path

from cordwood_client.blocking import Admin
from support.broker import BrokerProcess
from support.cluster import Cluster
from support.kafka import PRODUCTION_JVM, RealKafka
from support.waiting import eventually
from support.wire import Wire

_TOPIC_RESOURCE = 2
_names = (f"bench-{number:04}" for number in itertools.count())


@dataclass
class Topic:
    name: str
    leaders: list[str]
    """The address of each partition's leader."""
    tls: object = None
    """A client's context, if those addresses need one."""


class Broker:
    is_kafka = False

    def __init__(self, address, pids, data_dir):
        self.address, self.pids, self.data_dir = address, pids, data_dir

    @contextlib.contextmanager
    def topic(self, partitions=1, config=None, replicas=1):
        """A new topic whose replicas are all in sync. It is deleted afterwards, to free the disk."""
        name = next(_names)
        configs = [{"name": key, "value": str(value)} for key, value in (config or {}).items()]
        asked = {
            "name": name,
            "num_partitions": partitions,
            "replication_factor": replicas,
            "configs": configs,
        }
        with Wire(self.address) as wire:
            (created,) = wire.call("create_topics", 7, topics=[asked])["topics"]
            assert not created["error_code"], created["error_message"]
            yield Topic(name, eventually(lambda: _leaders(wire, name, replicas)))
        with Wire(self.address) as wire:  # A new one, since the broker may have been restarted.
            wire.call("delete_topics", 6, topics=[{"name": name}], timeout=60_000)

    def load_everything(self):
        """Cordwood loads its HTTP server just after its start. Figures for memory must count it as loaded."""
        if not self.is_kafka:
            with Admin(self.address) as admin:
                admin.brokers()

    def compact(self, topic):
        """Run one round of compaction, and return the seconds that it took."""
        with Admin(self.address, {"request.timeout.ms": 600_000}) as admin:
            admin.brokers()
            started = time.perf_counter()
            admin.clean(topic.name)
            return time.perf_counter() - started


class KafkaBroker(Broker):
    is_kafka = True

    def __init__(self, nodes):
        super().__init__(nodes[0].bootstrap_servers, [node.pid for node in nodes], nodes[0].log_dir)
        self._output = nodes[0].output

    def compact(self, topic):
        """From the cleaner's own line at the start to its line at the end, so without its back-off."""
        change = {"name": "min.cleanable.dirty.ratio", "value": "0"}
        resource = {"resource_type": _TOPIC_RESOURCE, "resource_name": topic.name, "configs": [change]}
        with self._output.open() as output, Wire(self.address) as wire:
            output.seek(0, 2)
            wire.call("incremental_alter_configs", 1, resources=[resource])
            text = ""

            def milliseconds(words):
                nonlocal text
                text += output.read()
                return re.search(rf"^(\d+) \[.*\n?.*{words} {topic.name}-0", text, re.MULTILINE)

            ended = eventually(lambda: milliseconds("Log cleaner thread 0 cleaned log"), seconds=600)
            return (int(ended[1]) - int(milliseconds("Beginning cleaning of log")[1])) / 1000


def _leaders(wire, name, replicas):
    metadata = wire.call("metadata", 11, topics=[{"name": name}], allow_auto_topic_creation=False)
    addresses = {broker["node_id"]: f"{broker['host']}:{broker['port']}" for broker in metadata["brokers"]}
    partitions = sorted(metadata["topics"][0]["partitions"], key=lambda each: each["partition_index"])
    if any(len(each["isr_nodes"]) < replicas or each["leader_id"] not in addresses for each in partitions):
        return None
    leaders = [addresses[each["leader_id"]] for each in partitions]
    for index, address in enumerate(leaders):
        with Wire(address) as leader:
            if leader.fetch(name, partition=index)["error_code"]:
                return None
    return leaders


class Kafka:
    name = "Kafka"
    # Neither is timed: the first shortens the wait for a round, and the second frees the disk between runs.
    _SETTINGS = (("log.cleaner.backoff.ms", 100), ("log.segment.delete.delay.ms", 0))

    def process(self, directory):
        return RealKafka(directory, dict(self._SETTINGS), jvm=PRODUCTION_JVM)

    def add_tls(self, process, address, secrets):
        # Java takes a key only as PKCS #8.
        key = subprocess.check_output(
            ["openssl", "pkcs8", "-topk8", "-nocrypt", "-in", secrets.keystore], text=True
        )
        text = Path(secrets.keystore).read_text()
        Path(secrets.keystore).write_text(key + text[text.index("-----BEGIN CERTIFICATE") :])
        process.settings |= {
            "listeners": f"{process.settings['listeners']},SSL://{address}",
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SSL:SSL",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": secrets.keystore,
        }

    def running(self, process):
        return KafkaBroker([process])

    @contextlib.contextmanager
    def cluster(self, directory):
        """Three brokers, of which the first is also the controller."""
        first, *others = nodes = [self.process(directory / str(number)) for number in range(3)]
        for node_id, node in enumerate(others, start=2):
            node.settings |= {
                "node.id": node_id,
                "process.roles": "broker",
                "listeners": f"PLAINTEXT://{node.bootstrap_servers}",
                "controller.quorum.voters": first.settings["controller.quorum.voters"],
            }
        with contextlib.ExitStack() as stack:
            yield KafkaBroker([stack.enter_context(node) for node in nodes])


@dataclass
class Cordwood:
    name: str
    settings: dict

    def process(self, directory):
        return BrokerProcess(directory, self.settings)

    def add_tls(self, process, address, secrets):
        listeners = f"PLAINTEXT://{process.address},SSL://{address}"
        process.settings |= {"listeners": listeners, **secrets.broker_settings("SSL")}

    def running(self, process):
        return Broker(process.address, [process.process.pid], process.data_dir)

    @contextlib.contextmanager
    def cluster(self, directory):
        """Three brokers and one etcd, which counts towards CPU and memory as Kafka's controller does."""
        with Cluster(directory, settings=self.settings) as cluster:
            pids = [each.process.pid for each in (*cluster.brokers.values(), *cluster.etcd.members)]
            yield Broker(cluster[1].address, pids, cluster[1].data_dir)


KAFKA = Kafka()
CORDWOOD = Cordwood("Cordwood, no fsync", {"cordwood.ack.fsync": "false"})
"""As durable as Kafka is by default."""
CORDWOOD_DEFAULTS = Cordwood("Cordwood", {})
