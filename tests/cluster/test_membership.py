"""Who may join a cluster, and what brokers do while etcd is away or after it has lost data."""

import shutil
import signal
import subprocess
import time

import pytest

from cordwood_client.blocking import Consumer, Producer
from support.broker import BrokerProcess
from support.cluster import STEADY, Cluster, http
from support.waiting import PATIENCE_SECONDS, eventually
from support.witness import Witness

SHORT_LEASES = {**STEADY, "broker.session.timeout.ms": 2000}


def refusal(broker):
    result = subprocess.run(broker.command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    assert (result.returncode, result.stdout) == (1, ""), result.stderr
    assert "Traceback" not in result.stderr
    return result.stderr.splitlines()[-1]


def files(directory):
    return {
        path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.stat().st_size
    }


def test_a_second_broker_with_the_same_id_is_refused_untouched(tmp_path):
    with Cluster(tmp_path, 1, {"broker.session.timeout.ms": 3000}) as cluster:
        claim = cluster.etcd.get("claims/1")
        twin = BrokerProcess(tmp_path / "twin", arguments=cluster[1].arguments)
        assert f"Another broker with id 1 is running at {cluster[1].address}" in refusal(twin)
        assert files(twin.directory) == {}
        assert cluster.etcd.get("claims/1") == claim


def test_a_start_waits_out_its_old_lease_even_if_etcd_restarts_meanwhile(tmp_path):
    with Cluster(tmp_path, 1, {"broker.session.timeout.ms": 5000}) as cluster:
        cluster[1].kill()
        cluster[1].settings["broker.session.timeout.ms"] = 1000
        cluster[1].spawn()
        eventually(
            lambda: (
                len(cluster.etcd.call("lease/leases").get("leases", ())) == 2
                or cluster[1].log.count("keeps") == 2
            )
        )
        cluster.etcd.kill()
        cluster.etcd.start()
        cluster[1].await_ready()


def test_a_directory_is_refused_untouched_by_all_but_its_own_cluster_and_id(cluster, tmp_path):
    Witness(cluster, [3]).write("a")
    cluster[3].stop()
    before, etcd = files(cluster[3].data_dir), ["--etcd", cluster.etcd.urls]
    with BrokerProcess(tmp_path, {"cordwood.etcd.prefix": "/another/"}, etcd):
        for prefix, arguments, complaint in (
            ("/another/", ["--node-id", 3, *etcd], "but etcd holds cluster "),
            ("/empty/", ["--node-id", 3, *etcd], "but etcd holds no cluster"),
            ("/cordwood/", ["--node-id", 4, *etcd], "belongs to broker 3, not 4"),
            ("/cordwood/", ["--node-id", 3], "belongs to a member of a cluster"),
        ):
            stranger = BrokerProcess(cluster[3].directory, {"cordwood.etcd.prefix": prefix}, arguments)
            assert complaint in refusal(stranger)
    assert files(cluster[3].data_dir) == before


def test_a_broker_that_was_replaced_while_it_slept_does_not_take_the_place_back(cluster, tmp_path):
    witness = Witness(cluster, [1, 2])
    cluster.pause(2)
    cluster.expire(2)
    with BrokerProcess(tmp_path, STEADY, ["--node-id", 2, "--etcd", cluster.etcd.urls]) as replacement:
        witness.await_in_sync()
        cluster.crash(1)
        witness.await_state(leader=2, isr=[2])
        replacement.run("console-producer", "--topic", witness.topic, input="only on the replacement\n")
    cluster.resume(2)
    assert cluster[2].process.wait(PATIENCE_SECONDS) == 1
    assert "another data directory took its id" in cluster[2].log or "Another broker" in cluster[2].log
    assert witness.state()["leader"] is None


def test_without_a_quorum_in_etcd_data_flows_and_admin_says_why_not(tmp_path):
    with Cluster(tmp_path, 2, SHORT_LEASES, etcd_size=3) as cluster:
        witness = Witness(cluster, [1, 2])
        first, second, last = cluster.etcd.members
        first.kill()
        eventually(lambda: "id" in cluster.ask(1, "POST", "/topics", {"name": f"t{time.monotonic_ns()}"}))
        leader = witness.await_in_sync()

        second.kill()
        # Until it notices that it is alone, the last member may renew a lease that had run out.
        eventually(lambda: "leader" not in http(last.address, "POST", "/v3/maintenance/status", {}))
        eventually(lambda: witness.attempt(leader, "unsafe", acks=1) == "NOT_LEADER_OR_FOLLOWER")
        with Producer(cluster.bootstrap_servers) as producer:
            write = witness.history.write("new producer", b"safe")
            delivery = producer.send(witness.topic, write.value, key=write.key, headers=write.headers)
            write.offset = delivery.result().offset
        assert witness.read(leader)[-1] == "safe"
        assert witness.get(leader, "records?offset=1000000")["error"] == "NOT_LEADER_OR_FOLLOWER"
        assert witness.topic in cluster[1].run("topics", "--list").stdout

        patient = tmp_path / "patient.properties"
        patient.write_text("default.api.timeout.ms=3600000\n")  # Retrying would outlast the test.
        result = cluster[1].run("topics", "--create", "--topic", "new", "--command-config", patient)
        assert result.returncode == 1
        assert "Cannot use etcd at http://127.0.0.1:" in result.stdout + result.stderr
        assert witness.violations() == []


def test_a_stalled_etcd_stops_no_acknowledged_write(cluster):
    witness = Witness(cluster, [1, 2, 3])
    cluster.etcd.send_signal(signal.SIGSTOP)
    assert witness.attempt(1, "a") == 0
    assert witness.read(1) == ["a"]
    assert "etcd" in witness.delete_before(1, 1)["message"]
    assert witness.violations() == []


@pytest.mark.parametrize("hears_peers", [True, False], ids=["from etcd", "from all but clients"])
def test_clients_leave_a_leader_that_is_cut_off(tmp_path, hears_peers):
    with Cluster(tmp_path, 2, SHORT_LEASES, proxied=True) as cluster:
        witness = Witness(cluster, [1, 2])
        config = {"request.timeout.ms": 1000, "metadata.max.age.ms": 200}
        with (
            Producer(cluster[1].address, config) as producer,
            Consumer(cluster[1].address, {**config, "auto.offset.reset": "earliest"}) as consumer,
        ):
            consumer.assign([(witness.topic, 0)])
            producer.send(witness.topic, "before").result()
            assert consumer.poll(PATIENCE_SECONDS)[0].value == b"before"
            cluster.etcd_links[1].hold()
            if not hears_peers:
                cluster.peer_links[2].cut()
            cluster.await_leader(witness.topic, other_than=1)
            if hears_peers:
                witness.await_known(1, leader=2)
            assert producer.send(witness.topic, "after").result().offset == 1
            assert consumer.poll(PATIENCE_SECONDS)[0].value == b"after"


@pytest.mark.parametrize("loss", ["restored", "emptied", "keys deleted"])
def test_brokers_stop_and_keep_their_logs_if_etcd_loses_data(tmp_path, loss):
    with Cluster(tmp_path, 1, STEADY) as cluster:
        etcd, member, backup = cluster.etcd, cluster.etcd.members[0], tmp_path / "backup"
        etcd.send_signal(signal.SIGSTOP)
        shutil.copytree(member.data_dir, backup, ignore=shutil.ignore_patterns("*.tmp"))
        etcd.send_signal(signal.SIGCONT)
        witness = Witness(cluster, [1])
        witness.write("kept")
        if loss == "keys deleted":
            etcd.delete("", range_end="\xff")
        else:
            etcd.kill()
            shutil.rmtree(member.data_dir)
            if loss == "restored":
                backup.rename(member.data_dir)
            etcd.start()
        assert cluster[1].process.wait(PATIENCE_SECONDS) == 1
        assert "etcd was emptied, or restored from an old copy" in cluster[1].log
        revision = etcd.revision()
        assert ("old copy" if loss == "restored" else "etcd holds no cluster") in refusal(cluster[1])
        assert etcd.revision() == revision
        assert witness.stored_keys(1) == ["kept"]
