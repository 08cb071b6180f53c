import itertools
import socket

import pytest

from cordwood_client import blocking

_numbers = itertools.count()


@pytest.fixture
def topic():
    """A name that no other test uses."""
    return f"topic-{next(_numbers)}"


@pytest.fixture
def admin(shared_broker):
    with blocking.Admin(shared_broker.address) as admin:
        yield admin


@pytest.fixture
def vacant_address():
    """A loopback address that refuses connections."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{held.getsockname()[1]}"


@pytest.fixture
def read_all():
    def read(address, topic):
        with blocking.Consumer(address, {"auto.offset.reset": "earliest"}) as consumer:
            consumer.subscribe(topic)
            ends, records = consumer.end_offsets(), []
            for _ in range(1000):
                if all(consumer.position(partition) >= end for partition, end in ends.items()):
                    return records
                records += consumer.poll(0.1, max_records=10_000)
        raise AssertionError(f"never reached {ends}")

    return read
