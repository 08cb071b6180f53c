"""One directed scenario for each way in which a broker or a link can fail. Real processes, real etcd."""

import shutil

import pytest

from support.cluster import STEADY, Cluster, encoded
from support.log_files import flip_bit, segments
from support.waiting import eventually
from support.witness import Witness

TWO_IN_SYNC = {"min.insync.replicas": 2}


def await_held_change(cluster, witness, node):
    topic_id = cluster.etcd.get(f"topics/{witness.topic}")["id"]
    key = encoded(f"/cordwood/partitions/{topic_id}/0").encode()
    eventually(lambda: key in cluster.etcd_links[node].held_requests)


def test_a_restarted_follower_keeps_what_it_did_not_know_to_be_committed(cluster):
    witness = Witness(cluster, [1, 2], TWO_IN_SYNC)
    witness.write("a", "b")
    cluster.crash(1, 2)
    cluster.lose_unsynced(2)
    cluster.start(2)
    witness.await_state(leader=2)
    assert witness.stored_keys(2) == ["a", "b"]
    assert witness.violations() == []


def test_a_deposed_leader_that_has_not_heard_commits_nothing(cluster):
    witness = Witness(cluster, [1, 2, 3])
    witness.write("before")
    cluster.pause(1)
    cluster.etcd_links[1].hold()
    cluster.expire(1)
    witness.await_state(leader=2)
    witness.write("after")
    cluster.catch_up(3)
    cluster.resume(1)
    assert witness.attempt(1, "zombie", timeout_ms=300) == "REQUEST_TIMED_OUT"
    assert witness.read(1) == ["before"]
    assert witness.stored_keys(1) == ["before", "zombie"]
    assert witness.violations() == []
    assert "zombie" not in witness.stored_keys(1)


def test_losing_leadership_fails_the_writes_that_wait(cluster):
    witness = Witness(cluster, [1, 2])
    cluster.peer_links[1].cut()
    with cluster.in_background(witness.attempt, 1, "waiting") as outcome:
        witness.await_stored(1, ["waiting"])
        cluster.expire(1)
        assert outcome.result() == "NOT_LEADER_OR_FOLLOWER"
    assert witness.violations() == []


def test_a_follower_that_wakes_up_must_catch_up_before_it_can_lead(cluster):
    witness = Witness(cluster, [1, 2])
    cluster.pause(2)
    cluster.expire(2)
    witness.await_state(isr=[1])
    witness.write("missed")
    cluster.crash(1)
    cluster.resume(2)
    eventually(lambda: cluster.etcd.get("ready/2"))
    witness.await_known(2, leader=None)
    assert witness.attempt(2, "refused") == "LEADER_NOT_AVAILABLE"
    assert witness.violations() == []


def test_an_election_by_a_deposed_controller_does_not_land(cluster):
    controller, doomed, other = cluster.controller_first()
    witness = Witness(cluster, [doomed, other])
    cluster.etcd_links[controller].hold(replies=False)
    cluster.crash(doomed)
    await_held_change(cluster, witness, controller)
    # Only the controller's key goes, and nobody can take it, so nothing else can be what stops the write.
    cluster.pause(controller)
    cluster.pause(other)
    cluster.etcd.delete("controller")
    link = cluster.etcd_links[controller]
    link.restore()
    eventually(lambda: link.held_replies_due == 0)
    assert witness.state()["leader"] == doomed
    assert witness.violations() == []


def test_power_fails_everywhere_at_once(cluster):
    witness = Witness(cluster, [1, 2, 3])
    for number in range(20):
        witness.write(f"key{number}")
    witness.write("not waited for", acks=1)
    cluster.crash(1, 2, 3)
    for node in cluster.brokers:
        cluster.lose_unsynced(node)
    assert witness.violations() == []
    assert witness.state()["unclean_epoch"] == -1


def test_a_replica_that_left_while_nothing_could_commit_may_lead(cluster):
    witness = Witness(cluster, [1, 2], TWO_IN_SYNC)
    witness.write("committed")
    cluster.crash(2)
    witness.await_state(isr=[1], eligible=[2])
    witness.write("uncommitted", acks=1)
    cluster.crash(1)
    cluster.lose_disk(1)
    cluster.start(2)
    witness.await_state(leader=2)
    assert witness.violations() == []
    assert witness.state()["unclean_epoch"] == -1


