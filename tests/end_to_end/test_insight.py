"""explain, dry run, history and the clock, through the installed commands, Admin and HTTP."""

import json
import os
import shlex
import subprocess
from datetime import timedelta

import pytest

from cordwood_client import Admin as AsyncAdmin
from cordwood_client.blocking import Admin, Producer
from cordwood_client.errors import CordwoodError
from support.broker import CORDWOOD, BrokerProcess
from support.cluster import Cluster, http
from support.waiting import eventually

DAY = 86_400_000


@pytest.fixture(scope="module")
def simulated(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker"), arguments=["--simulated-clock"]) as process:
        yield process


def run(broker, command, status=0):
    result = broker.run(*shlex.split(command))
    assert result.returncode == status, result.stderr
    return result


def test_an_operator_rehearses_a_change_makes_it_and_finds_out_where_the_data_went(simulated):
    with Admin(simulated.address) as admin, Producer(simulated.address) as producer:
        admin.create_topic("orders", config={"retention.ms": 7 * DAY})
        for _ in range(3):
            producer.send("orders", "order").result()
            admin.advance_clock(timedelta(days=2))
        admin.alter_group_offsets("billing", {("orders", 0): 1})

    fate = json.loads(run(simulated, "explain --topic orders --offset 0 --json").stdout)
    assert (fate["state"], fate["reason"]) == ("retained", "retention.ms")
    assert fate["removal_at_ms"] == fate["timestamp_ms"] + 7 * DAY + 1

    alter = "configs --alter --topic orders --add-config retention.ms="
    assert "would remove none" in run(simulated, f"{alter}30d --dry-run").stdout
    loss = json.loads(run(simulated, f"{alter}3d --dry-run --json", status=3).stdout)
    assert (loss["records_lost"], loss["unread_lost"]) == (2, {"billing": 1})
    assert loss["bytes_lost"] > 0
    run(simulated, f"{alter}3d")
    assert "6d 1h ahead" in run(simulated, "clock advance 1h").stdout

    change, removal = run(simulated, "history --topic orders").stdout.splitlines()
    assert (
        "retention.ms=259200000 (3d) (was 604800000), at the request of cordwood-client at 127.0.0.1"
        in change
    )
    assert f"removed offsets 0 to 1, 2 records ({loss['bytes_lost']} bytes)" in removal
    assert removal.endswith("Not yet read by: billing (1).")

    # The command that it suggests works as printed, and does what it says.
    text = run(simulated, f"explain --topic orders --offset 2 --bootstrap-server {simulated.address}").stdout
    suggested = text.splitlines()[-1].removeprefix("  $ cordwood ")
    assert suggested.endswith(simulated.address)
    run(simulated, suggested)
    run(simulated, "clock advance 2d")
    assert "offset 2: retained" in run(simulated, "explain --topic orders --offset 2").stdout


def paste(command, default_broker):
    """Into a shell whose default is another broker."""
    environment = {**default_broker.environment, "PATH": f"{os.path.dirname(CORDWOOD)}:{os.environ['PATH']}"}
    result = subprocess.run(command, shell=True, env=environment, cwd="/", capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout


@pytest.mark.parametrize("way", ["text", "json", "http", "file", "zookeeper"])
def test_advice_reaches_the_broker_that_gave_it(simulated, shared_broker, tmp_path, way):
    topic, file = f"-advised-by-{way}", tmp_path / "my client.properties"
    file.write_text(f"bootstrap.servers={simulated.address}")
    with Admin(simulated.address) as admin, Producer(simulated.address) as producer:
        admin.create_topic(topic)
        producer.send(topic, "v").result()
        flags = {
            "json": "--json",
            "file": f"--command-config '{os.path.relpath(file)}'",
            "zookeeper": "--zookeeper 127.0.0.1",
        }
        if way == "http":
            command = http(simulated.address, "GET", f"/v1/topics/{topic}/explain?offset=0")["command"]
        else:
            output = run(simulated, f"explain --topic={topic} --offset 0 {flags.get(way, '')}").stdout
            command = json.loads(output)["command"] if way == "json" else output.rpartition("$ ")[2]
        assert command.count("--bootstrap-server") == 1
        paste(command, shared_broker)
        assert admin.topic_config(topic)["retention.ms"] == 14 * DAY


def test_the_note_on_records_that_expired_unread_names_its_broker(simulated, shared_broker):
    with Admin(simulated.address) as admin, Producer(simulated.address) as producer:
        admin.create_topic("missed")
        producer.send("missed", "v").result()
        admin.alter_group_offsets("late", {("missed", 0): 0})
        admin.delete_records("missed", 0, 1)
    note = run(simulated, "consumer-groups --describe --group late").stderr
    assert "1 offset expired unread" in paste(note.partition("See why with: ")[2], shared_broker)


def test_a_hostile_host_header_stays_one_word_of_the_advice(simulated):
    http(simulated.address, "POST", "/v1/topics/hosts/partitions/0/records", {"records": [{"value": "v"}]})
    for host, named in (("[::1]:7", "[::1]:7"), ("a;b$(c)", "a;b$(c):80"), ("a:port", simulated.address)):
        reply = http(simulated.address, "GET", "/v1/topics/hosts/explain?offset=0", headers={"Host": host})
        assert reply["command"].endswith(f" --bootstrap-server {shlex.quote(named)}")


def test_advice_never_shortens_what_another_leader_keeps(tmp_path):
    with Cluster(tmp_path, 2) as cluster:
        cluster.create_topic("t", [[1], [2]])
        cluster.ask(2, "PATCH", "/brokers/2/config", {"set": {"log.retention.ms": 90 * DAY}})
        cluster.ask(1, "POST", "/topics/t/partitions/0/records", {"records": [{"value": "v"}]})
        explain = "/topics/t/explain?partition=0&offset=0"
        assert f"retention.ms={90 * DAY} " in cluster.ask(1, "GET", explain)["command"]
        cluster.pause(2)
        assert cluster.ask(1, "GET", explain)["command"] is None


async def test_keys_of_any_bytes_reach_the_broker_from_admin_and_curl(simulated):
    keys = (b"\xff\x00", "a b&c=é+%".encode(), b"")
    async with AsyncAdmin(simulated.address) as admin:
        await admin.create_topic("keys", 2)
        with Producer(simulated.address) as producer:
            for key in keys:
                producer.send("keys", "v", key=key)
        assert [(await admin.explain("keys", key=key))["records"] for key in keys] == [1, 1, 1]
    assert (
        http(simulated.address, "GET", "/v1/topics/keys/explain?key=a+b%26c%3D%C3%A9%2B%25")["records"] == 1
    )
    assert "1 record in keys" in run(simulated, "explain --topic keys --key-hex ff00").stdout


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("clock advance 7d", "--simulated-clock"),
        ("clock advance soon", "'soon' is not a duration"),
        ("clock rewind 1d", "'advance' and a duration"),
        ("explain --topic nope", "Topic 'nope' does not exist"),
        ("explain --topic nope --offset x", "'x' is not an offset"),
        ("history --topic nope", "Topic 'nope' does not exist"),
        ("configs --describe --topic nope --dry-run", "--dry-run needs --alter"),
    ],
)
def test_bad_input_gets_one_line(shared_broker, command, message):
    [line] = run(shared_broker, command, status=1).stderr.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("method", "path", "body"),
    [
        ("GET", "/v1/topics/t/explain?offset=x", None),
        ("GET", "/v1/topics/t/explain?key_hex=z", None),
        ("GET", "/v1/history?limit=0", None),
        ("POST", "/v1/clock/advance", {"duration_ms": "7d"}),
        ("POST", "/v1/brokers/default/config/dry-run", {"set": {"log.retention.ms": "soon"}}),
    ],
)
def test_a_bad_request_is_refused(simulated, method, path, body):
    assert http(simulated.address, method, path, body)["error"] == "INVALID_REQUEST"


