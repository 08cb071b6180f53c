"""docker-compose.yml, run without Docker: each service's own command, settings and health check as processes.

Each container's ports become free loopback ports, and its volume a temporary directory.
"""

import contextlib
import json
import os
import re
import shlex
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

import pytest

from cordwood.config import check_static
from cordwood_client.blocking import Admin
from cordwood_client.errors import SaslAuthenticationFailed
from support.broker import CORDWOOD, BrokerProcess
from support.installing import ROOT, copy_of_source, quick_compiler
from support.ports import reserve_port
from support.programs import require
from support.waiting import eventually

pytestmark = [pytest.mark.xdist_group("compose"), pytest.mark.timeout(600)]


@pytest.fixture(scope="module")
def compose():
    require("docker-compose")
    command = ["docker-compose", "config", "--format", "json"]
    return json.loads(subprocess.run(command, cwd=ROOT, check=True, capture_output=True).stdout)


def stage(name):
    """The instructions of one stage of the Dockerfile, by keyword."""
    text = (ROOT / "Dockerfile").read_text().replace("\\\n", " ")
    body = next(part for part in re.split(r"^FROM ", text, flags=re.M) if re.match(rf"\S+ AS {name}\n", part))
    instructions = defaultdict(list)
    for keyword, rest in re.findall(r"^([A-Z]+) (.*)$", body, re.M):
        instructions[keyword].append(rest)
    return instructions


class Containers(contextlib.ExitStack):
    def __init__(self, services, directory):
        super().__init__()
        self.services, self.directory = services, directory
        self.ports = defaultdict(reserve_port)
        self.published = {
            int(port["published"]): (name, port["target"])
            for name, service in services.items()
            for port in service.get("ports", ())
        }
        self.processes = {}

    def build(self):
        copy_of_source(self.directory / "src")
        for line in stage("build")["RUN"]:
            command = [self.translated(None, word) for word in shlex.split(line)]
            command = [sys.executable if word == "python" else word for word in command]
            subprocess.run(command, check=True, env={**os.environ, "CC": quick_compiler(self.directory)})

    def translated(self, name, text):
        def address(match):
            host, port = match[1], int(match[2])
            place = (
                self.published[port]
                if host == "localhost"
                else (host if host in self.services else name, port)
            )
            return f"127.0.0.1:{self.ports[place]}"

        paths = {"/opt/cordwood": "opt", "/src": "src", "/data": f"volume-{name}"}
        text = re.sub(
            r"(?<![\w/])(/opt/cordwood|/src|/data)\b", lambda m: str(self.directory / paths[m[1]]), text
        )
        return re.sub(r"([\w.]+):(\d{4,5})\b", address, text)

    def execute(self, name, command, start=subprocess.run, **options):
        service = self.services[name]
        image = dict(line.split("=", 1) for line in stage(service["build"]["target"])["ENV"])
        settings = {
            key: self.translated(name, value)
            for key, value in (image | service.get("environment", {})).items()
        }
        settings["PATH"] = settings.get("PATH", "$PATH").replace("$PATH", os.environ["PATH"])
        return start([self.translated(name, word) for word in command], env=settings, **options)

    def up(self, *names):
        for name in names:
            service = self.services[name]
            entrypoint = json.loads(stage(service["build"]["target"])["ENTRYPOINT"][0])
            process = self.processes[name] = self.execute(
                name, entrypoint + service["command"], subprocess.Popen
            )
            self.callback(process.wait)
            self.callback(process.kill)
        for name in names:
            eventually(lambda name=name: self.is_healthy(name))

    def is_healthy(self, name):
        kind, *command = self.services[name]["healthcheck"]["test"]
        assert kind == "CMD"
        return self.execute(name, command, capture_output=True).returncode == 0


def test_the_file_keeps_data_in_volumes_and_ports_on_loopback(compose):
    assert list(compose["services"]) == ["broker1", "broker2", "broker3", "etcd"]
    for name, service in compose["services"].items():
        assert [(each["type"], each["source"], each["target"]) for each in service["volumes"]] == [
            ("volume", name, "/data")
        ]
        assert {port["host_ip"] for port in service.get("ports", ())} <= {"127.0.0.1"}
        assert stage(service["build"]["target"])["USER"] in (["etcd"], ["cordwood"])


def test_its_etcd_is_the_one_that_ci_tests_with(compose):
    require("etcd")
    found = subprocess.run(["etcd", "--version"], capture_output=True, text=True).stdout.split()[2]
    wanted = compose["services"]["etcd"]["build"]["args"]["ETCD_VERSION"]
    if found != wanted and not os.environ.get("CI"):
        pytest.skip(f"Install etcd {wanted} to run this test; this is {found}.")
    assert found == wanted


def test_a_mounted_file_beats_the_images_settings():
    image = dict(line.split("=", 1) for line in stage("broker")["ENV"])

    def settings(file, **variables):
        values = check_static(file, image | variables, {}).values
        return [values.get(name) for name in ("log.dirs", "listeners", "advertised.listeners")]

    usual = ["/data", "PLAINTEXT://0.0.0.0:9092", "PLAINTEXT://localhost:9092"]
    assert settings({}) == usual
    assert settings({"log.dir": "/mine", "listeners": "PLAINTEXT://:1"}) == ["/mine", "PLAINTEXT://:1", None]
    assert settings({"advertised.listeners": "PLAINTEXT://a:1"}) == [*usual[:2], "PLAINTEXT://a:1"]
    assert settings({"advertised.host.name": "a"}) == [*usual[:2], "PLAINTEXT://a:9092"]
    assert settings({}, CORDWOOD_LISTENERS="PLAINTEXT://:1") == ["/data", "PLAINTEXT://:1", usual[2]]


