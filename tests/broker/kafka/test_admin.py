"""Metadata, topics and settings, on the wire."""

import uuid

from support.broker import BrokerProcess
from support.ports import reserve_port
from support.record_batches import batch
from support.wire import Wire

TOPIC, BROKER = 2, 4
SET, DELETE, APPEND = 0, 1, 2


def described(wire, version=12, auto_create=False, **topic):
    return wire.call("metadata", version, topics=[topic], allow_auto_topic_creation=auto_create)["topics"][0]


def create(wire, *topics, **options):
    topics = [{"num_partitions": -1, "replication_factor": -1, **topic} for topic in topics]
    return wire.call("create_topics", 7, topics=topics, **options)["topics"]


def settings(wire, name, kind=TOPIC, keys=None, **options):
    resource = {"resource_type": kind, "resource_name": name, "configuration_keys": keys}
    (result,) = wire.call("describe_configs", 4, resources=[resource], **options)["results"]
    return result["error_code"] or {each["name"]: each for each in result["configs"]}


def overrides(wire, topic):
    return {name: each["value"] for name, each in settings(wire, topic).items() if each["config_source"] == 1}


def alter(wire, name, *changes, api="incremental_alter_configs", kind=TOPIC, times=1, **options):
    configs = [dict(zip(("name", "value", "config_operation"), each, strict=False)) for each in changes]
    resources = [{"resource_type": kind, "resource_name": name, "configs": configs}] * times
    (result,) = wire.call(api, 1, resources=resources, **options)["responses"]
    return result["error_code"]


def test_metadata_lists_all_topics_or_none_as_each_version_asks(wire, topic):
    for version, asked, listed in ((0, [], True), (1, [], False), (1, None, True), (12, None, True)):
        names = [each["name"] for each in wire.call("metadata", version, topics=asked)["topics"]]
        assert (topic in names) is listed


def test_metadata_creates_a_topic_only_when_asked_to(wire):
    assert described(wire, name="made")["error_code"] == 3
    assert described(wire, name="made", auto_create=True)["partitions"][0]["leader_id"] == 1
    assert described(wire, 1, name="made-by-an-old-client")["error_code"] == 0
    assert described(wire, name="not legal", auto_create=True)["error_code"] == 17


def test_a_topic_is_found_and_deleted_by_its_id(wire):
    topic_id = create(wire, {"name": "by-id"})[0]["topic_id"]
    assert described(wire, topic_id=topic_id)["name"] == "by-id"
    asked = [{"topic_id": topic_id}, {"topic_id": uuid.UUID(int=5)}, {}, {"name": "x", "topic_id": topic_id}]
    results = wire.call("delete_topics", 6, topics=asked)["responses"]
    assert [(each["name"], each["error_code"]) for each in results] == [
        ("by-id", 0),
        (None, 100),
        (None, 42),
        ("x", 42),
    ]
    assert described(wire, topic_id=topic_id)["error_code"] == 100


def test_each_listener_gives_its_own_advertised_address(tmp_path):
    inside, outside = reserve_port(), reserve_port()
    listeners = {
        "listeners": f"INSIDE://127.0.0.1:{inside},OUTSIDE://127.0.0.1:{outside}",
        "advertised.listeners": f"INSIDE://broker.invalid:29092,OUTSIDE://localhost:{outside}",
        "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
    }
    with BrokerProcess(tmp_path, listeners):
        for port, expected in ((inside, ("broker.invalid", 29092)), (outside, ("localhost", outside))):
            with Wire(f"127.0.0.1:{port}") as wire:
                (listed,) = wire.call("metadata", 12, topics=[])["brokers"]
                (in_cluster,) = wire.call("describe_cluster", 2)["brokers"]
                coordinator = wire.call("find_coordinator", 3, key="group")
            assert {(each["host"], each["port"]) for each in (listed, in_cluster, coordinator)} == {expected}


def test_partitions_are_described_in_pages(wire):
    names = [wire.create_topic(f"paged-{count}", count) for count in (2, 3)]
    pages, cursor = [], None
    for _ in range(3):
        asked = {
            "topics": [{"name": name} for name in names],
            "response_partition_limit": 2,
            "cursor": cursor,
        }
        reply = wire.call("describe_topic_partitions", 0, **asked)
        pages.append(
            [(t["name"], each["partition_index"]) for t in reply["topics"] for each in t["partitions"]]
        )
        cursor = reply["next_cursor"]
    assert pages == [[("paged-2", 0), ("paged-2", 1)], [("paged-3", 0), ("paged-3", 1)], [("paged-3", 2)]]
    assert cursor is None


