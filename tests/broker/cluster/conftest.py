import pytest

from support.cluster import STEADY, Cluster


@pytest.fixture(scope="module")
def shared_cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster"), settings=STEADY, proxied=True) as running:
        yield running


@pytest.fixture
def cluster(shared_cluster):
    """Three brokers, all running and without topics, where nothing happens by timeout."""
    shared_cluster.heal()
    for topic in shared_cluster.ask(1, "GET", "/topics")["topics"]:
        if not topic["internal"]:
            shared_cluster.ask(1, "DELETE", f"/topics/{topic['name']}")
    seen = {node: len(broker.log) for node, broker in shared_cluster.brokers.items()}
    yield shared_cluster
    for node, start in seen.items():
        print(f"--- broker {node}\n{shared_cluster[node].log[start:]}")
