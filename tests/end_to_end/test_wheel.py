"""What each wheel must pass before it is released. It needs nothing but the wheel and pytest."""

import importlib
import os

import pytest


@pytest.mark.skipif(not os.environ.get("CI"), reason="Set CI=true to require the compiled parts.")
@pytest.mark.parametrize("name", ["records._kernel", "platform._sync_loop", "kafka.connection"])
def test_a_part_is_compiled(name):
    assert importlib.import_module(f"cordwood.{name}").__file__.endswith(".so")


@pytest.mark.cordwood(users={"bob": "secret"}, tls=True)
def test_a_cluster_compacts_and_outlives_its_leader(cordwood_cluster):
    cordwood_cluster.create_topic("t", config={"cleanup.policy": "compact"})
    cordwood_cluster.produce_many("t", [("k", "old"), ("k", "new")])
    cordwood_cluster.clean("t")
    cordwood_cluster.leader("t").kill()
    assert [each.value for each in cordwood_cluster.read("t")] == [b"new"]