def test_without_fsync_the_longest_log_wins_after_a_power_cut(tmp_path):
    with Cluster(tmp_path, 2, {**STEADY, "cordwood.ack.fsync": "false"}) as cluster:
        witness = Witness(cluster, [1, 2], TWO_IN_SYNC)
        witness.write("a", "b")
        cluster.crash(1, 2)
        cluster.lose_unsynced(1)
        assert witness.stored_keys(1) == []
        cluster.start(1)
        assert witness.state()["leader"] is None
        assert witness.violations() == []
        assert witness.state()["leader"] == 2
        assert "may have lost records" in cluster[1].log + cluster[2].log


def test_an_admission_does_not_outlive_the_disk_that_earned_it(cluster):
    witness = Witness(cluster, [1, 2])
    witness.write("a")
    witness.drop_follower(1, 2)
    cluster.etcd_links[1].hold(replies=False)
    cluster.peer_links[1].restore()
    await_held_change(cluster, witness, 1)
    cluster.peer_links[1].cut()
    cluster.crash(2)
    cluster.lose_disk(2)
    cluster.start(2)
    cluster.etcd_links[1].restore()
    witness.write("b")
    assert witness.state()["isr"] == [1]
    assert witness.violations() == []


@pytest.mark.parametrize("delayed", ["request", "reply"])
def test_while_an_admission_is_in_doubt_writes_wait_for_the_newcomer_too(cluster, delayed):
    witness = Witness(cluster, [1, 2])
    witness.drop_follower(1, 2)
    cluster.etcd_links[1].hold(requests=delayed == "request", replies=delayed == "reply")
    cluster.peer_links[1].restore()
    if delayed == "request":
        await_held_change(cluster, witness, 1)
    else:
        witness.await_state(isr=[1, 2])
    cluster.peer_links[1].cut()
    assert witness.attempt(1, "in doubt", timeout_ms=300) == "REQUEST_TIMED_OUT"
    cluster.etcd_links[1].restore()
    witness.await_state(isr=[1, 2])
    cluster.crash(1)
    witness.await_state(leader=2)
    assert witness.violations() == []


@pytest.mark.parametrize("harm", ["bit in an old segment", "bit in the tail", "segment gone", "folder gone"])
def test_a_damaged_replica_is_copied_again_before_it_counts(cluster, harm):
    witness = Witness(cluster, [1, 2], {"segment.bytes": 200})
    keys = [f"key{number}" for number in range(6)]
    for key in keys:
        witness.write(key)
    if harm == "bit in the tail":
        cluster.crash(2)
    else:
        cluster[2].stop()
    witness.await_state(isr=[1])
    folder = cluster.folder(2, witness.topic)
    first, second, *_, last = segments(folder)
    if harm == "folder gone":
        shutil.rmtree(folder)
    elif harm == "segment gone":
        second.unlink()
    else:
        flip_bit(last if harm == "bit in the tail" else first, -3)
    cluster.start(2)
    witness.await_in_sync()
    cluster.crash(1)
    assert witness.read(cluster.await_leader(witness.topic, other_than=1)) == keys
    assert witness.violations() == []


def test_a_leader_that_finds_damage_steps_down_and_heals(cluster):
    witness = Witness(cluster, [1, 2], {"segment.bytes": 200})
    keys = [f"key{number}" for number in range(6)]
    for key in keys:
        witness.write(key)
    flip_bit(segments(cluster.folder(1, witness.topic))[0], -3)
    assert "error" in witness.get(1, "records?offset=1")
    assert witness.read(cluster.await_leader(witness.topic, other_than=1)) == keys
    assert witness.violations() == []
    assert list(cluster[1].data_dir.glob(f"{witness.topic}-0.*-stray")), "the damaged copy is kept"


def test_a_follower_heals_from_damage_that_only_its_cleaner_meets(cluster):
    witness = Witness(cluster, [1, 2], {"cleanup.policy": "compact", "segment.bytes": 200})
    for key in "abcabc":
        witness.write(key)
    flip_bit(segments(cluster.folder(2, witness.topic))[0], -3)
    assert "error" in cluster.ask(1, "POST", f"/topics/{witness.topic}/clean", {})
    eventually(lambda: list(cluster[2].data_dir.glob(f"{witness.topic}-0.*-stray")))
    assert witness.violations() == []


