"""What the newest versions of the APIs add: topic ids, batches, fetch sessions, features and elections."""

import uuid

from interop.parity.batches import batch
from interop.parity.groups import Group
from interop.parity.scenario import scenario
from interop.parity.side import OK, error_of
from support.wire import fetch_request, produce_request

NO_SUCH_ID = uuid.UUID(int=77)


@scenario
def test_the_versions_are_kafkas_as_far_as_kio_has_them(side):
    reply = side.wire.call("api_versions", 4, client_software_name="tests", client_software_version="1")
    newest = {each["api_key"]: each["max_version"] for each in reply["api_keys"]}
    side.differs([newest.pop(key) for key in (18, 28, 42)], kafka=[5, 6, 3], cordwood=[4, 5, 2])
    served = {*range(4), *range(8, 34), 35, 36, 37, 43, 44, *range(46, 52), 60, 61, 65, 66, 68, 69, 74, 75}
    side.same({key: each for key, each in newest.items() if key in served})
    levels = {each["name"]: each["max_version_level"] for each in reply["finalized_features"]}
    assert (levels["group.version"], levels["transaction.version"]) == (1, 2)


@scenario
def test_topics_go_by_their_ids(side):
    topic, group, call = side.topic(), Group(side), side.wire.call
    for topic_id, error in ((side.wire.topic_id(topic.name), OK), (NO_SUCH_ID, "unknown_topic_id")):
        writing, reading = produce_request("", batch("k=v", at=side.now)), fetch_request("")
        writing["topic_data"][0]["topic_id"] = reading["topics"][0]["topic_id"] = topic_id
        topics = [{"topic_id": topic_id, "partitions": [{"committed_offset": 1}], "partition_indexes": [0]}]
        replies = (
            call("produce", 13, **writing)["responses"][0]["partition_responses"][0],
            call("fetch", 18, **reading)["responses"][0]["partitions"][0],
            call("offset_commit", 10, group_id=group.name, topics=topics)["topics"][0]["partitions"][0],
        )
        assert [error_of(each) for each in replies] == [error] * 3
        (found,) = call("offset_fetch", 10, groups=[{"group_id": group.name, "topics": topics}])["groups"]
        side.same(found["topics"][0]["partitions"])
    assert topic.bounds() == (0, 1)


@scenario
def test_one_request_asks_about_several_groups(side):
    topic, groups = side.topic(), [Group(side), Group(side)]
    for offset, group in enumerate(groups):
        group.commit(topic, offset)
    names = [each.name for each in groups]
    found = side.wire.call("find_coordinator", 6, coordinator_keys=names)["coordinators"]
    assert [(each["key"], each["node_id"]) for each in found] == [(name, 1) for name in names]
    asked = [{"group_id": name, "topics": None} for name in (*names, side.name())]
    assert len(side.same(side.wire.call("offset_fetch", 9, groups=asked)["groups"])) == 3


@scenario
def test_a_fetch_session_tells_only_what_is_new(side):
    topic, session = side.topic(partitions=3), {"session_id": 0}

    def fetch(epoch, offsets=(), **more):
        asked = [
            {"partition": at, "fetch_offset": each, "partition_max_bytes": 1 << 20} for at, each in offsets
        ]
        topics = [{"topic": topic.name, "partitions": asked}] * bool(asked)
        reply = side.wire.call("fetch", 12, session_epoch=epoch, topics=topics, **{**session, **more})
        session["session_id"] = reply["session_id"] or session["session_id"]
        told = (each for found in reply["responses"] for each in found["partitions"])
        return error_of(reply), [(each["partition_index"], bool(each["records"])) for each in told]

    assert fetch(0, [(0, 0), (1, 0), (2, 0)]) == (OK, [(0, False), (1, False), (2, False)])
    assert fetch(1) == (OK, [])
    topic.partition(1).write("k=v")
    assert fetch(2) == fetch(3) == (OK, [(1, True)])
    assert fetch(4, [(1, 1)]) == fetch(5) == (OK, [])
    topic.partition(1).delete_records(1)
    side.differs(fetch(6), kafka=(OK, [(1, False)]), cordwood=(OK, []))
    topic.partition(2).write("k=v")
    assert fetch(7, forgotten_topics_data=[{"topic": topic.name, "partitions": [2]}]) == (OK, [])
    assert fetch(7) == ("invalid_fetch_session_epoch", [])
    assert fetch(-1) == (OK, [])
    assert fetch(8) == ("fetch_session_id_not_found", [])


@scenario(tools="both")
def test_an_election_that_is_not_needed_or_possible(side, tools):
    topic = side.topic()
    for kind in (0, 1):
        asked = [{"topic": topic.name, "partitions": [0, 5]}]
        reply = side.wire.call("elect_leaders", 2, election_type=kind, topic_partitions=asked, timeout=60_000)
        results = reply["replica_election_results"][0]["partition_result"]
        assert sorted(map(error_of, results)) == ["election_not_needed", "unknown_topic_or_partition"]
    named = ("--election-type", "preferred", "--topic", topic.name, "--partition", 0)
    assert "Valid replica already elected" in tools.out("leader-election", *named)


@scenario(tools="both")
def test_the_tool_lists_the_versions(side, tools):
    def some(out):
        return [line for line in out.splitlines() if line.startswith(("\tProduce(", "\tOffsetDelete("))]

    assert len(tools.out("broker-api-versions", tidy=some)) == 2
