"""Creating, growing and deleting topics, and a sample of settings. test_settings_table.py has them all."""

from interop.parity.batches import DAY
from interop.parity.scenario import scenario
from interop.parity.side import (
    APPEND,
    BROKER,
    DELETE,
    OK,
    SET,
    SUBTRACT,
    TIMEOUT_MS,
    TOPIC,
    Answer,
    Topic,
    error_of,
)
from support.waiting import eventually

ON_TOPIC, ON_BROKER, ON_CLUSTER, IN_FILE, DEFAULT = range(1, 6)


def value(topic, key):
    return topic.side.describe(topic.resource, key)[key][0]


@scenario
def test_topic_names(side):
    for name in ("", ".", "..", "a b", "a/b", "é", "x" * 250):
        assert side.create(name).says("invalid_topic_exception", "Topic name is invalid: ")
    stem = side.name()
    for name in (stem.ljust(249, "x"), f"{stem}.a", f"{stem}.A", f"__{stem}"):
        assert side.create(name).error == OK
    assert side.create(f"{stem}.a").says("topic_already_exists", f"Topic '{stem}.a' already exists.")
    collision = f"Topic '{stem}_a' collides with existing topic: {stem}.a"
    assert side.create(f"{stem}_a").says("invalid_topic_exception", collision)
    Topic(side, f"__{stem}").ready()
    assert side.metadata(f"__{stem}")["is_internal"] is False


@scenario
def test_the_name_of_kafkas_metadata_log_is_reserved(side):
    name = "__cluster_metadata"
    assert side.create(name).says("invalid_request", f"Creation of internal topic {name} is prohibited.")
    side.same(error_of(side.metadata(name, create=True)))
    side.broker.await_metadata()
    assert error_of(side.metadata(name)) == "unknown_topic_or_partition"


@scenario
def test_counts_of_partitions_and_replicas(side):
    name = side.name()
    assert [side.create(name, partitions=count).error for count in (0, -2)] == ["invalid_partitions"] * 2
    assert [side.create(name, replicas=count).error for count in (0, -2, 2)] == [
        "invalid_replication_factor"
    ] * 3
    for assignments in ([(0, [2])], [(0, [1, 1])], [(1, [1])], [(0, [])]):
        assert side.create(name, None, -1, -1, assignments=assignments).error == "invalid_replica_assignment"
    assert side.create(name, assignments=[(0, [1])]).error == "invalid_request"
    assert side.create(name, partitions=3, validate_only=True).error == OK
    assert side.create(name, partitions=-1, replicas=-1).error == OK
    Topic(side, name).ready()
    (partition,) = side.same(side.metadata(name)["partitions"])
    assert (partition["leader_id"], partition["replica_nodes"], partition["isr_nodes"]) == (1, [1], [1])


@scenario
def test_adding_partitions(side):
    def grow(name, count, **options):
        topics = [{"name": name, "count": count, "assignments": None}]
        reply = side.wire.call("create_partitions", 3, topics=topics, timeout=TIMEOUT_MS, **options)
        return Answer.of(reply["results"][0])

    topic = side.topic(partitions=2)
    assert grow(topic.name, 2).says("invalid_partitions", "Topic already has 2 partition(s).")
    assert grow(topic.name, 1).says(
        "invalid_partitions", "currently has 2 partition(s); 1 would not be an increase."
    )
    assert grow(side.name(), 3).error == "unknown_topic_or_partition"
    assert grow(topic.name, 9, validate_only=True).error == grow(topic.name, 3).error == OK
    assert topic.ready(3).partition(2).write("k=v") == 0
    assert len(side.metadata(topic.name)["partitions"]) == 3


@scenario
def test_a_deleted_name_starts_afresh(side):
    def delete(name):
        return error_of(
            side.wire.call("delete_topics", 6, topics=[{"name": name}], timeout=TIMEOUT_MS)["responses"][0]
        )

    topic = side.topic({"retention.bytes": 9999})
    topic.write("k=old", producer=(7, 5, 0))
    first_id = side.metadata(topic.name)["topic_id"]
    assert [delete(topic.name), delete(topic.name)] == [OK, "unknown_topic_or_partition"]
    side.broker.await_metadata()
    topic = side.topic(name=topic.name)
    assert side.metadata(topic.name)["topic_id"] != first_id
    assert topic.write("k=new", producer=(7, 0, 0)) == 0
    assert (topic.records(), value(topic, "retention.bytes")) == ({0: "k=new"}, "-1")


@scenario
def test_first_use_creates_a_topic_only_if_the_client_allows(side):
    name = side.name()
    assert error_of(side.metadata(name)) == "unknown_topic_or_partition"
    side.broker.await_metadata()
    assert side.describe((TOPIC, name)) == "unknown_topic_or_partition"
    assert len(eventually(lambda: side.metadata(name, create=True)["partitions"])) == 1
    assert error_of(side.metadata("a b", create=True)) == "invalid_topic_exception"


