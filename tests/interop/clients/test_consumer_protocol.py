"""Real clients under the consumer protocol, together and beside classic ones."""

import subprocess

import pytest

from cordwood_client import blocking
from support.broker import BrokerProcess
from support.clients.programs import FranzGo
from support.cluster import STEADY, Cluster
from support.group_members import (
    CONSUMER_PROTOCOL,
    QUICK_GROUPS,
    Bundled,
    Librdkafka,
    poll_until,
    share_out,
    write,
)
from support.kafka import run_tool, tool_command
from support.programs import require
from support.waiting import eventually

SETTINGS = {**QUICK_GROUPS, "offsets.topic.num.partitions": 1}


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker"), SETTINGS) as running:
        yield running


@pytest.fixture
def admin(broker):
    with blocking.Admin(broker.address) as admin:
        yield admin


@pytest.mark.parametrize("kind", [Bundled, Librdkafka])
def test_a_member_gives_up_only_what_moves_and_nothing_is_read_twice(broker, admin, kind):
    admin.create_topic(name := kind.__name__, 4)
    write(broker.address, name, range(100), 4)
    with kind(broker.address, name, name, CONSUMER_PROTOCOL) as first:
        poll_until([first], lambda: len(first.values) == 100)
        with Bundled(broker.address, name, name, CONSUMER_PROTOCOL) as second:
            share_out([first, second], 4)
            write(broker.address, name, range(100, 200), 4)
            poll_until([first, second], lambda: len(first.values + second.values) >= 200)
            moved = set(second.owned)
        share_out([first], 4)
        assert first.events == [
            ("assign", {0, 1, 2, 3}),
            ("revoke", moved),
            *first.events[2:-1],
            ("assign", moved),
        ]
        assert not any(numbers for _, numbers in first.events[2:-1])
    assert sorted(first.values + second.values) == list(range(200))
    assert admin.group_offsets(name) == {(name, each): 50 for each in range(4)}


@pytest.mark.parametrize("strategy", ["range", "cooperative-sticky"])
def test_a_group_is_moved_over_and_back_while_it_reads(broker, admin, strategy):
    def read_on(*members):
        share_out(members, 4)
        write(broker.address, strategy, range(len(written), len(written) + 40), 4)
        written.extend(range(len(written), len(written) + 40))
        poll_until(members, lambda: sum(len(each.values) for each in everyone) >= len(written))
        return admin.describe_group(strategy).type.lower()

    admin.create_topic(strategy, 4)
    with Librdkafka(broker.address, strategy, strategy, {"partition.assignment.strategy": strategy}) as old:
        written, everyone = [], [old]
        assert read_on(old) == "classic"
        with Librdkafka(broker.address, strategy, strategy, CONSUMER_PROTOCOL) as new:
            everyone.append(new)
            assert read_on(old, new) == "consumer"
        assert read_on(old) == "classic"
    assert sorted(old.values + new.values) == written and new.values


def test_franz_go_resumes_where_it_left_off(broker, admin):
    admin.create_topic("go")
    for offsets in ([0, 1, 2], [3, 4, 5]):
        write(broker.address, "go", offsets)
        rows = FranzGo(broker.address).consume(
            topic="go", count=3, group="go", protocol="consumer", fetch_bytes=9999
        )
        assert [row[0] for row in rows] == offsets
    assert admin.describe_group("go").type.lower() == "consumer"


def test_java_subscribes_by_pattern_and_kafkas_decoder_reads_what_is_stored(broker, admin):
    require("java", "mvn")
    admin.create_topic("java", 2)
    write(broker.address, "java", range(10), 2)
    flags = ["--include", "jav.", "--group", "java", "--from-beginning", "--max-messages", "10"]
    flags += ["--command-property", "group.protocol=consumer"]
    read = run_tool("console-consumer", "--bootstrap-server", broker.address, *flags).stdout
    assert sorted(map(int, read.split())) == list(range(10))
    assert admin.group_offsets("java") == {("java", 0): 5, ("java", 1): 5}
    assert admin.explain("java", group="java")["lag"] == 0
    files = (
        "--offsets-decoder",
        "--files",
        ",".join(map(str, broker.data_dir.glob("__consumer_offsets-0/*.log"))),
    )

    def records(dump):
        return [line.partition(" key: ")[2] for line in dump.stdout.splitlines() if '"java"' in line]

    decoded = records(run_tool("dump-log", *files))
    assert any("subscribedTopicNames" in each for each in decoded) and "Error" not in "".join(decoded)
    assert records(broker.run("dump-log", *files)) == decoded


def test_a_share_consumer_says_that_it_is_not_supported(broker, tmp_path):
    require("java", "mvn")
    command = tool_command(
        "console-share-consumer", "--bootstrap-server", broker.address, "--topic", "shared"
    )
    with (log := tmp_path / "log").open("w") as output, subprocess.Popen(command, stderr=output) as tool:
        try:
            eventually(lambda: "does not support the share group protocol" in log.read_text())
        finally:
            tool.kill()


def test_members_keep_their_partitions_when_the_coordinator_dies(tmp_path):
    with Cluster(tmp_path, settings={**STEADY, **SETTINGS}) as cluster:
        cluster.create_topic("t", [[1, 2, 3], [2, 3, 1]])
        servers = cluster.bootstrap_servers
        with (
            Bundled(servers, "g", "t", CONSUMER_PROTOCOL) as ours,
            Librdkafka(servers, "g", "t", CONSUMER_PROTOCOL) as theirs,
            blocking.Admin(servers) as admin,
        ):
            share_out(members := [ours, theirs], 2)
            poll_until(members, lambda: admin.describe_group("g").state == "Stable")
            before, events = admin.describe_group("g"), len(ours.events + theirs.events)
            cluster.await_in_sync("__consumer_offsets")
            cluster.crash(cluster.state("__consumer_offsets")["leader"])
            write(servers, "t", range(20), 2)
            poll_until(members, lambda: sum(admin.group_offsets("g").values()) == 20)
            assert admin.describe_group("g").members == before.members
            assert len(ours.events + theirs.events) == events
