"""Against a running Kafka: what it really removes never exceeds what was foreseen."""

import json
import random
import shlex
import sys
import time
from pathlib import Path

import pytest
from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient, OffsetSpec
from cryptography.hazmat.primitives.serialization import (
    Encoding,
    NoEncryption,
    PrivateFormat,
    load_pem_private_key,
)

from cordwood.cli import main
from cordwood.cli.live_kafka import losses
from cordwood.cli.live_kafka.properties import for_librdkafka
from cordwood_client.errors import InvalidConfig
from support.kafka import RealKafka, run_tool
from support.ports import reserve_port
from support.programs import require
from support.security import AUTHORIZER, Secrets
from support.waiting import PATIENCE_SECONDS, eventually

HOUR = 3_600_000
RECORDS = 30
SASL = "SASL_PLAINTEXT"
JAAS = "org.apache.kafka.common.security.plain.PlainLoginModule required {};"
SCRAM = "org.apache.kafka.common.security.scram.ScramLoginModule required {};"


@pytest.fixture(scope="module")
def kafka(tmp_path_factory):
    require("java", "mvn")
    secrets = Secrets(tmp_path_factory.mktemp("secrets"))
    # Java reads keys only as PKCS#8.
    issued = secrets.authority.issue_cert("127.0.0.1")
    key = load_pem_private_key(issued.private_key_pem.bytes(), None)
    Path(secrets.keystore).write_bytes(
        key.private_bytes(Encoding.PEM, PrivateFormat.PKCS8, NoEncryption())
        + issued.cert_chain_pems[0].bytes()
    )
    protocols = {"CONTROLLER": "PLAINTEXT", **{each: each for each in ("PLAINTEXT", SASL, "SASL_SSL")}}
    settings = {
        "authorizer.class.name": AUTHORIZER,
        "super.users": "User:ANONYMOUS;User:ann",
        **{f"ssl.{each}.type": "PEM" for each in ("keystore", "truststore")},
        **{f"ssl.{each}.location": getattr(secrets, each) for each in ("keystore", "truststore")},
        "listener.name.sasl_ssl.ssl.client.auth": "required",
        "listener.name.sasl_ssl.sasl.enabled.mechanisms": "SCRAM-SHA-512",
        "listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config": SCRAM.format(""),
        "log.initial.task.delay.ms": 0,
        "log.retention.check.interval.ms": 200,
        "log.cleaner.dedupe.buffer.size": 4 << 20,
        "log.retention.hours": 12,
        "sasl.enabled.mechanisms": "PLAIN",
        "listener.security.protocol.map": ",".join(
            f"{name}:{protocol}" for name, protocol in protocols.items()
        ),
        "listener.name.sasl_plaintext.plain.sasl.jaas.config": JAAS.format('user_ann="secret"'),
    }
    kafka = RealKafka(tmp_path_factory.mktemp("kafka"), settings)
    kafka.with_sign_in, kafka.with_tls = (f"127.0.0.1:{reserve_port()}" for _ in range(2))
    kafka.secrets = secrets
    kafka.settings["listeners"] += f",SASL_PLAINTEXT://{kafka.with_sign_in},SASL_SSL://{kafka.with_tls}"
    with kafka:
        kafka.admin = AdminClient({"bootstrap.servers": kafka.bootstrap_servers})
        yield kafka
        del kafka.admin


@pytest.fixture
def run(kafka, capsys, tmp_path):
    def running(command, *arguments, text=None, server=None):
        if text is not None:
            (path := tmp_path / "topics.toml").write_text(text)
            arguments = (path, *arguments)
        status = main(
            [command, *map(str, arguments), "--bootstrap-server", server or kafka.bootstrap_servers]
        )
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments and out else out + err

    return running


def file_for(topic, config):
    return "\n".join(
        [f"[topics.{topic}]", *(f'config."{name}" = "{value}"' for name, value in config.items())]
    )


def await_applied(run, text, *flags):
    assert run("apply", *flags, text=text)[0] == 0
    eventually(lambda: run("plan", "--json", text=text)[1]["changes"] == [])


def fill(run, kafka, topic, config, ages=range(RECORDS, 0, -1), size=lambda: 100):
    """One batch for each age, in hours."""
    await_applied(run, file_for(topic, config))
    producer = Producer({"bootstrap.servers": kafka.bootstrap_servers})
    for age in ages:
        producer.produce(topic, bytes(size()), b"k", timestamp=int(time.time() * 1000) - age * HOUR)
        assert producer.flush(PATIENCE_SECONDS) == 0


def commit(kafka, group, topic, offset):
    asked = [ConsumerGroupTopicPartitions(group, [TopicPartition(topic, 0, offset)])]
    eventually(lambda: not kafka.admin.alter_consumer_group_offsets(asked)[group].exception())


def start_of(kafka, topic):
    (reply,) = kafka.admin.list_offsets({TopicPartition(topic, 0): OffsetSpec.earliest()}).values()
    return reply.result().offset


