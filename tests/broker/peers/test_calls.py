import msgpack
import pytest
from msgspec.msgpack import encode

from cordwood.peers import calls
from cordwood_client.errors import InvalidRequest

POSITION = ["id", 0, 3, 10, 3, 10, 9, 77, False]
RELEASED = {
    "ping": (None, None),
    "replicate": (
        {"node": 2, "incarnation": 5, "wait_ms": 500.0, "positions": [POSITION]},
        [[0, [0, 9, b"batches", [[0, 3]]]], [1, [3, "why"]]],
    ),
    "mirror": (7, [8, {"admin": [1, 8]}]),
    "clean": (["t", [[0, -1]]], [[0, 1, 2, 3, 4, 5]]),
    "forecast": (["t", "key", b"k", [[0, {"g": 4}]]], [{"partition": 0}]),
    "topic-limits": ("t", {"retention.ms": 1}),
    "topic-sizes": (None, {"id": 100}),
    "capped-sizes": (None, {"id": [100, 40, 2.5]}),
    "oldest": (["id", [[0, 5]], 1000, 63, True, [[0, 7]]], [4000, [[1700, 0, 9, 1200]], True]),
    "budget-cuts": ([{"cordwood.disk.budget": "50%"}, None], [["id", 0, 9]]),
    "set-aside": (None, [["/data/t-0.0-stray", "t", 4096]]),
    "log-ends": (["id"], [["id", 0, 3, 10]]),
    "write-tombstones": ([[b"k"], [["id", 0]], True], 1),
    "search": ({"topic": "t"}, [{"t-0": [1, 2, 0, 900]}, [0, 0, 61, 0], ["why"]]),
    "commit-writes": (None, None),
    "catch-up-with-clock": (None, None),
    "finish-clock-jump": (None, None),
    "group-positions": (["t", [0, 2]], [["g", "t", 0, 4], None]),
    "commits": (["t", "id", 2, ["g"]], [[[4, 0], [1700, 0]]]),
    "lapsed-groups": ("t", ["g"]),
    "broker-usage": (None, [100, 5, 900, 800, 500, 120, [["id", 0, 40]]]),
    "log-marks": (["id"], [["id", 0, 2, 9, [[7, 4]], "3/abc", 100]]),
    "defer-commits": ("name", [[0, 3]]),
    "resume-commits": ("name", [[0, 3]]),
    "forecast-many": ([["t", "survey", True, [[0, {"g": 4}]]]], [[{"partition": 0}]]),
    "describe-group": ("g", {"state": "Empty", "members": []}),
    "settle": (None, None),
    "list-groups": ([0], [["g", "consumer", "Stable"]]),
    "list-transactions": ([0], [["id", 7, "Ongoing", 1000]]),
    "verify-transaction": (["id", [7, 0], ["t", 0]], [1, 20]),
    "add-to-transaction": (["id", [7, 0], ["t", 0]], [1, 20]),
    "write-markers": ([[7, 0], True, [1, 20], [["t", 0, 3]]], [None, ["NOT_LEADER_OR_FOLLOWER", "why"]]),
}
"""A request and a reply of each call, as they travel. An upgrade fails if one of these has to change."""
CALLS = {each.name: each for each in vars(calls).values() if isinstance(each, calls.PeerCall)}


@pytest.mark.parametrize("name", sorted({*CALLS, *RELEASED}))
def test_a_call_keeps_its_shape(name):
    request, reply = RELEASED[name]
    assert msgpack.unpackb(encode(CALLS[name].read_request(msgpack.packb(request)))) == request
    assert msgpack.unpackb(encode(CALLS[name].read_reply(msgpack.packb(reply)))) == reply


def test_the_first_release_names_no_shards():
    assert calls.GROUP_POSITIONS.read_request(msgpack.packb(["t"])) == ("t", None)


@pytest.mark.parametrize("data", [b"", b"\xc1", msgpack.packb(["t", [["zero", 1]]]), b"\xdd\xff\xff\xff\xff"])
def test_a_malformed_message_is_refused_by_name(data):
    with pytest.raises(InvalidRequest, match="clean message is malformed"):
        calls.CLEAN.read_request(data)
