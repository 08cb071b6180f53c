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
