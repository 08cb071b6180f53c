"""What a cluster does, and says, at etcd's limits."""

import json
import re
import subprocess
from urllib.parse import quote

from cordwood.cleaner.entries import MAX_GROUP_LENGTH, MAX_GROUPS
from support.broker import BrokerProcess
from support.cluster import STEADY, Cluster, Etcd, encoded
from support.metrics import Metrics, get
from support.programs import require
from support.waiting import PATIENCE_SECONDS, eventually
from support.witness import Witness


def signs(broker):
    statuses = (get(broker.address, f"/v1/{route}").status for route in ("health", "ready"))
    return *statuses, Metrics(broker.address).value("metadata_connected")


def test_a_full_etcd_is_named_and_its_remedy_works_and_readiness_follows(tmp_path):
    require("etcdctl")
    cluster = Cluster(tmp_path, 0, {**STEADY, "broker.session.timeout.ms": 5000})
    etcd = cluster.etcd = Etcd(tmp_path, flags={"quota-backend-bytes": 4 << 20})
    broker = cluster.add_broker(1)
    with cluster:
        witness = Witness(cluster, [1])
        eventually(lambda: signs(broker) == (200, 200, 1))
        eventually(lambda: not etcd.call("kv/put", key=encoded("filler"), value=encoded("x" * 500_000)))
        eventually(lambda: signs(broker) == (200, 503, 0) and "reached its quota" in broker.log)
        assert "etcd is full" in get(broker.address, "/v1/ready").text
        assert witness.attempt(1, "still flows") == 0
        message = cluster.ask(1, "POST", "/topics", {"name": "new"})["message"]
        assert "reached its quota" in message
        assert "members" not in message

        for command in re.findall("`(.*?)`", message):
            revision = ["--physical", str(etcd.revision())] if command.endswith("compact") else []
            arguments = [*command.split(), *revision, "--endpoints", etcd.urls, "--command-timeout=60s"]
            subprocess.run(arguments, check=True, capture_output=True, timeout=PATIENCE_SECONDS)
        eventually(lambda: signs(broker) == (200, 200, 1))
        assert "id" in cluster.ask(1, "POST", "/topics", {"name": "new"})

        etcd.kill()
        eventually(lambda: signs(broker) == (200, 503, 0))
        assert etcd.members[0].address not in get(broker.address, "/v1/ready").text


def test_a_gateway_that_is_off_is_named(tmp_path):
    etcd = Etcd(tmp_path, flags={"enable-grpc-gateway": "false"})
    member, broker = etcd.members[0], BrokerProcess(tmp_path, arguments=["--etcd", etcd.urls])
    member.spawn()
    try:
        result = subprocess.run(broker.command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    finally:
        member.kill()
    assert result.returncode == 1
    assert "enable-grpc-gateway: true" in result.stderr.splitlines()[-1]


def test_no_group_id_keeps_retention_from_being_stored(tmp_path):
    """Even shortened, these ids take twelve bytes a character as JSON, and need several commits."""
    partitions, groups = 18, [f"{'😀' * 300}{'x' * 4000}{number}" for number in range(MAX_GROUPS)]
    settings = {**STEADY, "offsets.topic.num.partitions": 1}
    with Cluster(tmp_path, 0, settings, ["--simulated-clock"]) as cluster:
        etcd = cluster.etcd
        cluster.add_broker(1).start()
        cluster.create_topic("t", [[1]] * partitions, {"retention.ms": 3_600_000})
        for index in range(partitions):
            cluster.ask(1, "POST", f"/topics/t/partitions/{index}/records", {"records": [{"value": "v"}]})
        offsets = [{"topic": "t", "partition": index, "offset": 0} for index in range(partitions)]
        for group in groups:
            path = f"/groups/{quote(group)}/offsets"
            eventually(
                lambda path=path: (
                    "error" not in json.dumps(cluster.ask(1, "POST", path, {"offsets": offsets}))
                )
            )
        cluster.ask(1, "POST", "/clock/advance", {"duration_ms": 7_200_000})

        topic_id = etcd.get("topics/t")["id"]
        eventually(lambda: all(etcd.get(f"starts/{topic_id}/{index}") == 1 for index in range(partitions)))
        assert "failed" not in cluster[1].log
        unread = etcd.get(f"history/{topic_id}/0/0")["unread"]
        assert [len(name) for name in unread] == [MAX_GROUP_LENGTH] * MAX_GROUPS
