"""One coordinator behind both doors, on a real broker."""

from urllib.parse import quote

import pytest

from cordwood_client import errors
from support.cluster import http
from support.wire import Wire

SUBSCRIPTION = b"\x00\x00\x00\x00\x00\x01\x00\x01t\xff\xff\xff\xff"
ASSIGNMENT = b"\x00\x00\x00\x00\x00\x01\x00\x01t\x00\x00\x00\x01\x00\x00\x00\x01\xff\xff\xff\xff"


@pytest.fixture(scope="module")
def ask(shared_broker):
    def ask(method, path, body=None):
        return http(shared_broker.address, method, f"/v1{path}", body, timeout=60)

    assert ask("GET", "/groups") == {"groups": []}
    assert ask("GET", "/topics") == {"topics": []}, "listing must not create the offsets topic"
    ask("POST", "/topics", {"name": "t", "partitions": 2})
    return ask


@pytest.fixture
def wire(shared_broker, ask):
    with Wire(shared_broker.address) as wire:
        yield wire


def join_request(group_id, member_id=""):
    return {
        "group_id": group_id,
        "member_id": member_id,
        "session_timeout": 60_000,
        "rebalance_timeout": 60_000,
        "protocol_type": "consumer",
        "protocols": [{"name": "range", "metadata": SUBSCRIPTION}],
    }


@pytest.mark.parametrize("level", range(10))
def test_a_whole_life_at_each_version(wire, shared_broker, level):
    def call(api, lowest, highest, **fields):
        return wire.call(api, max(lowest, min(level, highest)), **fields)

    group_id = f"life-{level}"
    assert call("find_coordinator", 0, 3, key=group_id)["port"] == shared_broker.port
    joined = call("join_group", 0, 9, **join_request(group_id))
    if level >= 4:
        assert joined["error_code"] == errors.MemberIdRequired.code
        joined = call("join_group", 0, 9, **join_request(group_id, joined["member_id"]))
    assert [each["metadata"] for each in joined["members"]] == [SUBSCRIPTION]
    member = {"member_id": joined["member_id"]}
    me = {"group_id": group_id, **member, "generation_id": 1, "generation_id_or_member_epoch": 1}
    agreed = {"protocol_type": "consumer", "protocol_name": "range"}
    synced = call("sync_group", 0, 5, **me, **agreed, assignments=[{**member, "assignment": ASSIGNMENT}])
    assert synced["assignment"] == ASSIGNMENT
    assert call("heartbeat", 0, 4, **me)["error_code"] == 0

    offsets = [{"partition_index": each, "committed_offset": 7, "committed_metadata": "m"} for each in (1, 2)]
    topics = [{"name": "t", "partitions": offsets}]
    [stored] = call("offset_commit", 2, 8, **me, topics=topics)["topics"]
    assert [each["error_code"] for each in stored["partitions"]] == [0, errors.UnknownTopicOrPartition.code]
    [found] = call("offset_fetch", 1, 7, **me, topics=[{"name": "t", "partition_indexes": [0, 1]}])["topics"]
    assert [(each["committed_offset"], each["metadata"]) for each in found["partitions"]] == [
        (-1, ""),
        (7, "m"),
    ]

    live, missing = call("describe_groups", 0, 6, groups=[group_id, "missing"])["groups"]
    assert (live["group_state"], live["members"][0]["member_assignment"]) == ("Stable", ASSIGNMENT)
    assert (missing["group_state"], missing["error_code"]) == ("Dead", 69 if level >= 6 else 0)
    assert [each["group_id"] for each in call("list_groups", 4, 5, states_filter=["STABLE"])["groups"]] == [
        group_id
    ]
    [refused] = call("offset_delete", 0, 0, **me, topics=topics)["topics"]
    assert refused["partitions"][0]["error_code"] == errors.GroupSubscribedToTopic.code

    assert call("leave_group", 0, 5, **me, members=[member])["error_code"] == 0
    assert call("heartbeat", 0, 4, **me)["error_code"] == errors.UnknownMemberId.code
    assert call("delete_groups", 0, 2, groups_names=[group_id])["results"][0]["error_code"] == 0
    assert call("offset_fetch", 2, 7, **me, topics=None)["topics"] == []


def test_lists_at_one_door_are_kafkas_bytes_at_the_other(ask, wire):
    leader = ask("POST", "/groups/both/join", {"topics": ["t"]})["member_id"]
    wire.send("join_group", 3, **join_request("both"))
    me = {"member_id": leader, "generation": 1}
    for _ in range(10_000):
        if ask("POST", "/groups/both/heartbeat", me):
            break
    joined = ask("POST", "/groups/both/join", {"topics": ["t"], "member_id": leader})
    other = wire.receive("join_group", 3)[1]["member_id"]
    assert [(each["member_id"], each["topics"]) for each in joined["members"]] == [
        (leader, ["t"]),
        (other, ["t"]),
    ]

    share = {"member_id": other, "partitions": [{"topic": "t", "partition": 1}]}
    assert ask("POST", "/groups/both/sync", {**me, "generation": 2, "assignments": [share]}) == {
        "partitions": []
    }
    assert (
        wire.call("sync_group", 3, group_id="both", member_id=other, generation_id=2)["assignment"]
        == ASSIGNMENT
    )
    [group] = wire.call("describe_groups", 5, groups=["both"])["groups"]
    assert group["members"][0]["member_metadata"] == SUBSCRIPTION
    for member_id in (leader, other):
        assert ask("POST", "/groups/both/leave", {"member_id": member_id}) == {}


@pytest.mark.parametrize("group_id", ["a/b {c}?%2F", "..", "日本語", ""])
def test_any_group_id_means_the_same_at_both_doors(ask, wire, group_id):
    path = f"/groups/{quote(group_id, safe='').replace('.', '%2E')}/offsets"
    ask("POST", path, {"offsets": [{"topic": "t", "partition": 0, "offset": 3}]})
    [topic] = wire.call("offset_fetch", 7, group_id=group_id, topics=None)["topics"]
    assert topic["partitions"][0]["committed_offset"] == 3


@pytest.mark.parametrize(
    ("path", "body", "error"),
    [
        ("/bad/join", {}, "INVALID_REQUEST"),
        ("/bad/join", {"topics": ["no good"]}, "INVALID_TOPIC_EXCEPTION"),
        ("/bad/join", {"topics": ["t"], "instance_id": "\ud800"}, "INVALID_REQUEST"),
        ("/bad/join", {"topics": ["t"], "session_timeout_ms": 1}, "INVALID_SESSION_TIMEOUT"),
        ("//join", {"topics": ["t"]}, "INVALID_GROUP_ID"),
        ("/bad/sync", {"assignments": [7]}, "INVALID_REQUEST"),
        ("/bad/leave", {"member_id": "\ud800"}, "UNKNOWN_MEMBER_ID"),
        ("/bad/offsets", {"offsets": [{"topic": "t", "partition": 0, "offset": -1}]}, "INVALID_REQUEST"),
        ("/bad/offsets/delete", {"partitions": []}, "GROUP_ID_NOT_FOUND"),
    ],
)
def test_a_bad_request_is_refused_and_leaves_no_group(ask, path, body, error):
    assert ask("POST", f"/groups{path}", body)["error"] == error
    assert ask("GET", "/groups/bad")["error"] == "GROUP_ID_NOT_FOUND"