def test_a_brokers_health_check_ignores_a_proxy(compose, tmp_path):
    service = compose["services"]["broker1"]
    proxied = {**service, "environment": {"http_proxy": "http://127.0.0.1:3128"}}
    containers = Containers({"broker1": proxied}, tmp_path)
    (tmp_path / "opt").symlink_to(sys.prefix)
    assert not containers.is_healthy("broker1")
    with BrokerProcess(tmp_path, port=containers.ports["broker1", 19092]) as broker:
        broker.get("/v1/health")
        eventually(lambda: containers.is_healthy("broker1"))


def test_a_service_written_for_kafka_needs_only_the_image(tmp_path):
    jaas = 'org.apache.kafka.common.security.plain.PlainLoginModule required user_ann="hers";'
    variables = {
        "CLUSTER_ID": "MkU3OEVBNTcwNTJENDM2Qk",
        "KAFKA_NODE_ID": "7",
        "KAFKA_PROCESS_ROLES": "broker,controller",
        "KAFKA_CONTROLLER_QUORUM_VOTERS": "7@kafka:29093",
        "KAFKA_CONTROLLER_LISTENER_NAMES": "CONTROLLER",
        "KAFKA_LISTENERS": "IN://kafka:29092,CONTROLLER://kafka:29093,OUT://0.0.0.0:9092",
        "KAFKA_ADVERTISED_LISTENERS": "IN://kafka:29092,OUT://localhost:9092",
        "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP": "CONTROLLER:PLAINTEXT,IN:PLAINTEXT,OUT:SASL_PLAINTEXT",
        "KAFKA_INTER_BROKER_LISTENER_NAME": "IN",
        "KAFKA_SASL_ENABLED_MECHANISMS": "PLAIN",
        "KAFKA_LISTENER_NAME_OUT_PLAIN_SASL_JAAS_CONFIG": jaas,
        "KAFKA_JMX_PORT": "9101",
        "KAFKA_CREATE_TOPICS": "orders:3:1,users:1:1:compact",
    }
    service = {
        "build": {"target": "broker"},
        "command": json.loads(stage("broker")["CMD"][0]),
        "environment": variables,
        "ports": [{"published": 9092, "target": 9092}],
        "healthcheck": {"test": ["CMD", "kafka-topics.sh", "--bootstrap-server", "kafka:29092", "--list"]},
    }
    subprocess.run([CORDWOOD, "shims", tmp_path / "opt/bin"], check=True)
    (tmp_path / "opt/bin/cordwood").symlink_to(CORDWOOD)
    ann = {"security.protocol": "SASL_PLAINTEXT", "sasl.username": "ann", "sasl.password": "hers"}
    for _ in range(2):
        with Containers({"kafka": service}, tmp_path) as containers:
            containers.up("kafka")
            with Admin(from_host := containers.translated(None, "localhost:9092"), ann) as admin:
                assert len(admin.describe_topic("orders").partitions) == 3
                assert admin.describe_topic("users").partitions[0].leader == 7
                assert "compact" in admin.topic_config("users")["cleanup.policy"]
            with (
                pytest.raises(SaslAuthenticationFailed),
                Admin(from_host, {**ann, "sasl.password": "x"}) as guess,
            ):
                guess.list_topics()
    assert f"cluster.id={variables['CLUSTER_ID']}" in (tmp_path / "volume-kafka/meta.properties").read_text()


@pytest.mark.slow
def test_the_services_form_a_cluster_that_outlives_a_broker(compose, tmp_path):
    require("etcd", "etcdctl", "cc")
    with Containers(compose["services"], tmp_path) as containers:
        containers.build()
        containers.up("etcd")
        containers.up("broker1", "broker2", "broker3")
        from_host = containers.translated(None, "localhost:9092")
        for server, listener in ((from_host, 9092), (containers.translated(None, "broker1:19092"), 19092)):
            with Admin(server) as admin:
                ports = [broker.port for broker in admin.brokers()]
                assert ports == [containers.ports[f"broker{node}", listener] for node in (1, 2, 3)]

        def on_host(*arguments, **options):
            subprocess.run(
                [CORDWOOD, *arguments, "--bootstrap-server", from_host], check=True, text=True, **options
            )

        on_host("topics", "--create", "--topic", "logs", "--partitions", "4", "--replication-factor", "2")
        lines = [f"{number}\tline {number}" for number in range(40)]
        on_host("console-producer", "--topic", "logs", "--property", "parse.key=true", input="\n".join(lines))
        containers.processes["broker1"].kill()
        eventually(lambda: not containers.is_healthy("broker1"))
        consume = (
            "cordwood console-consumer --topic logs --from-beginning --exit-at-end --property print.key=true"
        )
        read = containers.execute("broker2", consume.split(), capture_output=True, text=True, timeout=120)
        assert sorted(read.stdout.splitlines()) == sorted(lines), read.stderr
        assert Path(tmp_path, "volume-broker2", "meta.properties").exists()
