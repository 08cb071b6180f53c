"""The pytest plugin. Every pytest run loads it, so it imports the rest only when a test wants a broker."""

import sys
from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from cordwood.testing.broker import Temporary, TemporaryBroker
    from cordwood.testing.cluster import TemporaryCluster

_OPTIONS = {"users", "tls", "brokers"}


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "cordwood(settings, *, users, tls, brokers): for cordwood_broker and cordwood_cluster"
    )


@pytest.fixture(scope="session")
def _cordwood_hosts() -> Iterator[None]:
    from cordwood.testing.process import reusing_hosts

    with reusing_hosts():
        yield


@pytest.fixture
def cordwood_broker(request: pytest.FixtureRequest, _cordwood_hosts: None) -> Iterator["TemporaryBroker"]:
    """A Kafka-compatible broker of this test's own, with a clock that the test can advance."""
    from cordwood.testing.broker import TemporaryBroker

    arguments = _marked(request.node)
    arguments.pop("brokers", None)
    with TemporaryBroker(**arguments) as broker:
        yield broker


@pytest.fixture
def cordwood_cluster(request: pytest.FixtureRequest, _cordwood_hosts: None) -> Iterator["TemporaryCluster"]:
    """Three replicating brokers of this test's own."""
    from cordwood.testing.cluster import TemporaryCluster

    with TemporaryCluster(**_marked(request.node)) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def cordwood_session_arguments() -> dict[str, Any]:
    """Override it to give `cordwood_session_broker` its `settings`, `users` or `tls`."""
    return {}


@pytest.fixture(scope="session")
def cordwood_session_broker(
    cordwood_session_arguments: dict[str, Any], _cordwood_hosts: None
) -> Iterator["TemporaryBroker"]:
    """One broker for all tests of this process. `reset()` empties it."""
    from cordwood.testing.broker import TemporaryBroker

    with TemporaryBroker(**cordwood_session_arguments) as broker:
        yield broker


@pytest.hookimpl(tryfirst=True)
def pytest_runtest_setup() -> None:
    for each in _running():
        each._begin_test()


# The older kind of wrapper, which pytest 7 also runs.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
    for each in _running() if call.when == "call" or call.excinfo else ():
        # Also after a failure, so that a broker of wider scope carries no fault into the next test.
        checked = pytest.CallInfo.from_call(each.check_faults, call.when)
        call.excinfo = call.excinfo or checked.excinfo
    outcome = yield
    if not outcome.excinfo and (report := outcome.get_result()).failed:
        report.sections += (section for each in _running() for section in each._report())


def _running() -> list["Temporary"]:
    module = sys.modules.get("cordwood.testing.broker")
    return list(module.Temporary.running) if module else []


def _marked(item: pytest.Item) -> dict[str, Any]:
    """A test's own marks beat those of its class, which beat those of its module."""
    settings, options = dict[str, Any](), dict[str, Any]()
    for mark in item.iter_markers("cordwood"):
        given = mark.args[0] if mark.args else {}
        if not mark.kwargs.keys() <= _OPTIONS or len(mark.args) > 1 or not isinstance(given, dict):
            pytest.fail(
                "The cordwood mark takes one dict of broker settings, and users=, tls= or brokers=, as in "
                '@pytest.mark.cordwood({"num.partitions": 3}, tls=True).',
                pytrace=False,
            )
        settings, options = given | settings, {**mark.kwargs, **options}
    return {"settings": settings, **options}
