"""etcd, or one broker's directory, is put back as it was some time ago."""

import shutil
import signal
import subprocess

import pytest

from cordwood.platform import LocalFileSystem
from cordwood.storage.ledger import read_ledger
from support.cluster import STEADY, Cluster, encoded
from support.waiting import PATIENCE_SECONDS, eventually
from support.witness import Witness

RESTORED = "etcd was emptied, or restored from an old copy"
COMPACTED = {"cleanup.policy": "compact", "delete.retention.ms": 0}


def copy_of(owner, to):
    """The data directory of a broker or of etcd, as of one moment."""
    owner.process.send_signal(signal.SIGSTOP)
    shutil.copytree(owner.data_dir, to, ignore=shutil.ignore_patterns("*.tmp"))
    owner.process.send_signal(signal.SIGCONT)
    return to


def put_back(copy, directory):
    shutil.rmtree(directory)
    shutil.copytree(copy, directory)


def restore_etcd(etcd, copy):
    """Another user then writes until its revision is past the one that was lost."""
    member, lost = etcd.members[0], etcd.revision()
    etcd.kill()
    put_back(copy, member.data_dir)
    etcd.start()
    while etcd.revision() < lost + 10:
        etcd.call("kv/put", key=encoded("/other/key"), value=encoded("value"))


