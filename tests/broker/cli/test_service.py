"""A broker under a supervisor."""

import configparser
import json
import re
import shlex
import signal
import socket
import ssl
import subprocess
from pathlib import Path

import trustme

from cordwood_client.blocking import Admin, Producer
from support.broker import CORDWOOD, BrokerProcess
from support.cache import REPOSITORY
from support.ports import reserve_port
from support.programs import require
from support.security import Secrets
from support.waiting import PATIENCE_SECONDS, eventually


def test_the_unit_of_the_manual_is_valid_and_its_commands_do_what_systemd_expects(tmp_path):
    require("systemd-analyze")
    text = re.search(r"```ini\n(.*?)```", (REPOSITORY / "docs" / "operations.md").read_text(), re.DOTALL)[1]
    (properties := tmp_path / "server.properties").write_text(
        f"listeners=PLAINTEXT://127.0.0.1:{reserve_port()}"
    )
    for theirs, ours in (
        ("/opt/cordwood/bin/cordwood", CORDWOOD),
        ("/etc/cordwood/server.properties", properties),
        ("/var/lib/cordwood", tmp_path / "data"),
    ):
        text = text.replace(theirs, str(ours))
    (path := tmp_path / "cordwood.service").write_text(text)
    checked = subprocess.run(["systemd-analyze", "verify", path], capture_output=True, text=True)
    assert (checked.returncode, "cordwood.service" in checked.stderr) == (0, False), checked.stderr
    (unit := configparser.ConfigParser(interpolation=None)).read(path)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(f"\0{tmp_path.name}{reserve_port()}")
        systemd.settimeout(PATIENCE_SECONDS)
        environment = {"NOTIFY_SOCKET": f"@{systemd.getsockname()[1:].decode()}"}
        with subprocess.Popen(shlex.split(unit["Service"]["ExecStart"]), env=environment) as process:
            try:
                ready, status = systemd.recv(1000).decode().split("\n")
                subprocess.run(
                    unit["Service"]["ExecReload"].replace("$MAINPID", str(process.pid)),
                    shell=True,
                    check=True,
                )
                with Admin(status.rpartition(" ")[2]) as admin:
                    assert (ready, admin.list_topics()) == ("READY=1", [])
                process.terminate()
                assert (systemd.recv(1000), process.wait(PATIENCE_SECONDS)) == (b"STOPPING=1", 0)
            finally:
                process.kill()


def test_sighup_takes_a_new_certificate_and_keeps_the_old_one_if_that_is_broken(tmp_path):
    def is_trusted_by(authority):
        authority.configure_trust(context := ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT))
        try:
            with socket.create_connection(("127.0.0.1", broker.port)) as link:
                context.wrap_socket(link, server_hostname="127.0.0.1").close()
        except ssl.SSLCertVerificationError:
            return False
        return True

    secrets, newer = Secrets(tmp_path), trustme.CA()
    with secrets.broker("SSL") as broker, Admin(broker.address, secrets.properties(protocol="SSL")) as admin:
        admin.create_topic("t")
        Path(secrets.keystore).write_text("half written")
        broker.process.send_signal(signal.SIGHUP)
        eventually(lambda: "stay in use" in broker.log)
        assert is_trusted_by(secrets.authority)
        newer.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(secrets.keystore)
        broker.process.send_signal(signal.SIGHUP)
        eventually(lambda: is_trusted_by(newer))
        assert (is_trusted_by(secrets.authority), admin.list_topics()) == (False, ["t"])


def test_json_logs_have_one_object_a_line_and_only_the_chosen_levels(tmp_path):
    flags = ["--log-format", "json", "--log-level", "WARNING"]
    with BrokerProcess(tmp_path, {"num.io.threads": 3}, flags) as broker:
        second = subprocess.run(broker.command, capture_output=True, text=True)
    lines = [json.loads(line) for line in (broker.log + second.stderr).splitlines()]
    assert [each["level"] for each in lines] == ["warning", "warning", "error"]
    assert "Cannot listen" in lines[-1]["message"]


def test_a_lone_brokers_damaged_ledger_is_rebuilt_with_removal_paused(broker):
    with Admin(broker.address) as admin, Producer(broker.address) as producer:
        for name in ("first", "second", "deleted"):
            admin.create_topic(name, 2, config={"retention.ms": 10**9})
            producer.send(name, b"v", partition=1).result()
        admin.delete_topic("deleted")
    broker.stop()
    ledger = broker.data_dir / "ledger"
    ledger.write_bytes(ledger.read_bytes().replace(b"topics/first", b"topics/fXrst"))
    advice = subprocess.run(broker.command, capture_output=True, text=True).stderr.rpartition(
        "run: cordwood "
    )[2]
    repaired = broker.run(*shlex.split(advice))
    assert (repaired.returncode, re.findall(r"Topic '(\w+)' has lost", repaired.stdout)) == (0, ["first"])
    with Admin(broker.start().address) as admin:
        assert [admin.offset(name, 1, "latest") for name in admin.list_topics()] == [1, 1]
        config = admin.topic_config("second")
        assert (config["retention.ms"], config["cordwood.removal.paused"]) == (10**9, True)