def await_two_checks(run, kafka, name):
    for each in (f"{name}-first", f"{name}-second"):
        fill(run, kafka, each, {"retention.ms": 1}, [1])
        eventually(lambda each=each: start_of(kafka, each) == 1)


def test_the_real_loss_is_never_more_and_is_the_same_where_whole_segments_expire(run, kafka):
    chance, limit = random.Random(7), {"retention.ms": 20 * HOUR + HOUR // 2}
    shuffled = {"ages": [max(1, age + chance.randint(-4, 4)) for age in range(RECORDS, 0, -1)]}
    cases = {
        "whole": (200, limit, {}),
        "straddling": (700, limit, {}),
        "shuffled": (400, limit, shuffled),
        "inherits": (200, {}, {}),
        "by-size": (
            900,
            {"retention.ms": -1, "retention.bytes": 9000},
            {"size": lambda: chance.randint(0, 700)},
        ),
        "roomy": (900, {"retention.ms": -1, "retention.bytes": 20_000}, {}),
    }
    for topic, (segment_bytes, _, how) in cases.items():
        fill(run, kafka, topic, {"retention.ms": -1, "internal.segment.bytes": segment_bytes}, **how)
    commit(kafka, "billing", "whole", 4)
    text = "\n".join(
        file_for(topic, {"internal.segment.bytes": size, **config})
        for topic, (size, config, _) in cases.items()
    )
    status, plan = run("plan", "--json", text=text)
    assert (status, plan["at_most"], plan["bytes_lost"], plan["unread_lost"]) == (
        3,
        True,
        None,
        {"billing": 6},
    )
    status, said = run(
        "configs", "--alter", "--topic", "whole", "--add-config", "retention.ms=1230m", "--dry-run"
    )
    assert status == 3 and "whole: at most 10 of 30 records would go" in said
    assert run("apply", text=text)[0] == 3
    await_two_checks(run, kafka, "before")
    assert [start_of(kafka, each) for each in cases] == [0] * len(cases)

    await_applied(run, text, "--allow-loss")
    await_two_checks(run, kafka, "after")
    foreseen = {each["topic"]: each["records_lost"] for each in plan["changes"]}
    lost = {each: start_of(kafka, each) for each in cases}
    assert [(lost[each], foreseen[each]) for each in ("whole", "inherits", "roomy")] == [
        (10, 10),
        (19, 19),
        (0, 0),
    ]
    assert all(
        0 < lost[each] <= foreseen[each] < RECORDS for each in ("straddling", "shuffled", "by-size")
    ), (lost, foreseen)
    assert lost["straddling"] < foreseen["straddling"]


def test_explain_and_the_audit(run, kafka):
    fill(run, kafka, "read", {"retention.ms": 36 * HOUR})
    fill(run, kafka, "table", {"cleanup.policy": "compact", "retention.ms": HOUR}, [1])
    commit(kafka, "slow", "read", 1)
    commit(kafka, "quick", "read", 25)
    report = run("explain", "--topic", "read", "--json")[1]
    hours = {
        name: (each["loss_at_ms"] - report["now_ms"]) / HOUR
        for name, each in report["partitions"][0]["groups"].items()
    }
    assert hours == pytest.approx({"slow": 7, "quick": 31}, abs=0.05)
    assert "log.retention" not in report["settings"]["retention.ms"]["shown"]
    assert "Group quick: at offset 25, 5 behind" in run("explain", "--topic", "read", "--group", "quick")[1]
    assert "can lose data in 1d 6h" in run("explain", "--group", "quick")[1]
    audit = run("explain", "--json")[1]
    assert [(each["group"], each["is_close"]) for each in audit["groups"] if each["topic"] == "read"] == [
        ("slow", True),
        ("quick", False),
    ]
    [finding] = (each for each in audit["findings"] if each["topic"] == "table")
    run_tool("configs", *shlex.split(finding["command"])[1:])
    eventually(lambda: all(each["topic"] != "table" for each in run("explain", "--json")[1]["findings"]))
    assert "has no topic 'absent'" in run("explain", "--topic", "absent")[1]
    assert "absent" not in kafka.admin.list_topics().topics


def test_export_mistakes_growth_and_pruning(run, kafka):
    fill(run, kafka, "kept", {"segment.ms": "1d"}, [])
    fill(run, kafka, "dropped", {}, [1, 1])
    _, text = run("plan", "--export")
    assert (
        "__consumer" not in text
        and run("plan", "--prune", text=text)[1] == "The cluster is as the file says.\n"
    )
    for line, told in (
        ('config."cordwood.mode" = "exact"', "line 3: topic kept: Only Cordwood has"),
        ("config.retension.ms = 5", "line 3: topic kept: Kafka says: Unknown topic config name"),
        ("replication_factor = 2", "line 3: topic kept: On Kafka"),
    ):
        assert told in run("apply", text=f"[topics.new]\n[topics.kept]\n{line}")[1]
    assert (
        run(
            "configs", "--alter", "--topic", "dropped", "--add-config", "cleanup.policy=compact", "--dry-run"
        )[0]
        == 3
    )
    text = text.replace("[topics.dropped]", "[topics.other]").replace(
        "[topics.kept]\npartitions = 1", "[topics.kept]\npartitions = 2"
    )
    assert run("apply", "--prune", "--json", text=text)[1]["records_lost"] == 2
    await_applied(run, text, "--prune", "--allow-loss")
    eventually(lambda: {"new", "dropped"}.isdisjoint(kafka.admin.list_topics().topics))


def test_the_users_own_file_signs_in(run, kafka, tmp_path):
    for password, status in (("secret", 0), ("guessed", 1)):
        jaas = JAAS.format(f'username="ann" password="{password}"')
        lines = f"security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config={jaas}\nacks=all\n"
        (path := tmp_path / "client.properties").write_text(lines)
        found, said = run("plan", "--export", "--command-config", path, server=kafka.with_sign_in)
        assert found == status and password not in said
    assert "Authentication failed" in said


def test_over_tls_a_user_with_few_rights_gets_looser_bounds_and_is_told_why(run, kafka, tmp_path):
    def allow(*what):
        run_tool("acls", *server, "--add", "--allow-principal", "User:bob", *what)

    def plan(config):
        text, flags = file_for("guarded", config), ("--command-config", path, "--json")
        status, report = run("plan", *flags, text=text, server=kafka.with_tls)
        change = report["changes"][0] if status != 1 else {}
        return change.get("records_lost"), change.get("unread_lost"), " ".join(change.get("notes", ()))

    server, secrets = ("--bootstrap-server", kafka.bootstrap_servers), kafka.secrets
    kept = {"retention.ms": 100 * HOUR}
    fill(run, kafka, "guarded", kept, [20, 2, 1])
    commit(kafka, "hidden", "guarded", 0)
    run_tool(
        "configs", *server, "--alter", "--user", "bob", "--add-config", "SCRAM-SHA-512=[password=secret]"
    )
    allow("--operation", "Describe", "--operation", "DescribeConfigs", "--topic", "guarded")
    jaas = SCRAM.format('username="bob" password="secret"')
    (path := tmp_path / "client.properties").write_text(
        f"security.protocol=SASL_SSL\nsasl.mechanism=SCRAM-SHA-512\nsasl.jaas.config={jaas}\n"
        f"ssl.truststore.type=PEM\nssl.truststore.location={secrets.truststore}\n"
        f"ssl.keystore.type=PEM\nssl.keystore.location={secrets.keystore}\n"
    )
    eventually(lambda: plan({"retention.ms": "10h"})[:2] == (1, {}))
    roomy = kept | {"retention.bytes": 10**6}
    for config, why in (({}, "defaults, which would then apply, cannot be read"), (roomy, "may not be read")):
        lost, _, notes = plan(config)
        assert (lost, why in notes) == (3, True), notes
    allow("--operation", "Read", "--topic", "guarded")
    allow("--operation", "Describe", "--group", "hidden")
    allow("--operation", "DescribeConfigs", "--cluster")
    eventually(lambda: plan({})[:2] == (1, {"hidden": 1}))
    assert plan(roomy)[0] == 0


def test_what_is_too_much_to_measure_counts_as_lost(run, kafka, monkeypatch):
    fill(run, kafka, "large", {"retention.ms": -1}, [1] * 100)
    text = file_for("large", {"retention.ms": -1, "retention.bytes": 10**6})
    assert run("plan", "--json", text=text)[1]["records_lost"] == 0
    monkeypatch.setattr(losses, "MAX_READ_BYTES", 1000)
    [change] = run("plan", "--json", text=text)[1]["changes"]
    assert 0 < change["records_lost"] < 100 and "Only the newest" in " ".join(change["notes"])


def test_without_the_extra_it_says_what_to_install(run, monkeypatch):
    for name in [each for each in sys.modules if each.startswith("cordwood.cli.live_kafka.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "confluent_kafka.admin", None)
    assert "pip install 'cordwood[kafka]'" in run("explain")[1]


def test_javas_names_for_tls_are_translated_or_refused_with_the_remedy():
    given = {"ssl.truststore.location": "ca.pem", "ssl.keystore.location": "me", "ssl.keystore.type": "pem"}
    assert for_librdkafka(given | {"ssl.endpoint.identification.algorithm": "", "linger.ms": "1"}) == {
        "ssl.ca.location": "ca.pem",
        "ssl.certificate.location": "me",
        "ssl.key.location": "me",
        "ssl.endpoint.identification.algorithm": "none",
    }
    with pytest.raises(InvalidConfig, match="keytool -list -rfc"):
        for_librdkafka({"ssl.truststore.location": "trust.JKS"})