def test_creation_reports_on_each_topic(wire, topic):
    results = create(
        wire,
        {"name": "fine", "num_partitions": 3, "configs": [{"name": "retention.ms", "value": "5"}]},
        {"name": topic},
        {"name": "twice"},
        {"name": "twice"},
        {"name": "bad-setting", "configs": [{"name": "retention.time", "value": "5"}]},
        {"name": "placed", "assignments": [{"partition_index": n, "broker_ids": [1]} for n in (1, 0)]},
        {"name": "gap", "assignments": [{"partition_index": 1, "broker_ids": [1]}]},
    )
    assert [(each["error_code"], each["num_partitions"]) for each in results] == [
        (0, 3), (36, -1), (42, -1), (40, -1), (0, 2), (39, -1),
    ]  # fmt: skip
    assert {each["name"]: each["value"] for each in results[0]["configs"]}["retention.ms"] == "5"
    assert "retention.time" in results[3]["error_message"]


def test_validate_only_changes_nothing(wire, topic):
    assert create(wire, {"name": "unmade"}, validate_only=True)[0]["error_code"] == 0
    assert described(wire, name="unmade")["error_code"] == 3
    for validate_only, count in ((True, 2), (False, 5)):
        asked = {"topics": [{"name": topic, "count": 5}], "validate_only": validate_only}
        assert wire.call("create_partitions", 3, **asked)["results"][0]["error_code"] == 0
        assert len(described(wire, name=topic)["partitions"]) == count
    for api in ("alter_configs", "incremental_alter_configs"):
        assert alter(wire, topic, ("retention.ms", "5"), api=api, validate_only=True) == 0
    assert overrides(wire, topic) == {}


def test_the_legacy_alter_replaces_and_the_incremental_one_amends(wire, topic):
    assert alter(wire, topic, ("retention.ms", "5", SET), ("cleanup.policy", "compact", APPEND)) == 0
    assert alter(wire, topic, ("retention.ms", None, DELETE), ("retention.bytes", "9", SET)) == 0
    assert overrides(wire, topic) == {"cleanup.policy": "delete,compact", "retention.bytes": "9"}
    assert alter(wire, topic, ("segment.ms", "7"), api="alter_configs") == 0
    assert overrides(wire, topic) == {"segment.ms": "7"}


def test_a_bad_alteration_is_refused_whole(wire, topic):
    good = ("retention.ms", "5")
    for api in ("alter_configs", "incremental_alter_configs"):
        assert alter(wire, topic, good, good, api=api) == 42
        assert alter(wire, topic, good, ("segment.ms", None), api=api) == 42
        assert alter(wire, topic, good, ("segment.ms", "soon"), api=api) == 40
        assert alter(wire, topic, good, api=api, times=2) == 42
        assert alter(wire, "absent", good, api=api) == 3
    assert alter(wire, topic, ("retention.ms", "5", 9)) == 42
    assert overrides(wire, topic) == {}


def test_settings_come_with_their_sources(wire, topic):
    assert alter(wire, "", ("log.retention.bytes", "800"), kind=BROKER) == 0
    assert alter(wire, "1", ("log.retention.bytes", "900"), kind=BROKER) == 0
    options = {"include_synonyms": True, "include_documentation": True}
    (entry,) = settings(wire, topic, keys=["retention.bytes", "unknown"], **options).values()
    assert [(each["source"], each["value"]) for each in entry["synonyms"]] == [
        (2, "900"),
        (3, "800"),
        (5, "-1"),
    ]
    assert (entry["value"], entry["config_source"], entry["config_type"]) == ("900", 2, 5)
    assert entry["documentation"]
    bare = settings(wire, "1", BROKER)["log.retention.bytes"]
    assert (bare["synonyms"], bare["documentation"]) == ([], None)
    assert [settings(wire, *each) for each in (("2", BROKER), ("one", BROKER), ("1", 8), ("absent",))] == [
        42,
        42,
        42,
        3,
    ]
    for name in ("", "1"):
        assert alter(wire, name, ("log.retention.bytes", None, DELETE), kind=BROKER) == 0


def test_log_dirs_gives_the_sizes_asked_for(shared_broker, wire, topic):
    wire.produce(topic, written := batch(0, ("k", "v", -1)), partition=1)
    (result,) = wire.call("describe_log_dirs", 4, topics=[{"topic": topic, "partitions": [1]}])["results"]
    assert result["log_dir"] == str(shared_broker.data_dir)
    size = {"partition_index": 1, "partition_size": len(written), "offset_lag": 0, "is_future_key": False}
    assert result["topics"] == [{"name": topic, "partitions": [size]}]