def test_any_broker_of_a_cluster_answers_for_all_and_the_history_outlives_a_leader(tmp_path):
    settings = {"offsets.topic.num.partitions": 1}
    with Cluster(tmp_path, settings=settings, arguments=["--simulated-clock"]) as cluster:
        cluster.create_topic("t", [[1, 2], [2, 3], [1, 3]], {"retention.ms": 7 * DAY})
        cluster.create_topic("unreplicated", [[1], [2]])
        cluster.create_topic("c", [[1, 2, 3]], {"cleanup.policy": "compact"})
        with Producer(cluster.bootstrap_servers) as producer, Admin(cluster.bootstrap_servers) as admin:
            for partition in (0, 0, 1, 2):
                producer.send("t", "v", key="k", partition=partition).result()
            for key, value in (("a", "1"), ("a", None), ("b", "1")):
                producer.send("c", value, key=key).result()
            admin.alter_group_offsets("g", {("t", 0): 1})
        assert cluster.ask(3, "GET", "/topics/c/explain?offset=1")["removal_at_ms"] is not None

        advanced = cluster.ask(3, "POST", "/clock/advance", {"duration_ms": 2 * DAY}, timeout=60)
        assert advanced["offset_ms"] == 2 * DAY
        for node in cluster.brokers:
            assert cluster.ask(node, "GET", "/clock")["offset_ms"] == 2 * DAY
            assert cluster.ask(node, "GET", "/topics/t/explain?key=k")["records"] == 4
            assert cluster.ask(node, "GET", "/topics/c/explain")["records"] == 1
        change = {"set": {"retention.ms": DAY, "retention.bytes": 1 << 20}}
        loss = cluster.ask(3, "POST", "/topics/t/config/dry-run", change)
        assert (loss["records_lost"], loss["unread_lost"]) == (4, {"g": 1})
        assert loss["worst_case_disk_bytes"] == 6 * ((1 << 20) + (1 << 20) // 10)
        own = cluster.ask(
            2,
            "POST",
            "/brokers/2/config/dry-run",
            {"set": {"log.retention.bytes": 0, "cordwood.mode": "kafka"}},
        )
        [affected] = (each for each in own["topics"] if each["records_lost"])
        assert [each["records_lost"] for each in affected["partitions"]] == [0, 1, 0]

        cluster.ask(2, "POST", "/clock/advance", {"duration_ms": 6 * DAY}, timeout=60)
        cluster[1].stop()
        eventually(lambda: cluster.ask(3, "GET", "/topics/t/explain?partition=0&offset=1").get("state"))
        fate = cluster.ask(3, "GET", "/topics/t/explain?partition=0&offset=1")
        assert (fate["state"], fate["reason"], fate["removed_by"]["unread"]) == (
            "removed",
            "retention.ms",
            {"g": 1},
        )
        assert len(cluster.ask(3, "GET", "/history?topic=t")["entries"]) == 3
        partly = cluster.ask(3, "GET", "/topics/unreplicated/explain")
        assert ["error" in each for each in partly["partitions"]] == [True, False]
        with (
            Admin(cluster[3].address, {"default.api.timeout.ms": 500}) as admin,
            pytest.raises(CordwoodError),
        ):
            admin.dry_run_topic_config("unreplicated", {"retention.ms": 1})

        with Producer(cluster[3].address) as producer:
            offset = producer.send("c", None, key="b").result().offset
        cluster.ask(3, "POST", "/clock/advance", {"duration_ms": 2 * DAY}, timeout=60)
        fate = cluster.ask(3, "GET", f"/topics/c/explain?offset={offset}")
        assert (fate["state"], fate["reason"], fate["removal_at_ms"]) == ("retained", "replica-away", None)
        assert "unless broker 1 catches up" in fate["message"]
