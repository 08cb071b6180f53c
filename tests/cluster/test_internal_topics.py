from support.cluster import STEADY, Cluster
from support.waiting import eventually


def test_every_broker_warns_of_an_internal_topic_that_was_made_too_early(tmp_path):
    settings = {
        **STEADY,
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
    }
    warning = "__consumer_offsets has 1 replica(s), though offsets.topic.replication.factor is 3"
    with Cluster(tmp_path, 1, settings) as cluster:
        for path in ("/groups/g/coordinator", "/transactions/t/coordinator"):
            assert "id" in cluster.ask(1, "GET", path)
        cluster.add_broker(2).start()
        for broker in cluster.brokers.values():
            eventually(lambda broker=broker: warning in broker.log)
            assert broker.log.count("replica(s), though") == 1


def test_a_lone_broker_has_no_cause_to(broker):
    assert b'"id"' in broker.get("/v1/groups/g/coordinator")
    assert "replica(s)" not in broker.log


def test_a_coordinator_that_has_yet_to_hear_of_its_successor_gives_out_no_old_offsets(tmp_path):
    def commit(node, offset):
        body = {"offsets": [{"topic": "t", "partition": 0, "offset": offset}]}
        return "partitions" in (cluster.ask(node, "POST", "/groups/g/offsets", body) or {})

    with Cluster(tmp_path, 2, {**STEADY, "offsets.topic.num.partitions": 1}, proxied=True) as cluster:
        cluster.create_topic("t", [[1, 2]])
        old = eventually(lambda: cluster.ask(1, "GET", "/groups/g/coordinator").get("id"))
        eventually(lambda: commit(old, 1))
        cluster.etcd_links[old].cut()
        cluster.expire(old)
        eventually(lambda: commit(3 - old, 2))
        assert cluster.ask(old, "GET", "/groups/g/offsets").get("error") == "COORDINATOR_NOT_AVAILABLE"
