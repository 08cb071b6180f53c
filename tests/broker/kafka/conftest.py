import itertools

import pytest

from support.wire import Wire

_numbers = itertools.count()


@pytest.fixture
def wire(shared_broker):
    with Wire(shared_broker.address) as connection:
        yield connection


@pytest.fixture
def topic(wire):
    """A new topic of two partitions."""
    return wire.create_topic(f"topic-{next(_numbers)}", partitions=2)
