import pytest
from hypothesis import HealthCheck, settings

from support.broker import BrokerProcess

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture
def broker(tmp_path):
    with BrokerProcess(tmp_path / "broker") as process:
        yield process


@pytest.fixture(scope="module")
def shared_broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker")) as process:
        yield process


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Keep a module on one worker if its tests share a broker or the like, so that it starts only once."""
    for item in items:
        definitions = (each[-1] for each in item._fixtureinfo.name2fixturedefs.values())
        if any(each.scope == "module" for each in definitions) and not item.get_closest_marker("xdist_group"):
            item.add_marker(pytest.mark.xdist_group(item.nodeid.partition("::")[0]))
