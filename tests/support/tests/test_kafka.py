"""The harness on which the comparisons with Kafka rest."""

import zipfile

import pytest

from support.kafka import TOOLS, RealKafka, jars, run_tool
from support.programs import require


def test_a_record_survives_a_restart(tmp_path):
    require("java", "mvn")
    with RealKafka(tmp_path) as kafka:
        topic = ("--bootstrap-server", kafka.bootstrap_servers, "--topic", "t")
        run_tool("topics", *topic, "--create")
        run_tool("console-producer", *topic, input="café\n")
        first_pid = kafka.pid
        kafka.restart()
        assert kafka.pid != first_pid
        read = run_tool("console-consumer", *topic, "--partition", 0, "--offset", 0, "--max-messages", 1)
        assert read.stdout.splitlines()[-1] == "café"
        assert (kafka.log_dir / "t-0" / f"{0:020}.log").exists()


def test_every_tool_is_in_this_release():
    require("java", "mvn")
    classes = set()
    for jar in jars().glob("kafka*.jar"):
        with zipfile.ZipFile(jar) as archive:
            classes.update(archive.namelist())
    assert [tool for tool, main in TOOLS.items() if f"{main.replace('.', '/')}.class" not in classes] == []


@pytest.mark.parametrize(("ci", "outcome"), [("", pytest.skip.Exception), ("true", pytest.fail.Exception)])
def test_a_missing_program_skips_but_fails_in_ci(monkeypatch, tmp_path, ci, outcome):
    monkeypatch.setenv("CI", ci)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(BaseException, match="Install kcat") as raised:
        require("kcat")
    assert raised.type is outcome
