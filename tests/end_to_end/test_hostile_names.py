"""Names that a client chooses stay data: in the data directory, the log, /metrics and the tools' output."""

import re
from urllib.parse import quote

import pytest

from cordwood_client.blocking import Admin
from cordwood_client.errors import InvalidTopic
from support.broker import BrokerProcess
from support.group_members import Bundled, share_out, write
from support.http_client import request
from support.metrics import Metrics
from support.waiting import eventually
from support.wire import Wire

NAMES = [
    "..",
    "../outside",
    "a/../../outside",
    "back\\slash",
    "two\nFORGED lines",
    "back\rFORGED",
    "two\u2028FORGED",
    "\x1b[2J\x1b]0;title\x07",
    "\x9b31m\u202e",
    "nul\0",
    'quote"} 1\nFORGED_metric{a="',
    "%s {0} %2e%2e%2f",
    "x" * 300,
]
_LOG_LINE = re.compile(r"\d{4}-\d\d-\d\d [\d:,]+ [A-Z]+ ")


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    """Each name has a group with an offset in the topic `t`."""
    root = tmp_path_factory.mktemp("names")
    with BrokerProcess(root / "broker") as process, Admin(process.address) as admin:
        admin.create_topic("t")
        write(process.address, "t", range(3))
        for name in NAMES:
            admin.alter_group_offsets(name, {("t", 0): 1})
        yield process


def assert_plain(text):
    for line in text.split("\n"):
        assert line.replace("\t", "").isprintable() and not line.startswith("FORGED"), line


def assert_untouched(broker):
    assert [path.name for path in broker.directory.parent.iterdir()] == ["broker"]
    assert {path.name for path in broker.directory.iterdir()} == {"data", "broker.log"}
    folders = {path.name.rpartition("-")[0] for path in broker.data_dir.iterdir() if path.is_dir()}
    assert folders == {"t", "__consumer_offsets"}
    assert_plain(log := broker.log_path.read_bytes().decode())
    assert all(map(_LOG_LINE.match, log.splitlines()))


def printed(broker, *arguments):
    done = broker.run(*arguments, input=b"")
    assert_plain(text := (done.stdout + done.stderr).decode())
    assert "Traceback" not in text
    return text


@pytest.mark.parametrize("name", NAMES, ids=range(len(NAMES)))
def test_no_door_makes_a_topic_of_a_hostile_name(broker, name):
    with Admin(broker.address) as admin, pytest.raises(InvalidTopic) as refusal:
        admin.create_topic(name)
    assert str(refusal.value).isprintable()
    path = f"/v1/topics/{quote(name, safe='').replace('.', '%2E')}"
    for method, route, body in (("POST", "/partitions/0/records", {"records": [{}]}), ("DELETE", "", None)):
        answer = request(broker, method, path + route, body)
        assert answer.status in (400, 404) and answer.body["message"].isprintable()
    with Wire(broker.address) as kafka:
        topics = [{"name": name, "num_partitions": 1, "replication_factor": 1}]
        assert kafka.call("create_topics", 7, topics=topics)["topics"][0]["error_code"] == InvalidTopic.code
        found = kafka.call("metadata", 9, topics=topics, allow_auto_topic_creation=True)
        assert found["topics"][0]["error_code"] == InvalidTopic.code
        # Without acks the broker can only close the connection, and it logs why.
        closings = broker.log.count("acks=0 failed")
        kafka.send("produce", 9, acks=0, topic_data=[{"name": name, "partition_data": [{"index": 0}]}])
        eventually(lambda: broker.log.count("acks=0 failed") > closings)
    assert_untouched(broker)


def test_a_group_may_have_any_name_that_fits(broker):
    with Admin(broker.address) as admin:
        assert {group.group_id for group in admin.list_groups()} >= set(NAMES)
        assert all(admin.group_offsets(name) == {("t", 0): 1} for name in NAMES)
    with Wire(broker.address) as kafka:
        assert {each["group_id"] for each in kafka.call("list_groups", 4)["groups"]} >= set(NAMES)
    assert_untouched(broker)


def test_metrics_carry_each_name_as_one_label(broker):
    def labelled():
        metrics = Metrics(broker.address)
        return all(metrics.values("group_lag_offsets", group=name) == [2] for name in NAMES) and metrics

    assert all(sample.name.startswith(("cordwood_", "process_")) for sample in eventually(labelled).samples)


@pytest.mark.parametrize(
    "line",
    [
        "consumer-groups --list",
        "consumer-groups --list --state",
        "consumer-groups --describe --all-groups",
        "consumer-groups --describe --all-groups --state",
        "consumer-groups --reset-offsets --all-groups --all-topics --to-latest --dry-run",
        "explain --topic t",
        "configs --alter --topic t --add-config retention.ms=1 --dry-run",
    ],
)
def test_the_tools_show_names_without_obeying_them(broker, line):
    assert r"\x1b[2J" in printed(broker, *line.split())


def test_so_they_do_for_a_groups_members_and_in_refusals(broker):
    name = "live\nFORGED\x1b[2J"
    with Bundled(broker.address, name, "t", {"client.id": name, "group.instance.id": name}) as member:
        share_out([member], 1)
        for action in (
            "--describe",
            "--describe --members",
            "--delete",
            "--reset-offsets --all-topics --to-latest",
        ):
            assert r"\x1b[2J" in printed(broker, "consumer-groups", "--group", name, *action.split())
    assert_untouched(broker)
