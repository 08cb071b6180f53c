"""One broker of three keeps its data on a small real file system, which fills."""

from support.cluster import STEADY, Cluster
from support.metrics import Metrics
from support.small_disk import small_disk, take_the_rest
from support.waiting import eventually
from support.witness import Witness

EAGER_TO_RETURN = {"auto.leader.rebalance.enable": "true", "leader.imbalance.check.interval.seconds": 1}
LARGE = "x" * 20_000


def test_a_full_leader_hands_over_and_returns_only_when_it_has_room(tmp_path):
    with small_disk(tmp_path / "disk", 16 << 20) as disk:
        cluster = Cluster(tmp_path, settings=STEADY | EAGER_TO_RETURN)
        cluster[1].data_dir = disk / "data"
        with cluster:
            led, idle, followed, alone = (Witness(cluster, each) for each in ([1, 2, 3], [1, 3], [2, 1], [1]))
            led.write("before")
            assert Metrics(cluster[1].address).value("disk_full") == 0
            filler = take_the_rest(disk)
            assert led.attempt(1, LARGE) == "KAFKA_STORAGE_ERROR"
            led.await_state(leader=2, isr=[2, 3])
            idle.await_state(leader=3, isr=[3])
            followed.await_state(leader=2, isr=[2])
            assert alone.state()["leader"] == 1
            assert (led.write(f"{LARGE}1"), followed.write(LARGE)) == (1, 0)
            assert [Metrics(cluster[node].address).value("disk_full") for node in (1, 2)] == [1, 0]
            assert "is full, so writes are refused" in cluster[1].log
            assert "and handed over the 2 that it led" in cluster[1].log

            # The idle partition has nothing to catch up on, so only the full disk keeps the broker out.
            cluster[1].restart()
            bystander = Witness(cluster, [3, 2])
            cluster[3].restart()
            bystander.await_state(leader=3, isr=[3, 2])
            idle.await_state(leader=3, isr=[3])
            assert Metrics(cluster[1].address).value("disk_full") == 1
            assert cluster[1].log.count("handed over") == 1

            filler.unlink()
            led.await_state(leader=1, isr=[1, 2, 3])
            idle.await_state(leader=1, isr=[1, 3])
            assert eventually(lambda: "has room again" in cluster[1].log)
            assert Metrics(cluster[1].address).value("disk_full") == 0
            assert [each.violations() for each in (led, followed)] == [[], []]


def test_a_report_of_a_full_disk_that_lands_late_is_taken_back(cluster):
    cluster.etcd.put("full/1", True)
    eventually(lambda: cluster.etcd.get("full/1") is None)
