"""The pytest plugin. Every pytest run loads it, so it imports the rest only when a test wants a broker."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING, Any

import pytest

if TYPE_CHECKING:
    from cordwood.testing.broker import TemporaryBroker

_BROKER = pytest.StashKey["TemporaryBroker"]()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "cordwood(settings): broker settings for the cordwood_broker fixture")


@pytest.fixture(scope="session")
def _cordwood_hosts() -> Iterator[None]:
    from cordwood.testing.process import reusing_hosts

    with reusing_hosts():
        yield


@pytest.fixture
def cordwood_broker(request: pytest.FixtureRequest, _cordwood_hosts: None) -> Iterator["TemporaryBroker"]:
    """A Kafka-compatible broker of this test's own, with a clock that the test can advance."""
    from cordwood.testing.broker import TemporaryBroker

    broker = request.node.stash[_BROKER] = TemporaryBroker(_marked_settings(request.node))
    with broker:
        yield broker


# The older kind of wrapper, which pytest 7 also runs.
@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    outcome = yield
    if _BROKER in item.stash and not outcome.excinfo and (report := outcome.get_result()).failed:
        report.sections.append(("Cordwood broker log", item.stash[_BROKER].log))


def _marked_settings(item: pytest.Item) -> dict[str, Any]:
    """A test's own marks beat those of its class, which beat those of its module."""
    settings: dict[str, Any] = {}
    for mark in item.iter_markers("cordwood"):
        if mark.kwargs or len(mark.args) != 1 or not isinstance(mark.args[0], dict):
            pytest.fail(
                "The cordwood mark takes one dict of broker settings, as in "
                '@pytest.mark.cordwood({"num.partitions": 3}).',
                pytrace=False,
            )
        settings = mark.args[0] | settings
    return settings
