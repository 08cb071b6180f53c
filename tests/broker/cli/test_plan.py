"""`cordwood plan`, `apply` and the audit, against Cordwood."""

import json
import shlex
import tomllib

import pytest

from cordwood.cli import main
from cordwood_client.blocking import Admin
from support.waiting import eventually

pytestmark = pytest.mark.cordwood({"cordwood.mode": "exact"})

DAY_MS = 86_400_000
ORDERS = """
[topics.orders]
partitions = 2
replication_factor = 1
config = { "retention.ms" = "7d", "cordwood.retention.hold.groups" = ["audit", "tax"] }
"""


@pytest.fixture
def run(cordwood_broker, capsys, tmp_path):
    def running(command, *arguments, text=None, server=None):
        if text is not None:
            (path := tmp_path / "topics.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
            arguments = (str(path), *arguments)
        status = main(
            [command, *arguments, "--bootstrap-server", server or cordwood_broker.bootstrap_servers]
        )
        out, err = capsys.readouterr()
        return status, json.loads(out) if "--json" in arguments and out else out + err

    return running


@pytest.fixture
def admin(cordwood_broker):
    with Admin(cordwood_broker.bootstrap_servers) as connected:
        yield connected


@pytest.fixture
def events(cordwood_broker, admin):
    """A record for each of the last six days. A group has read the first."""
    cordwood_broker.create_topic("events", config={"retention.ms": "7d"})
    for age in range(6, 0, -1):
        cordwood_broker.produce("events", "v", timestamp=cordwood_broker.now_ms() - age * DAY_MS + 60_000)
    admin.alter_group_offsets("billing", {("events", 0): 1})


def test_apply_makes_what_plan_shows_and_then_nothing_differs(run, admin):
    status, shown = run("plan", text=ORDERS)
    assert (status, admin.list_topics()) == (0, [])
    assert "+ orders\n    partitions=2" in shown and "retention.ms=604800000 (7d)" in shown
    assert run("apply", text=ORDERS) == (0, f"{shown}Applied.\n")
    assert admin.topic_config("orders")["retention.ms"] == 7 * DAY_MS
    assert run("plan", text=ORDERS) == (0, "The cluster is as the file says.\n")


def test_an_apply_that_fails_partway_says_where_and_the_next_does_the_rest(run, admin, cordwood_broker):
    for name in "ab":
        admin.create_topic(name)
    cordwood_broker.fail_next("DeleteTopics", "TOPIC_DELETION_DISABLED", topic="b")
    status, said = run("apply", "--prune", text=ORDERS)
    assert (status, admin.list_topics()) == (1, ["b", "orders"])
    assert "Stopped at topic b, after 2 of 3 topics" in said
    assert (run("apply", "--prune", text=ORDERS)[0], admin.list_topics()) == (0, ["orders"])


def test_overrides_that_the_file_does_not_name_are_reset(run, admin):
    admin.create_topic("t", config={"segment.ms": 5000, "cleanup.policy": "compact,delete"})
    text = '[topics.t]\npartitions = 3\nconfig.cleanup.policy = "compact, delete"'
    [change] = run("apply", "--json", text=text)[1]["changes"]
    assert (change["config"], change["partitions"]) == ({"segment.ms": ["5000", None]}, [1, 3])
    assert run("topics", "--describe", "--json")[1]["topics"][0]["overrides"] == {
        "cleanup.policy": "compact,delete"
    }


def test_a_lossy_file_changes_nothing_at_all_unless_that_is_allowed(run, admin, cordwood_broker, events):
    text = '[topics.added]\n[topics.events]\nconfig = { "retention.ms" = "3d" }'
    status, plan = run("plan", "--json", text=text)
    assert (status, plan["records_lost"], plan["unread_lost"], plan["at_most"]) == (
        3,
        3,
        {"billing": 2},
        False,
    )
    assert run("apply", "--json", text=text) == (3, plan | {"applied": False})
    assert (admin.list_topics(), len(cordwood_broker.read("events"))) == (["events"], 6)
    before = admin.explain("events")["size_bytes"]
    assert run("apply", "--allow-loss", text=text)[0] == 0
    cordwood_broker.advance("2s")
    assert (len(cordwood_broker.read("events")), before - admin.explain("events")["size_bytes"]) == (
        3,
        plan["bytes_lost"],
    )


def test_topics_go_only_with_prune(run, admin, events):
    assert "left alone without --prune: events." in run("apply", text=ORDERS)[1]
    status, plan = run("apply", "--prune", "--json", text=ORDERS)
    assert (status, plan["records_lost"], plan["unread_lost"]) == (3, 6, {"billing": 5})
    assert run("apply", "--prune", "--allow-loss", text="")[0] == 1
    assert run("apply", "--prune", "--allow-loss", text=ORDERS)[0] == 0
    assert [each.name for each in admin.describe_topics()] == ["__consumer_offsets", "orders"]


def test_an_export_describes_the_cluster_exactly(run, admin, events):
    config = {
        "retention.bytes": 3 << 20,
        "segment.ms": 1234,
        "cleanup.policy": "",
        "min.cleanable.dirty.ratio": 0.25,
    }
    admin.create_topic("a.b", 3, config=config | {"cordwood.retention.hold.groups": 'é"\\,x'})
    _, text = run("plan", "--export")
    assert tomllib.loads(text)["topics"]["events"]["config"] == {"retention.ms": "7d"}
    assert run("plan", "--prune", text=text) == (0, "The cluster is as the file says.\n")


@pytest.mark.parametrize(
    "text",
    [
        ORDERS.replace("\n", "\r\n").encode("utf-16"),
        "\ufeff" + ORDERS.replace("replication_factor = 1", 'Replication-Factor = "1"'),
        '[Topics.orders]\npartitions=2\nreplication_factor=1\n[Topics.orders.config]\nretention.ms=6.048e8\n"cordwood.retention.hold.groups"="audit,tax"',
    ],
)
def test_other_spellings_mean_the_same(run, text):
    assert run("plan", text=text) == run("plan", text=ORDERS)


@pytest.mark.parametrize(
    ("lines", "told"),
    [
        ("config.retention.ms = 7d", "line 4, column 24: this is not TOML"),
        ("partitons = 3", "line 4: topic t: 'partitons' is not known. Did you mean partitions?"),
        ('"retention.ms" = "1d"', 'line 4: topic t: retention.ms is a setting. Write config."retention.ms"'),
        ("partitions = 0", "line 4: topic t: partitions must be a whole number"),
        ("\npartitions = 1", "line 5: topic t: It has 2 partitions, and none can be taken away"),
        ("replication_factor = 2", "line 4: topic t: There are only 1 broker(s)"),
        (
            'config.segment.ms = 5\nconfig.retention.ms = "1 fortnight"',
            "line 5: topic t: Invalid value for retention.ms",
        ),
        (
            "config.segment.ms = 5\nconfig.retension.ms = 5",
            "line 5: topic t: Unknown topic config name: retension.ms",
        ),
        (
            'config.cleanup.policy = [\n"compact",\n]\nconfig.segment.ms = 0',
            "line 7: topic t: Invalid value 0",
        ),
        (
            "[topics.t.eu]\npartitions = 1",
            "line 4: topic t: 'eu' is not known. A name with a dot needs quotes",
        ),
        ('[topics."a b"]', "line 4: topic a b: Topic name is invalid"),
        ("[topic.u]", "line 4: 'topic' is not expected"),
        ("[topics.__consumer_offsets]", "line 4: topic __consumer_offsets:"),
    ],
)
def test_a_mistake_is_named_with_its_place_before_anything_changes(run, admin, lines, told):
    admin.create_topic("t", 2)
    status, said = run("apply", text=f"[topics.added]\n\n[topics.t]\n{lines}\n")
    assert (status, admin.list_topics()) == (1, ["t"])
    assert f"topics.toml, {told}" in said


def test_the_number_of_replicas_is_changed_by_moving_them(run, cluster):
    cluster.create_topic("t", [[1], [2]])
    for factor in (3, 2):
        text, server = f"[topics.t]\npartitions = 3\nreplication_factor = {factor}", cluster.bootstrap_servers
        assert run("apply", text=text, server=server)[0] == 0
        assert run("plan", "--json", text=text, server=server)[1]["changes"] == []
    eventually(lambda: [len(cluster.replicas("t", each)) for each in range(3)] == [2, 2, 2])
    cluster.create_topic("u", [[3]], {"cleanup.policy": "compact", "retention.ms": "1"})
    audit = run("explain", "--json", server=server)[1]
    assert [(each["topic"], each["code"]) for each in audit["findings"]] == [("u", "limit-without-delete")]


def test_the_audit_finds_mistakes_and_groups_close_to_a_loss(run, admin, cordwood_broker, events):
    cordwood_broker.create_topic("users", config={"cleanup.policy": "compact", "retention.ms": "1d"})
    admin.alter_group_offsets("slow", {("events", 0): 0})
    audit = run("explain", "--json")[1]
    assert [(each["group"], each["lag"], each["is_close"]) for each in audit["groups"]] == [
        ("slow", 6, True),
        ("billing", 5, False),
    ]
    assert audit["groups"][0]["loss_at_ms"] == admin.explain("events", group="slow")["loss_at_ms"]
    text = run("explain")[1]
    assert "Group slow is 6 records behind in events" in text and "billing" not in text
    assert "Group billing is 5 records behind" in run("explain", "--group", "billing")[1]
    assert run("explain", "--group", "nobody")[0] == 1
    [finding] = audit["findings"]
    assert main(shlex.split(finding["command"])[1:]) == 0
    assert admin.audit()["findings"] == ()


def test_topics_and_configs_print_nothing_but_json(run):
    [created] = run("topics", "--create", "--topic", "a.b", "--config", "segment.ms=5s", "--json")[1][
        "topics"
    ]
    assert (created["name"], created["overrides"]) == ("a.b", {"segment.ms": "5000"})
    assert run("topics", "--list", "--json") == (0, {"topics": ["a.b"]})
    assert (
        len(
            run("topics", "--alter", "--topic", "a.b", "--partitions", "2", "--json")[1]["topics"][0][
                "partitions"
            ]
        )
        == 2
    )
    assert run("topics", "--describe", "--unavailable-partitions", "--json") == (0, {"topics": []})
    altered = run(
        "configs",
        "--alter",
        "--topic",
        "a.b",
        "--delete-config",
        "segment.ms",
        "--add-config",
        "flush.ms=1",
        "--json",
    )
    assert altered == (0, {"type": "topic", "name": "a.b", "overrides": {"flush.ms": "1"}})
    [entity] = run("configs", "--describe", "--topic", "a.b", "--json")[1]["entities"]
    assert [(each["name"], each["value"]) for each in entity["config"]] == [("flush.ms", "1")]
    quotas = run("configs", "--alter", "--client", "c", "--add-config", "producer_byte_rate=9", "--json")[1][
        "quotas"
    ]
    assert quotas == [{"entity": {"client-id": "c"}, "rates": {"producer_byte_rate": 9}}]
    assert (
        run("topics", "--delete", "--topic", "a.b", "--dry-run", "--json")[1]["topics"][0]["records_lost"]
        == 0
    )
    assert run("topics", "--delete", "--topic", "a.b", "--json") == (0, {"deleted": ["a.b"]})


def test_a_mistake_in_the_clients_file_does_not_make_cordwood_pass_for_kafka(run, tmp_path):
    (path := tmp_path / "client.properties").write_text("request.timeout.mss=5000")
    status, said = run("explain", "--command-config", str(path))
    assert status == 1 and "Did you mean 'request.timeout.ms'?" in said and "Kafka" not in said
