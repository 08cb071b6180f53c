"""Real clients over SASL_SSL."""

import confluent_kafka
import pytest

from support.clients.libraries import Confluent
from support.clients.programs import JavaTools, Kcat
from support.security import Secrets
from support.waiting import eventually

MECHANISMS = ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"]
# The second is larger than a TLS record, and than the buffer that connections share.
RECORDS = [["small", "value", []], ["large", "timber " * 100_000, []]]


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("secured"))


@pytest.fixture(scope="module")
def address(secrets):
    with secrets.broker(settings={"offsets.topic.num.partitions": 1}) as broker:
        yield broker.address


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.parametrize("kind", [Confluent, Kcat])
def test_a_writer_produces_and_a_reader_consumes_in_a_group(secrets, address, kind, mechanism):
    writer, reader = (
        kind(address, secrets.properties(user) | {"sasl.mechanism": mechanism, "enable.idempotence": "false"})
        for user in ("read-write", "read-only")
    )
    topic = f"{kind.__name__}-{mechanism}"
    writer.produce(topic, RECORDS, "none")
    assert [row[2:] for row in reader.consume(topic, 2, f"readers-of-{topic}", 0, 1 << 20)] == RECORDS
    with pytest.raises(Exception, match=r"Topic authorization failed"):
        reader.produce(topic, RECORDS[:1], "none")


def test_javas_tools_sign_in_by_each_mechanism(secrets, address):
    tools = JavaTools(address)
    plain, short, long = (("--command-config", secrets.java_properties(each)) for each in MECHANISMS)
    tools.run("topics", *plain, "--create", "--topic", "java")
    tools.run("console-producer", *short, "--topic", "java", "--sync", input="hello\n")
    assert (
        tools.run("console-consumer", *long, "--topic", "java", "--from-beginning", "--max-messages", 1)
        == "hello\n"
    )
    with pytest.raises(RuntimeError, match="takes the role admin for DELETE on topic"):
        tools.run(
            "topics",
            "--command-config",
            secrets.java_properties("PLAIN", "read-write"),
            "--delete",
            "--topic",
            "java",
        )


@pytest.mark.parametrize("mechanism", MECHANISMS)
def test_a_wrong_password_is_reported_as_such(secrets, address, mechanism):
    errors = []
    wrong = {"sasl.mechanism": mechanism, "sasl.password": "guess", "error_cb": errors.append}
    with confluent_kafka.Producer(
        {"bootstrap.servers": address, **secrets.properties(), **wrong}
    ) as producer:
        eventually(lambda: producer.poll(0.1) and errors)
    assert errors[0].code() == confluent_kafka.KafkaError._AUTHENTICATION
    assert "Invalid username or password" in errors[0].str()
