"""Each kind of file that people write reads the same however their editor or spreadsheet saved it."""

import json
import re

import pytest

from cordwood.cli import serve, users
from cordwood.service.access.principals import Role
from cordwood.service.access.users import encode_users, new_user
from cordwood_client.blocking import Admin
from cordwood_client.tools import configs, consumer_groups, delete_records, topics
from support.group_members import write

ANY_TEXT = {
    "byte order mark": lambda text: text.encode("utf-8-sig"),
    "UTF-16": lambda text: text.encode("utf-16"),
    "CRLF": lambda text: text.replace("\n", "\r\n").encode(),
    "trailing blanks": lambda text: text.replace("\n", " \t\n\n").encode(),
    "spacing": lambda text: re.sub("(?m)^", "  ", text.replace(",", " , ")).encode(),
}
PROPERTIES = {
    **ANY_TEXT,
    "spacing": lambda text: re.sub("(?m)^", "  ", text.replace("=", " =\t")).encode(),
    "colons": lambda text: text.replace("=", ": ").encode(),
    "continued lines": lambda text: re.sub("[=,]", "\\g<0>\\\\\r\n    ", text).encode(),
}
TABLES = {
    **ANY_TEXT,
    "semicolons": lambda text: text.replace(",", ";").encode(),
    "tabs": lambda text: text.replace(",", "\t").encode(),
    "quotes": lambda text: re.sub("[^,\n]+", r'"\g<0>"', text).encode(),
    "headings and empty cells": lambda text: f"Topic,Partition,Offset\n{text},,\n".replace(
        "\n", ",\n"
    ).encode(),
}


def each_of(forms):
    return pytest.mark.parametrize("form", forms.values(), ids=forms.keys())


@pytest.fixture
def saved(tmp_path, form):
    def save(text):
        (tmp_path / "file").write_bytes(form(text))
        return str(tmp_path / "file")

    return save


@pytest.fixture
def admin(shared_broker, monkeypatch):
    monkeypatch.setenv("CORDWOOD_BOOTSTRAP_SERVER", shared_broker.address)
    with Admin(shared_broker.address) as admin:
        yield admin


@pytest.fixture
def topic(shared_broker, admin):
    """With twenty records."""
    admin.create_topic(name := f"t{len(admin.list_topics())}")
    write(shared_broker.address, name, range(20))
    return name


@each_of(PROPERTIES)
def test_server_properties(saved):
    path = saved("log.retention.hours=12\n# A note\nlog.cleanup.policy=compact,delete\n")
    found = serve._settings(serve._parser().parse([path]), {})
    assert found.values == {"log.retention.hours": "12", "log.cleanup.policy": "compact,delete"}


@each_of(PROPERTIES)
def test_command_config(saved, shared_broker, topic, monkeypatch, capsys):
    monkeypatch.setenv("CORDWOOD_BOOTSTRAP_SERVER", "not an address")
    path = saved(f"bootstrap.servers={shared_broker.address}\nrequest.timeout.ms=60000\n")
    assert topics.main(["--list", "--command-config", path]) == 0
    assert topic in capsys.readouterr().out.split()


@each_of(PROPERTIES)
def test_add_config_file(saved, admin, topic):
    path = saved("retention.ms=86400000\ncleanup.policy=compact,delete\n")
    assert configs.main(["--alter", "--topic", topic, "--add-config-file", path]) == 0
    config = admin.topic_config(topic)
    assert (config["retention.ms"], config["cleanup.policy"]) == (86400000, "compact,delete")


@each_of(ANY_TEXT)
def test_offset_json_file(saved, admin, topic):
    path = saved(json.dumps({"partitions": [{"topic": topic, "partition": 0, "offset": 12}]}, indent=1))
    assert delete_records.main(["--offset-json-file", path]) == 0
    assert admin.offset(topic, 0, "earliest") == 12


@each_of(TABLES)
def test_reset_from_file(saved, admin, topic):
    path = saved(f"{topic},0,12\n")
    assert consumer_groups.main(["--reset-offsets", "--group", topic, "--from-file", path, "--execute"]) == 0
    assert admin.group_offsets(topic) == {(topic, 0): 12}


@each_of(ANY_TEXT)
def test_users_file(saved, capsys):
    text = encode_users({"ann": new_user(Role.ADMIN, "secret")})
    assert users.main([saved(text)]) == 0
    assert capsys.readouterr().out == "ann\tadmin\n"