@scenario
def test_settings_that_are_refused(side):
    topic = side.topic()
    for key, text, words in (
        ("retention.hours", "1", "Unknown topic config name: retention.hours"),
        ("max.compaction.lag.ms", "0", "Value must be at least 1"),
        ("retention.ms", "-2", "Value must be at least -1"),
        ("retention.ms", "7d", "Not a number of type LONG"),
        ("segment.bytes", "1000", "Value must be at least 1048576"),
        ("cleanup.policy", "Compact", "String must be one of: compact, delete"),
    ):
        assert side.create(side.name(), {key: text}).says("invalid_config", words)
        assert side.change(topic.resource, (SET, "retention.bytes", 1), (SET, key, text)).says(
            "invalid_config", words
        )
    assert value(topic, "retention.bytes") == "-1"
    assert side.create(side.name(), {"retention.ms": None}).error == "invalid_config"


@scenario
def test_describing_a_topic(side):
    topic = side.topic({"retention.bytes": " +05 ", "cleanup.policy": "compact, delete"}, base={})
    described = side.describe(
        topic.resource, "retention.bytes", "cleanup.policy", "retention.ms", "no.such.key"
    )
    assert {key: entry[:2] for key, entry in described.items()} == {
        "retention.bytes": ("5", ON_TOPIC),
        "cleanup.policy": ("compact,delete", ON_TOPIC),
        "retention.ms": (str(7 * DAY), DEFAULT),
    }
    assert described["retention.bytes"][2] == [
        (ON_TOPIC, "retention.bytes", "5"),
        (DEFAULT, "log.retention.bytes", "-1"),
    ]
    with side.unrecorded():
        everything = side.describe(topic.resource)
    assert len(side.same({k: v for k, v in everything.items() if k != "cordwood.mode"})) > 30
    assert everything["min.insync.replicas"][:2] == ("1", ON_CLUSTER)
    assert side.describe((TOPIC, "a b")) == "invalid_topic_exception"
    assert side.describe((BROKER, "2")) == "invalid_request"


@scenario
def test_incremental_changes(side):
    topic = side.topic(base={})
    for how, text, result in (
        (APPEND, "compact", "delete,compact"),
        (APPEND, "compact", "delete,compact"),
        (SUBTRACT, "delete,other", "compact"),
        (DELETE, None, "delete"),
        (DELETE, None, "delete"),
        (SUBTRACT, "delete", ""),
    ):
        assert side.change(topic.resource, (how, "cleanup.policy", text)).error == OK
        assert value(topic, "cleanup.policy") == result
    assert side.change(topic.resource, (APPEND, "retention.ms", 1)).says(
        "invalid_config", "its type is not LIST"
    )
    assert side.change(topic.resource, (SET, "retention.bytes", 1), validate_only=True).error == OK
    assert value(topic, "retention.bytes") == "-1"


@scenario
def test_the_older_request_replaces_all_overrides(side):
    topic = side.topic({"retention.bytes": 5})
    target = {
        "resource_type": TOPIC,
        "resource_name": topic.name,
        "configs": [{"name": "segment.ms", "value": "9"}],
    }
    for validate_only, values in ((True, ["5", "3600000"]), (False, ["-1", "9"])):
        reply = side.wire.call("alter_configs", 2, resources=[target], validate_only=validate_only)
        assert error_of(reply["responses"][0]) == OK
        side.broker.await_metadata()
        assert [value(topic, key) for key in ("retention.bytes", "segment.ms")] == values


@scenario
def test_malformed_changes(side):
    topic, missing = side.topic(), (TOPIC, side.name())
    change = (SET, "retention.ms", 1)
    assert side.change(topic.resource, change, change).says(
        "invalid_request", "Error due to duplicate config keys"
    )
    assert side.change(topic.resource, (SET, "retention.ms", None)).says(
        "invalid_request", "Null value not supported"
    )
    assert side.change(missing, change).error == "unknown_topic_or_partition"
    assert side.change(missing, (SET, "retention.ms", "x")).error == "invalid_config"
    twice = [{"resource_type": TOPIC, "resource_name": topic.name}] * 2
    for reply in side.wire.call("incremental_alter_configs", 1, resources=twice)["responses"]:
        assert Answer.of(reply).says("invalid_request", "Each resource must appear at most once.")
    static = side.change((BROKER, "1"), (SET, "log.retention.hours", 1))
    assert static.says("invalid_request", "Cannot update these configs dynamically: [log.retention.hours]")


@scenario(alone=True)
def test_broker_defaults_reach_data_that_is_already_written(side):
    cluster, broker, key = (BROKER, ""), (BROKER, "1"), "log.retention.ms"
    inheriting, overriding = side.topic(base={}), side.topic()
    for topic in (inheriting, overriding):
        topic.write("k=v")
    try:
        side.change(broker, (SET, key, 3 * DAY))
        side.change(cluster, (SET, key, DAY))
        side.settle()
        assert inheriting.records() == {0: "k=v"}
        synonyms = side.describe(overriding.resource, "retention.ms")["retention.ms"][2]
        assert [source for source, _, _ in synonyms] == [ON_TOPIC, ON_BROKER, ON_CLUSTER, DEFAULT]
        assert side.describe(cluster, key)[key][:2] == (str(DAY), ON_CLUSTER)
        side.change(broker, (DELETE, key, None))
        side.reaches(inheriting.records, {})
        assert overriding.records() == {0: "k=v"}
    finally:
        for resource in (cluster, broker):
            side.change(resource, (DELETE, key, None))
