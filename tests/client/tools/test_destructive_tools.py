"""`erase`, and the dry runs of the other commands that destroy records, as processes."""

import json

import pytest

from cordwood_client.errors import InvalidRequest
from cordwood_client.tools.erase import parse_keys
from support.disk_contents import on_disk


def fill(broker, topic, lines="ann\t1\nbob\t2\nann\t3\ncy\t4\n"):
    broker.run("console-producer", "--topic", topic, "--property", "parse.key=true", input=lines)


def read(broker, topic):
    return broker.run(
        "console-consumer", "--topic", topic, "--from-beginning", "--exit-at-end"
    ).stdout.split()


def test_erase_rehearses_erases_and_verifies(shared_broker, tmp_path):
    broker = shared_broker
    fill(broker, "people", "ann@example.org\t1\nbob\t2\nann@example.org\t3\ncy\t4\ndee\t5\n")
    (keys := tmp_path / "keys.txt").write_text("ann@example.org\r\n\r\n", encoding="utf-16")
    command = ("erase", "--topic", "people", "--key-file", keys, "--key-hex", b"cy".hex())
    rehearsed = broker.run(*command, "--dry-run")
    assert (rehearsed.returncode, len(read(broker, "people"))) == (3, 5)
    assert "3 records of 2 keys would be erased" in rehearsed.stdout

    erased = broker.run(*command, "--verify", "--json")
    receipt = json.loads(erased.stdout)
    assert (erased.returncode, receipt["records_erased"], receipt["complete"]) == (0, 3, True)
    assert read(broker, "people") == ["2", "5"]
    assert b"ann@example.org" not in on_disk(broker.directory)  # The broker's own log is there too.
    assert broker.run(*command, "--dry-run").returncode == 0
    assert receipt["digest"] in broker.run("history", "--topic", "people").stdout


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--key", "k"], "--topic --all-topics is required"),
        (["--topic", "t"], "name the keys"),
        (["--topic", "t", "--key", ""], "a key is empty"),
        (["--topic", "t", "--key-hex", "xyz"], "not pairs of hexadecimal digits"),
        (["--topic", "peopl.", "--key", "k"], "does not exist"),
    ],
)
def test_erase_refuses_what_is_unclear(shared_broker, arguments, complaint):
    result = shared_broker.run("erase", *arguments)
    assert (result.returncode, complaint in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize("text", ["a\nb c\n", "a\r\nb c", "\na\r\rb c\r", "a\n,,\n \t\nb c\n;\n"])
def test_a_key_file_may_have_any_line_ends_and_empty_rows(text):
    assert parse_keys(text, "keys") == [b"a", b"b c"]


def test_a_key_may_be_json():
    assert parse_keys('{"id":1,"shop":2}', "keys") == [b'{"id":1,"shop":2}']


@pytest.mark.parametrize("line", [" ann", "ann\xa0", '"ann"', "ann,2024", "ann;", "ann\tBerlin"])
def test_a_line_that_may_be_more_than_a_key_is_named_but_not_quoted(line):
    with pytest.raises(InvalidRequest, match="keys, line 2 ") as refusal:
        parse_keys(f"bob\n{line}\n", "keys")
    assert "ann" not in str(refusal.value)


def test_deleting_topics_can_be_rehearsed_and_names_each_one(shared_broker):
    broker = shared_broker
    fill(broker, "app.logs")
    broker.run("topics", "--create", "--topic", "app-logs")
    reset = ("--reset-offsets", "--to-offset", 1, "--execute")
    broker.run("consumer-groups", "--group", "readers", "--topic", "app.logs", *reset)
    rehearsed = broker.run("topics", "--delete", "--topic", "app.logs", "--dry-run")
    assert rehearsed.returncode == 3
    for part in ("app-logs: 0 records", "app.logs: 4 records", "Group readers would lose 3 unread records"):
        assert part in rehearsed.stdout
    assert broker.run("topics", "--delete", "--topic", "app-logs", "--dry-run").returncode == 0

    deleted = broker.run("topics", "--delete", "--topic", "app.logs")
    assert (deleted.returncode, deleted.stdout) == (0, "")
    assert deleted.stderr.splitlines()[:4] == [
        "Deleted topic app-logs, which the pattern 'app.logs' matches.",
        "Deleted topic app.logs.",
        "It had 4 record(s). Group 'readers' has not read 3 of them.",
        "This cannot be undone. To have an hour for that next time:",
    ]


def test_deleting_records_can_be_rehearsed(shared_broker, tmp_path):
    broker = shared_broker
    fill(broker, "trimmed")
    (path := tmp_path / "offsets.json").write_text(
        '{"partitions": [{"topic": "trimmed", "partition": 0, "offset": 3}]}'
    )
    command = ("delete-records", "--offset-json-file", path)
    rehearsed = broker.run(*command, "--dry-run")
    assert (rehearsed.returncode, len(read(broker, "trimmed"))) == (3, 4)
    assert "trimmed-0: 3 records" in rehearsed.stdout
    assert broker.run(*command).stderr.splitlines()[:2] == [
        "Deleted the records of trimmed-0 before offset 3.",
        "It started at offset 0.",
    ]
    assert broker.run(*command, "--dry-run").returncode == 0