def test_a_new_leader_does_not_state_an_end_that_may_be_behind(cluster):
    old, new, slow = cluster.controller_first()
    witness = Witness(cluster, [old, new, slow])
    witness.write("committed")
    cluster.pause(slow)
    witness.write("pending", acks=1)
    witness.await_stored(new, ["committed", "pending"])
    cluster.crash(old)
    eventually(lambda: "records" in witness.get(new, "records"))
    assert witness.get(new, "offset?at=latest")["error"] == "OFFSET_NOT_AVAILABLE"
    assert witness.get(new, "records?offset=2")["records"] == []
    assert witness.delete_before(new, 2)["error"] == "OFFSET_NOT_AVAILABLE"
    cluster.resume(slow)
    assert eventually(lambda: witness.get(new, "offset?at=latest").get("offset")) == 2
    assert witness.violations() == []


def test_a_topic_made_again_does_not_inherit_from_a_replica_that_was_down(cluster):
    old = Witness(cluster, [1, 2])
    old.write("old", "older")
    cluster.crash(2)
    assert cluster.ask(1, "DELETE", f"/topics/{old.topic}") == {}
    assert "id" in cluster.ask(1, "POST", "/topics", {"name": old.topic, "assignment": [[1, 2]]})
    old.history.writes.clear()
    old.write("new")
    cluster.start(2)
    old.await_in_sync()
    cluster.crash(1)
    assert old.read(cluster.await_leader(old.topic, other_than=1)) == ["new"]
    assert old.violations() == []


@pytest.mark.parametrize("before", [1, 3, 4, 5], ids=["held", "at a batch", "inside a batch", "everything"])
def test_a_replica_that_missed_a_deletion_of_records_learns_it_and_the_producers(cluster, before):
    witness = Witness(cluster, [1, 2])
    witness.write("k0", "k1")
    cluster.crash(2)
    witness.await_state(isr=[1])
    producer, retried = cluster.ask(1, "POST", "/producers", {}), witness.prepare("k2")
    assert witness.send(1, retried, **producer, sequence=0) == 2
    witness.write("k3", "k4")
    assert witness.delete_before(1, before) == {"log_start_offset": before}
    cluster.start(2)
    witness.await_in_sync()
    cluster.crash(1)
    assert witness.read(cluster.await_leader(witness.topic, other_than=1)) == [
        f"k{n}" for n in range(before, 5)
    ]
    assert witness.send(2, retried, **producer, sequence=0) == 2
    assert witness.violations() == []


def test_brokers_join_again_when_every_lease_is_lost(cluster):
    witness = Witness(cluster, [1, 2, 3], TWO_IN_SYNC)
    processes = [broker.process for broker in cluster.brokers.values()]
    for _ in range(3):
        witness.write("a")
        epoch = witness.state()["epoch"]
        cluster.etcd.revoke_all_leases()
        eventually(lambda: witness.state()["epoch"] > epoch)  # noqa: B023
        witness.await_in_sync()
    assert witness.violations() == []
    assert all(process.poll() is None for process in processes)


def test_a_broker_learns_of_a_deletion_that_etcd_has_compacted_away(cluster):
    _, node, other = cluster.controller_first()
    witness = Witness(cluster, [other, node])
    cluster.etcd_links[node].cut()
    assert cluster.ask(other, "DELETE", f"/topics/{witness.topic}") == {}
    cluster.etcd.put("unrelated", 1)
    cluster.etcd.compact()
    assert cluster.folder(node, witness.topic).exists()
    cluster.etcd_links[node].restore()
    eventually(lambda: not list(cluster[node].data_dir.glob(f"{witness.topic}-0*")))


def test_an_unclean_election_happens_only_when_allowed_and_is_followed(cluster):
    witness = Witness(cluster, [1, 2])
    witness.write("both")
    witness.drop_follower(1, 2)
    witness.write("given up")
    cluster[1].stop()
    witness.await_state(leader=None, isr=[1])
    allow = {"set": {"unclean.leader.election.enable": True}}
    assert "overrides" in cluster.ask(2, "PATCH", f"/topics/{witness.topic}/config", allow)
    witness.await_state(leader=2)
    witness.write("instead")
    assert {each.kind for each in witness.violations()} == {"lost", "two values"}
    assert witness.stored_keys(1) == witness.stored_keys(2) == ["both", "instead", "last"]
