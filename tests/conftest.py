import compileall
import importlib.util
import os
import sys

import pytest
from hypothesis import HealthCheck, settings

from support.broker import BrokerProcess
from support.cluster import STEADY, Cluster

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_configure(config):
    config.addinivalue_line("markers", "slow: installs, cut-out rules and random faults on real processes")
    # Container images often set PYTHONDONTWRITEBYTECODE, which triples the cost of each broker's start.
    sys.dont_write_bytecode = False
    for package in ("cordwood", "cordwood_client"):
        compileall.compile_dir(*importlib.util.find_spec(package).submodule_search_locations, quiet=2)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """In CI nothing may be missing, so only a `skipif` mark, which names a platform, may skip a test."""
    report = yield
    excused = hasattr(report, "wasxfail") or any(mark.args[0] for mark in item.iter_markers("skipif"))
    if report.skipped and os.environ.get("CI") and not excused:
        report.outcome, report.longrepr = "failed", f"Skipped in CI: {call.excinfo.value}"
    return report


@pytest.fixture
def broker(tmp_path):
    with BrokerProcess(tmp_path / "broker") as process:
        yield process


@pytest.fixture(scope="module")
def shared_broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker")) as process:
        yield process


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


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a module on one worker if its tests share a broker or the like, so that it starts only once."""
    for item in items:
        definitions = (each[-1] for each in item._fixtureinfo.name2fixturedefs.values())
        if any(each.scope == "module" for each in definitions) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
