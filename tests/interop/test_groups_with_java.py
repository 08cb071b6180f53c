"""Kafka's own Java code reads our group state: its tool over the wire, and its decoder from the files."""

import json
import subprocess

import pytest

from cordwood_client import blocking
from support.broker import BrokerProcess
from support.group_members import Bundled, poll_until, write
from support.kafka import run_tool, tool_command
from support.programs import require


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """With the group `idle`, and the group `live`, in which a Java consumer follows a bundled leader."""
    require("java", "mvn")
    with BrokerProcess(tmp_path_factory.mktemp("broker")) as broker, blocking.Admin(broker.address) as admin:
        admin.create_topic("t", 2)
        write(broker.address, "t", range(20), 2)
        admin.alter_group_offsets("idle", {("t", 0): 3})
        flags = ["--topic", "t", "--group", "live", "--command-property", "enable.auto.commit=false"]
        command = tool_command("console-consumer", "--bootstrap-server", broker.address, *flags)
        with Bundled(broker.address, "live", "t", {"group.instance.id": "ours"}) as member:
            poll_until([member], lambda: len(member.values) == 20)
            with subprocess.Popen(command, stdout=subprocess.DEVNULL) as java:
                try:
                    poll_until([member], lambda: len(member.owned) == 1)
                    yield broker
                finally:
                    java.kill()


@pytest.mark.parametrize(
    "line",
    [
        "--list --state --type",
        "--describe --all-groups",
        "--describe --group live --members",
        "--describe --group live --members --verbose",
        "--describe --all-groups --state --verbose",
        "--reset-offsets --group idle --topic t:0 --shift-by 2 --dry-run",
        "--reset-offsets --group live --topic t --to-earliest --execute",
        "--delete-offsets --group idle --topic t:1",
    ],
)
def test_both_tools_print_the_same(broker, line):
    theirs = run_tool("consumer-groups", "--bootstrap-server", broker.address, *line.split())
    ours = broker.run("consumer-groups", *line.split())
    # Kafka's tool prints some rows in the order of a hash table.
    assert sorted(ours.stdout.splitlines()) == sorted(theirs.stdout.splitlines())
    assert ours.stdout.strip()
    assert ours.stderr == theirs.stderr


def test_kafka_decodes_our_records(broker):
    files = ",".join(
        str(path) for path in broker.data_dir.glob("__consumer_offsets-*/*.log") if path.stat().st_size
    )
    dump = run_tool("dump-log", "--offsets-decoder", "--files", files).stdout
    latest = {}
    for line in dump.splitlines():
        if " payload: {" in line:
            key, payload = (
                json.loads(each)["data"] for each in line.partition(" key: ")[2].split(" payload: ")
            )
            latest[tuple(key.values())] = payload
    with blocking.Admin(broker.address) as admin:
        offset = latest["idle", "t", 0]
        assert (offset["offset"], offset["topicId"]) == (3, admin.describe_topic("t").id)
        stored = [(each["memberId"], each["groupInstanceId"]) for each in latest["live",]["members"]]
        assert stored == [(each.member_id, each.instance_id) for each in admin.describe_group("live").members]


def test_kafkas_tools_pass_over_a_remembered_position(tmp_path):
    require("java", "mvn")
    settings = {"offsets.topic.num.partitions": 1}
    with (
        BrokerProcess(tmp_path, settings, ["--simulated-clock"]) as broker,
        blocking.Admin(broker.address) as admin,
    ):
        admin.create_topic("t", config={"retention.ms": -1})
        write(broker.address, "t", range(5), 1)
        admin.alter_group_offsets("lapsed", {("t", 0): 3})
        admin.advance_clock("8d")
        admin.alter_group_offsets("later", {("t", 0): 3})
        assert admin.explain("t", group="lapsed")["lag"] == 2
        files = ",".join(map(str, sorted(broker.data_dir.glob("__consumer_offsets-0/*.log"))))
        flags = ("--offsets-decoder", "--files", files)
        for dump in (run_tool("dump-log", *flags), broker.run("dump-log", *flags)):
            assert dump.returncode == 0 and "Unknown record type 17239" in dump.stdout
            assert '"later"' in dump.stdout
