from support.cluster import STEADY, Cluster
from support.waiting import eventually


def test_an_internal_topic_that_was_made_too_early_grows_as_far_as_its_setting_asks(tmp_path):
    settings = {
        **STEADY,
        "offsets.topic.num.partitions": 2,
        "transaction.state.log.num.partitions": 1,
        "transaction.state.log.replication.factor": 1,
    }
    with Cluster(tmp_path, 1, settings) as cluster:
        for path in ("/groups/g/coordinator", "/transactions/t/coordinator"):
            assert "id" in cluster.ask(1, "GET", path)
        cluster.add_broker(2).start()
        for index in range(2):
            cluster.await_state("__consumer_offsets", index, replicas=[1, 2], isr=[1, 2])
        assert cluster.replicas("__transaction_state") == [1]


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