def is_refused(broker):
    result = subprocess.run(broker.command, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    return result.returncode == 1 and RESTORED in result.stderr


def stamp_of(cluster, node):
    return cluster.etcd.get(f"commits/{cluster.etcd.get(f'nodes/{node}')['directory_id']}")


def strays(cluster, node, witness):
    return list(cluster[node].data_dir.glob(f"{witness.topic}-0.*-stray"))


def test_a_restored_etcd_is_refused_at_every_start_whoever_writes_to_it(tmp_path):
    with Cluster(tmp_path, 2, STEADY) as cluster:
        etcd, witness = cluster.etcd, Witness(cluster, [1, 2], {"retention.ms": 1})
        snapshot = copy_of(etcd.members[0], tmp_path / "snapshot")
        assert (
            cluster[1]
            .run("configs", "--alter", "--topic", witness.topic, "--add-config", "retention.ms=-1")
            .returncode
            == 0
        )
        cluster.catch_up(2)
        witness.write("kept")
        cluster[1].kill()  # At once, so that only what was durable before the write can refuse.
        cluster.pause(2)
        latest = copy_of(etcd.members[0], tmp_path / "latest")
        restore_etcd(etcd, snapshot)
        cluster.resume(2)
        assert cluster[2].process.wait(PATIENCE_SECONDS) == 1
        assert RESTORED in cluster[2].log
        cluster.crash(1, 2)

        with cluster.add_broker(3):  # It cannot know better, and makes more commits than were lost.
            for number in range(20):
                assert "id" in cluster.ask(3, "POST", "/topics", {"name": f"new{number}"})
        assert [is_refused(cluster[node]) for node in (1, 2, 1)] == [True] * 3
        assert witness.stored_keys(1) == witness.stored_keys(2) == ["kept"]

        restore_etcd(etcd, latest)
        del cluster.brokers[3]
        cluster.crash(1, 2)
        assert witness.violations() == []


def test_the_loss_of_a_commit_by_a_release_without_counters_is_noticed(tmp_path):
    with Cluster(tmp_path, 1, STEADY) as cluster:
        etcd = cluster.etcd

        def commit_as_that_release(key, value):
            puts = {key: value, "tip": "true"}.items()
            pairs = [{"key": encoded(f"/cordwood/{key}"), "value": encoded(value)} for key, value in puts]
            assert etcd.call("kv/txn", success=[{"request_put": each} for each in pairs])

        snapshot, stamp = copy_of(etcd.members[0], tmp_path / "snapshot"), stamp_of(cluster, 1)
        commit_as_that_release("settings/default", '{"log.retention.ms": "-1"}')
        eventually(lambda: stamp_of(cluster, 1) > stamp)
        ledger = cluster[1].data_dir / "ledger"
        cluster.catch_up(1)
        assert read_ledger(LocalFileSystem(), ledger).values["stamp"] > stamp
        cluster[1].kill()
        restore_etcd(etcd, snapshot)
        for _ in range(20):
            commit_as_that_release("next-producer-id", "5000")
        assert is_refused(cluster[1])


@pytest.mark.parametrize("copied", ["stopped", "running", "one folder"])
def test_an_old_copy_brings_no_deleted_key_back(cluster, tmp_path, copied):
    witness = Witness(cluster, [1, 2], COMPACTED)
    witness.write("deleted", "kept")
    if copied == "stopped":
        cluster[2].stop()
    copy = copy_of(cluster[2], tmp_path / "copy")
    cluster.heal()
    witness.await_in_sync()
    witness.write("deleted", tombstone=True)

    def is_gone_everywhere():
        witness.write("filler")
        witness.clean(1)
        return "deleted" not in witness.stored_keys(1) + witness.stored_keys(2)

    eventually(is_gone_everywhere)
    cluster.crash(2)
    witness.await_state(isr=[1])
    part = f"{witness.topic}-0" if copied == "one folder" else ""
    put_back(copy / part, cluster[2].data_dir / part)
    cluster.start(2)
    witness.await_in_sync()
    cluster.crash(1)
    assert cluster.await_leader(witness.topic, other_than=1) == 2
    assert "deleted" not in witness.read(2)
    assert len(strays(cluster, 2, witness)) == 1
    assert witness.violations() == []


@pytest.mark.parametrize("end", ["stopped", "killed"])
def test_a_copy_of_a_running_broker_is_not_counted_on(cluster, tmp_path, end):
    witness = Witness(cluster, [1, 2], {"min.insync.replicas": 2})
    witness.write("before")
    copy = copy_of(cluster[1], tmp_path / "copy")
    later = Witness(cluster, [1, 2], {"min.insync.replicas": 2})
    later.write("in a folder that the copy lacks")
    witness.write("after")
    if end == "stopped":
        cluster.crash(2)
        cluster[1].stop()
    else:
        stamp = read_ledger(LocalFileSystem(), copy / "ledger").values["stamp"]
        eventually(lambda: stamp_of(cluster, 1) > stamp)
        cluster.crash(2, 1)
    put_back(copy, cluster[1].data_dir)
    for _ in range(2):  # The second start has no evidence but the ledger's.
        cluster.crash(1)
        cluster.start(1)
        for state in (witness.state(), later.state()):
            assert state["leader"] is None
            assert state["isr"] + state["eligible"] == [2]
    assert witness.violations() == later.violations() == []
    assert len(strays(cluster, 1, witness)) == 1
    assert witness.state()["unclean_epoch"] == -1


def test_an_old_copy_leads_only_once_no_replica_can_have_more(cluster, tmp_path):
    alone, behind, wiped = Witness(cluster, [1]), Witness(cluster, [1, 2]), Witness(cluster, [1, 3])
    for witness in (alone, behind, wiped):
        witness.write("old")
    copy = copy_of(cluster[1], tmp_path / "copy")
    behind.write("newer")
    cluster.crash(2, 3)
    for witness in (behind, wiped):
        witness.await_state(isr=[1])
    cluster[1].stop()
    put_back(copy, cluster[1].data_dir)
    cluster.lose_disk(3)
    seen = len(cluster[1].log)
    cluster.start(1)
    cluster.await_leader(alone.topic)
    assert alone.read(1) == ["old"]
    assert f"{alone.topic}-0 may have lost records" in cluster[1].log[seen:]
    assert behind.state()["leader"] is wiped.state()["leader"] is None

    cluster.start(2, 3)
    assert (behind.await_in_sync(), wiped.await_in_sync()) == (2, 1)
    assert behind.violations() == wiped.violations() == alone.violations() == []
    assert strays(cluster, 1, alone) == strays(cluster, 1, wiped) == []


def test_a_broker_whose_copy_ran_while_it_slept_stops(cluster, tmp_path):
    witness = Witness(cluster, [3])
    twin = type(cluster[3])(tmp_path, STEADY, ["--node-id", 3, "--etcd", cluster.etcd.urls])
    cluster.pause(3)
    shutil.copytree(cluster[3].data_dir, twin.data_dir)
    cluster.expire(3)
    with twin:
        twin.run("console-producer", "--topic", witness.topic, input="only in the copy\n")
    cluster.resume(3)
    assert cluster[3].process.wait(PATIENCE_SECONDS) == 1
    assert "a copy of its data directory ran" in cluster[3].log or "Another broker" in cluster[3].log
