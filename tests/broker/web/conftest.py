import pytest

from support.browser import Browser
from support.page import write


@pytest.fixture(scope="session")
def chromium(tmp_path_factory):
    with Browser(tmp_path_factory.mktemp("profile")) as started:
        yield started


@pytest.fixture
def browser(chromium):
    chromium.open("about:blank")
    chromium.complaints()
    chromium.emulate()
    return chromium


@pytest.fixture
def orders(cordwood_broker):
    """Ten records a day for nine days, each day's in a segment. The first two days' have expired."""
    address = cordwood_broker.bootstrap_servers
    cordwood_broker.create_topic("orders", config={"retention.ms": "7d"})
    for day in range(9):
        write(address, "orders", 10)
        cordwood_broker.advance("1d" if day < 8 else "11h5m")
    return address
