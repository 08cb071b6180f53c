"""The model answers as the real gateway does, in every field that brokers read."""

import random
from base64 import b64encode

from cordwood.testing.etcd import Store
from support.cluster import Etcd
from support.programs import require

UNREAD = {"cluster_id", "member_id", "raft_term", "create_revision", "version", "deleted"}


def encoded(text):
    return b64encode(text.encode()).decode()


def read_fields(reply, top=True):
    if isinstance(reply, list):
        return [read_fields(each, False) for each in reply]
    if not isinstance(reply, dict):
        return reply
    unread = UNREAD if top else {*UNREAD, "header"}
    return {name: read_fields(value, False) for name, value in reply.items() if name not in unread}


def random_request(chance, revision):
    def key():
        return encoded(f"k{chance.randrange(6)}")

    whole = {"key": encoded("k"), "range_end": encoded("l")}
    if chance.random() < 0.3:
        options = [{}, {"limit": 2}, {"count_only": True}, {"revision": chance.randint(1, revision)}]
        return "kv/range", chance.choice([whole, {"key": key()}]) | chance.choice(options)
    comparison = {"key": key(), "target": "MOD", "result": chance.choice(["EQUAL", "GREATER", "LESS"])}
    changes = [
        chance.choice(
            [{"request_put": {"key": each, "value": key()}}, {"request_delete_range": {"key": each}}]
        )
        for each in dict.fromkeys((key(), key()))
    ]
    return "kv/txn", {
        "compare": [{**comparison, "mod_revision": chance.choice([0, revision, revision - 2])}],
        "success": changes,
        "failure": [{"request_range": whole}],
    }


def test_random_reads_and_transactions(tmp_path):
    require("etcd")
    chance, model, outcomes = random.Random(1), Store(lambda: 0), set()
    with Etcd(tmp_path) as etcd:
        for _ in range(300):
            path, request = random_request(chance, model.revision)
            expected = read_fields(etcd.call(path, **request))
            assert read_fields(model.call(path, request)) == expected, request
            outcomes.add((path, expected.get("succeeded")))
    assert len(outcomes) == 3
