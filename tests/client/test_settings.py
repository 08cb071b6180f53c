import subprocess
import sys

import pytest

import cordwood_client
from cordwood_client.errors import InvalidConfig
from cordwood_client.settings import ProducerSettings
from cordwood_client.transport.addresses import Address, parse_addresses


def test_strings_mean_the_same_as_numbers_and_booleans():
    typed = {"enable.idempotence": True, "acks": -1, "retries": 5, "linger.ms": 2e3}
    strings = {"enable.idempotence": "true", "acks": "all", "retries": " 5", "linger.ms": "2s"}
    settings = ProducerSettings.from_properties(typed)
    assert settings == ProducerSettings.from_properties(strings)
    assert (settings.retries, settings.linger_ms) == (5, 2000)


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"linger_ms": 5}, "Did you mean 'linger.ms'"),
        ({"auto.offset.reset": "earliest"}, "belongs to the consumer"),
        ({"acks": 2}, "one of all, -1, 1, 0"),
        ({"retries": True}, "whole number"),
        ({"retries": -1}, "at least 0"),
        ({"security.protocol": "TLS"}, "one of plaintext, ssl"),
        ({"enable.idempotence": True, "acks": 1}, "needs acks=all"),
        ({"enable.idempotence": "true", "retries": 0}, "needs retries above 0"),
        ({"enable.idempotence": True, "max.in.flight.requests.per.connection": 6}, "at most 5"),
        ({"linger.ms": 500, "delivery.timeout.ms": 100}, "delivery.timeout.ms=100"),
    ],
)
def test_bad_properties_are_refused(properties, message):
    with pytest.raises(InvalidConfig, match=message):
        cordwood_client.Producer("localhost:1", properties)


def test_idempotence_is_the_default_unless_other_properties_rule_it_out():
    assert ProducerSettings.from_properties({}).enable_idempotence
    assert not ProducerSettings.from_properties({"acks": 1}).enable_idempotence


def test_the_address_is_given_once_and_first():
    with pytest.raises(InvalidConfig, match="conflicts"):
        cordwood_client.Admin("localhost:1", {"bootstrap.servers": "localhost:2"})
    with pytest.raises(InvalidConfig, match="properties come second"):
        cordwood_client.Admin({"bootstrap.servers": "localhost:2"})


def test_addresses():
    addresses = parse_addresses("a.b:1, PLAINTEXT://c:2,[::1]:3,:4,a.b:1,")
    assert addresses == (Address("a.b", 1), Address("c", 2), Address("::1", 3), Address("localhost", 4))
    assert str(addresses[2]) == "[::1]:3"


@pytest.mark.parametrize(
    "text", ["", "host", "host:0", "host:70000", "host:x", "a b:1", "a..b:1", "SSL://a:1"]
)
def test_bad_addresses(text):
    with pytest.raises(InvalidConfig, match="Write HOST:PORT"):
        parse_addresses(text)


def test_every_public_name_exists():
    for name in cordwood_client.__all__:
        assert getattr(cordwood_client, name).__name__.endswith(name)


def test_errors_and_tools_load_without_aiohttp():
    program = """
import importlib, pkgutil, sys
import cordwood_client.errors, cordwood_client.tools as tools
for module in pkgutil.iter_modules(tools.__path__):
    importlib.import_module(f"{tools.__name__}.{module.name}")
assert "aiohttp" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)
