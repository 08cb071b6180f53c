"""TLS, with the bundled client and tools."""

import subprocess

import pytest

from cordwood.config import Endpoint
from cordwood.listener.listener import exposure
from cordwood_client.blocking import Admin, Consumer, Producer
from cordwood_client.errors import BrokerNotAvailable, InvalidConfig, SaslAuthenticationFailed
from support.security import PASSWORDS, Secrets


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("tls"))


@pytest.fixture(scope="module")
def secured(secrets):
    with secrets.broker() as broker:
        yield broker
        assert not any(password in broker.log for password in PASSWORDS.values())


def test_the_bundled_client_signs_in_over_tls(secrets, secured):
    value = bytes(range(256)) * 3000
    with Producer(secured.address, secrets.properties("read-write")) as producer:
        producer.send("sealed", value)
    properties = secrets.properties("read-only") | {"auto.offset.reset": "earliest", "group.id": "readers"}
    with Consumer(secured.address, properties) as consumer:
        consumer.subscribe(["sealed"])
        assert [record.value for record in consumer.poll(60)] == [value]
        consumer.commit()


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-512"])
def test_the_tools_take_a_java_properties_file(secrets, secured, mechanism):
    done = secured.run(
        "topics", "--create", "--topic", mechanism, "--command-config", secrets.java_properties(mechanism)
    )
    assert (done.stdout, done.stderr) == (f"Created topic {mechanism}.\n", "")
    done = secured.run(
        "topics",
        "--delete",
        "--topic",
        mechanism,
        "--command-config",
        secrets.java_properties(mechanism, "read-write"),
    )
    assert done.returncode == 1
    assert "takes the role admin" in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("changed", "error", "says"),
    [
        ({"sasl.password": "guess"}, SaslAuthenticationFailed, "Invalid username or password"),
        ({"ssl.ca.location": ""}, InvalidConfig, "certificate of .* was refused"),
        ({"security.protocol": "SSL", "sasl.password": ""}, SaslAuthenticationFailed, "needs sign-in"),
        (
            {"security.protocol": "SASL_PLAINTEXT", "ssl.ca.location": ""},
            BrokerNotAvailable,
            "security.protocol",
        ),
        ({"security.protocol": "SSL"}, InvalidConfig, "has no sign-in"),
        ({"ssl.ca.location": __file__}, InvalidConfig, "Give a PEM file"),
    ],
)
def test_a_client_that_is_set_up_wrongly_is_told_how(secrets, secured, changed, error, says):
    with pytest.raises(error, match=says), Admin(secured.address, secrets.properties() | changed) as admin:
        admin.list_topics()


def test_the_host_name_must_match_unless_that_is_turned_off(secrets, secured):
    address = f"localhost:{secured.port}"
    with pytest.raises(InvalidConfig, match="mismatch"), Admin(address, secrets.properties()) as admin:
        admin.brokers()
    with Admin(address, secrets.properties() | {"ssl.endpoint.identification.algorithm": ""}) as admin:
        assert len(admin.brokers()) == 1


def test_a_client_certificate_can_be_required(tmp_path):
    secrets = Secrets(tmp_path)
    with secrets.broker("SSL", {"ssl.client.auth": "required"}) as broker:
        properties = secrets.properties(protocol="SSL")
        with Admin(broker.address, properties | {"ssl.keystore.location": secrets.keystore}) as admin:
            assert admin.list_topics() == []
        with pytest.raises(BrokerNotAvailable), Admin(broker.address, properties) as admin:
            admin.list_topics()


@pytest.mark.parametrize(
    "setting", ["ssl.keystore.location", "ssl.truststore.location", "cordwood.users.file"]
)
@pytest.mark.parametrize("path", [__file__, "missing"], ids=["garbled", "missing"])
def test_an_unusable_file_stops_the_start(tmp_path, setting, path):
    broker = Secrets(tmp_path).broker(settings={setting: path})
    done = subprocess.run(broker.command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, len(done.stderr.splitlines())) == (1, 1)
    assert path in done.stderr
    assert not broker.data_dir.exists()


@pytest.mark.parametrize(
    ("protocol", "address", "client_auth", "says"),
    [
        ("PLAINTEXT", "127.0.0.1", "none", None),
        ("PLAINTEXT", "::1", "none", None),
        ("PLAINTEXT", "0.0.0.0", "none", "without sign-in"),
        ("PLAINTEXT", "::", "required", "without sign-in"),
        ("SSL", "0.0.0.0", "requested", "without sign-in"),
        ("SSL", "0.0.0.0", "required", None),
        ("SASL_PLAINTEXT", "0.0.0.0", "none", "in the clear"),
        ("SASL_SSL", "0.0.0.0", "none", None),
    ],
)
def test_listening_beyond_loopback_earns_a_warning(protocol, address, client_auth, says):
    warning = exposure(Endpoint("L", address, 1, protocol), address, client_auth)
    assert says in warning if says else warning is None
