"""Groups on real brokers, with bundled and librdkafka members, through restarts and failures."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from cordwood.metadata.shards import shard_of
from cordwood_client import blocking, errors
from support.broker import CORDWOOD, BrokerProcess
from support.cluster import Cluster, http
from support.group_members import Bundled, Librdkafka, poll_until, share_out, write
from support.waiting import eventually

OFFSETS = "__consumer_offsets"
SMALL = {"offsets.topic.num.partitions": 3, "group.min.session.timeout.ms": 100}


@pytest.fixture(scope="module")
def shared_broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker"), SMALL) as process:
        yield process


@pytest.fixture
def admin(shared_broker):
    with blocking.Admin(shared_broker.address) as admin:
        yield admin


@pytest.mark.parametrize(
    ("leader", "follower", "strategy"), [(Bundled, Librdkafka, "range"), (Librdkafka, Bundled, "roundrobin")]
)
def test_both_kinds_share_a_group_and_its_offsets(shared_broker, admin, leader, follower, strategy):
    address, config = shared_broker.address, {"partition.assignment.strategy": strategy}
    admin.create_topic(strategy, 4)
    write(address, strategy, range(40), 4)
    with leader(address, strategy, strategy, config) as first:
        poll_until([first], lambda: len(first.values) == 40)
        with follower(address, strategy, strategy, config) as second:
            share_out([first, second], 4)
            assert first.owned in {"range": ({0, 1}, {2, 3}), "roundrobin": ({0, 2}, {1, 3})}[strategy]
            write(address, strategy, range(40, 80), 4)
            poll_until([first, second], lambda: len(first.values + second.values) >= 80)
        share_out([first], 4)
        write(address, strategy, range(80, 120), 4)
        poll_until([first], lambda: len(first.values + second.values) >= 120)
    assert sorted(first.values + second.values) == list(range(120))
    assert len(second.values) == 20


def test_a_cooperative_member_gives_up_only_what_moves(shared_broker, admin):
    admin.create_topic("gentle", 4)
    joining = (
        shared_broker.address,
        "gentle",
        "gentle",
        {"partition.assignment.strategy": "cooperative-sticky"},
    )
    with Librdkafka(*joining) as first:
        share_out([first], 4)
        with Librdkafka(*joining) as second:
            share_out([first, second], 4)
            assert [numbers for name, numbers in first.events if name != "assign"] == [second.owned]


def test_a_static_member_is_replaced_by_the_other_kind_unnoticed(shared_broker, admin):
    admin.create_topic("static", 2)
    place, static = (shared_broker.address, "static", "static"), {"group.instance.id": "one"}
    with Librdkafka(*place) as other:
        share_out([other], 2)
        with Bundled(*place, static) as old:
            share_out([other, old], 2)
        events = list(other.events)
        with Librdkafka(*place, static) as new:
            share_out([other, new], 2)
            assert other.events == events


def test_the_partitions_of_a_killed_consumer_move_when_its_session_ends(shared_broker, admin):
    admin.create_topic("killed", 2)
    properties = (
        "--consumer-property=session.timeout.ms=2000",
        "--consumer-property=heartbeat.interval.ms=100",
    )
    command = [CORDWOOD, "console-consumer", "--topic", "killed", "--group", "killed", *properties]
    with (
        Bundled(shared_broker.address, "killed", "killed") as survivor,
        subprocess.Popen(command, env=shared_broker.environment) as victim,
    ):
        try:
            poll_until([survivor], lambda: len(survivor.owned) == 1)
        finally:
            victim.kill()
        share_out([survivor], 2)


@pytest.mark.parametrize("ending", ["stop", "kill"])
def test_members_and_offsets_outlive_the_broker(tmp_path, ending):
    with BrokerProcess(tmp_path, SMALL) as broker, blocking.Admin(broker.address) as admin:
        admin.create_topic("t", 2)
        with Bundled(broker.address, "g", "t") as ours, Librdkafka(broker.address, "g", "t") as theirs:
            share_out([ours, theirs], 2)
            before = admin.describe_group("g")
            admin.alter_group_offsets("idle", {("t", 0): 42})
            getattr(broker, ending)()
            broker.start()
            assert admin.group_offsets("idle") == {("t", 0): 42}
            write(broker.address, "t", range(2), 2)
            poll_until([ours, theirs], lambda: ours.values and theirs.values)
            ours.consumer.commit()
            theirs.consumer.commit(asynchronous=False)
            assert admin.group_offsets("g") == {("t", 0): 1, ("t", 1): 1}
            assert admin.describe_group("g") == before


def test_stopping_answers_a_member_that_waits(tmp_path):
    with BrokerProcess(tmp_path, SMALL) as broker, blocking.Admin(broker.address) as admin:
        assert http(broker.address, "POST", "/v1/groups/g/join", {"topics": []}, 60)["generation"] == 1
        with ThreadPoolExecutor() as pool:
            waiting = pool.submit(http, broker.address, "POST", "/v1/groups/g/join", {"topics": []}, 60)
            eventually(lambda: len(admin.describe_group("g").members) == 2)
            broker.stop()
            assert waiting.result()["error"] == "NOT_COORDINATOR"


def test_compaction_shrinks_the_offsets_topic_and_loses_nothing(tmp_path):
    settings = {"offsets.topic.num.partitions": 1, "cordwood.ack.fsync": "false"}
    with BrokerProcess(tmp_path, settings) as broker, blocking.Admin(broker.address) as admin:
        for topic in ("kept", "recreated"):
            admin.create_topic(topic)
        for offset in range(100):
            for group_id in ("g", "deleted"):
                admin.alter_group_offsets(group_id, {("kept", 0): offset, ("recreated", 0): offset})
        admin.delete_group("deleted")
        admin.delete_topic("recreated")
        admin.create_topic("recreated")
        assert admin.group_offsets("g") == {("kept", 0): 99}
        assert admin.clean(OFFSETS)[0].records_removed == 399
        broker.restart()
        assert [group.group_id for group in admin.list_groups()] == ["g"]
        assert admin.group_offsets("g") == {("kept", 0): 99}


def test_a_jump_of_the_clock_expires_offsets_but_no_member(tmp_path):
    def advance(days):
        assert "now_ms" in http(
            broker.address, "POST", "/v1/clock/advance", {"duration_ms": days * 86_400_000}, 60
        )

    with (
        BrokerProcess(tmp_path, SMALL, ["--simulated-clock"]) as broker,
        blocking.Admin(broker.address) as admin,
    ):
        admin.create_topic("t")
        with Bundled(broker.address, "g", "t", {"enable.auto.commit": False}) as member:
            share_out([member], 1)
            member.consumer.commit({("t", 0): 5})
            advance(30)
            assert admin.describe_group("g").state == "Stable"
        advance(6)
        assert admin.group_offsets("g") == {("t", 0): 5}
        advance(1)
        with pytest.raises(errors.GroupIdNotFound):
            admin.describe_group("g")


@pytest.fixture
def cluster(tmp_path):
    with Cluster(tmp_path, settings=SMALL) as cluster:
        cluster.create_topic("t", [[1, 2, 3], [2, 3, 1]])
        assert "id" in eventually(lambda: cluster.ask(1, "GET", "/groups/g/coordinator", timeout=60))
        for partition in range(3):
            cluster.await_in_sync(OFFSETS, partition)
        yield cluster


def test_a_group_carries_on_under_a_new_coordinator(cluster):
    servers = cluster.bootstrap_servers
    with (
        blocking.Admin(servers) as admin,
        Bundled(servers, "g", "t") as ours,
        Librdkafka(servers, "g", "t") as theirs,
    ):
        share_out([ours, theirs], 2)
        before = admin.describe_group("g")
        others = [f"other-{number}" for number in range(6)]
        for group_id in others:
            admin.alter_group_offsets(group_id, {("t", 0): 42})
        cluster[before.coordinator.id].kill()

        assert [admin.group_offsets(group_id) for group_id in others] == [{("t", 0): 42}] * 6
        assert [group.group_id for group in admin.list_groups()] == ["g", *others]
        write(servers, "t", range(2), 2)
        poll_until([ours, theirs], lambda: ours.values and theirs.values)
        ours.consumer.commit()
        theirs.consumer.commit(asynchronous=False)
        after = admin.describe_group("g")
        assert after.coordinator != before.coordinator
        assert (after.generation, after.members) == (before.generation, before.members)
        assert admin.group_offsets("g") == {("t", 0): 1, ("t", 1): 1}


def test_a_deposed_coordinator_never_answers_with_old_offsets(cluster):
    def commit(node, offset):
        body = {"offsets": [{"topic": "t", "partition": 0, "offset": offset}]}
        return "partitions" in (cluster.ask(node, "POST", "/groups/g/offsets", body) or {})

    old = cluster.await_leader(OFFSETS, shard_of("g", 3))
    eventually(lambda: commit(old, 1))
    cluster.pause(old)
    new = cluster.await_leader(OFFSETS, shard_of("g", 3), other_than=old)
    eventually(lambda: commit(new, 2))
    with socket.create_connection(("127.0.0.1", cluster[old].port), timeout=60) as waiting:
        waiting.sendall(b"GET /v1/groups/g/offsets HTTP/1.0\r\n\r\n")
        cluster.resume(old)
        with waiting.makefile("rb") as reply:
            assert reply.readline().split()[1] == b"503"


def test_a_commit_is_neither_acknowledged_nor_shown_until_the_replicas_have_it(tmp_path):
    settings = {"offsets.topic.num.partitions": 1, "offsets.commit.timeout.ms": 500}
    with Cluster(tmp_path, 2, {**settings, "broker.session.timeout.ms": 60_000}) as cluster:
        cluster.create_topic("t", [[1]])
        leader = eventually(lambda: cluster.ask(1, "GET", "/groups/g/coordinator", timeout=60).get("id"))
        cluster.await_in_sync(OFFSETS)
        eventually(lambda: cluster.ask(leader, "GET", "/groups/g/offsets") == {"offsets": [], "unstable": []})
        cluster.pause(3 - leader)
        body = {"offsets": [{"topic": "t", "partition": 0, "offset": 9}]}
        assert cluster.ask(leader, "POST", "/groups/g/offsets", body)["error"] == "COORDINATOR_NOT_AVAILABLE"
        assert cluster.ask(leader, "GET", "/groups/g/offsets")["error"] == "COORDINATOR_NOT_AVAILABLE"
        cluster.resume(3 - leader)
        [stored] = eventually(lambda: cluster.ask(leader, "GET", "/groups/g/offsets").get("offsets"))
        assert stored["offset"] == 9
