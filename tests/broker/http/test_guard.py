"""Who gets in over HTTP: sign-in, roles, and pages from other origins."""

import re
from types import SimpleNamespace

import pytest

from cordwood.http import _ROUTES
from cordwood.web import web_routes
from support.http_client import request
from support.security import PASSWORDS, Secrets, basic

ROLES = list(PASSWORDS)
RECORDS = "/v1/topics/{topic}/partitions/{partition}/records"
MEMBER = {"member_id": "nobody", "generation": 1}
PRODUCER = {"producer_id": 0, "producer_epoch": 0}
# What each route that is not a GET takes, and the least role that it needs.
WRITES = {
    ("POST", "/v1/metadata"): ("read-only", {}),
    ("POST", "/v1/fetch"): ("read-only", {"partitions": []}),
    ("POST", "/v1/topics/{topic}/config/dry-run"): ("read-only", {"set": {"retention.ms": 1}}),
    ("POST", "/v1/brokers/{broker}/config/dry-run"): ("read-only", {"set": {"log.retention.ms": 1}}),
    ("POST", "/v1/topics/{topic}/delete/dry-run"): ("read-only", {}),
    ("POST", f"{RECORDS}/delete/dry-run"): ("read-only", {"before": 0}),
    ("POST", "/v1/groups/{group}/join"): ("read-only", {}),
    ("POST", "/v1/groups/{group}/sync"): ("read-only", MEMBER),
    ("POST", "/v1/groups/{group}/heartbeat"): ("read-only", MEMBER),
    ("POST", "/v1/groups/{group}/leave"): ("read-only", {}),
    ("POST", "/v1/producers"): ("read-write", {}),
    ("POST", RECORDS): ("read-write", {"records": [{"value": "v"}]}),
    ("POST", "/v1/groups/{group}/offsets"): (
        "read-write",
        {"offsets": [{"topic": "t", "partition": 0, "offset": 0}]},
    ),
    ("POST", "/v1/transactions/{name}/init"): ("read-write", {}),
    ("POST", "/v1/transactions/{name}/partitions"): ("read-write", {**PRODUCER, "partitions": []}),
    ("POST", "/v1/transactions/{name}/groups"): ("read-write", {**PRODUCER, "group_id": "g"}),
    ("POST", "/v1/transactions/{name}/commit"): ("read-write", PRODUCER),
    ("POST", "/v1/transactions/{name}/abort"): ("read-write", PRODUCER),
    ("POST", "/v1/topics"): ("admin", {"name": "new"}),
    ("POST", "/v1/topics/{topic}/partitions"): ("admin", {"count": 2}),
    ("PATCH", "/v1/topics/{topic}/config"): ("admin", {"set": {"retention.ms": 10**9}}),
    ("PATCH", "/v1/brokers/{broker}/config"): ("admin", {"set": {"log.retention.ms": 10**9}}),
    ("POST", "/v1/topics/{topic}/clean"): ("admin", {}),
    ("POST", "/v1/erase"): ("admin", {"topic": "t", "keys": ["k"]}),
    ("POST", "/v1/erase/dry-run"): ("admin", {"all_topics": True, "keys": ["k"]}),
    ("POST", "/v1/undo"): ("admin", {}),
    ("POST", "/v1/undo/discard"): ("admin", {}),
    ("DELETE", RECORDS): ("admin", None),
    ("POST", "/v1/clock/advance"): ("admin", {"duration_ms": 1}),
    ("POST", "/v1/groups/{group}/offsets/delete"): (
        "admin",
        {"partitions": [{"topic": "t", "partition": 0}]},
    ),
    ("DELETE", "/v1/groups/{group}"): ("admin", None),
    ("DELETE", "/v1/topics/{topic}"): ("admin", None),
}
ALL_ROUTES = [
    (route.method, re.sub(r":.*?\}", "}", route.path))
    for table in (*_ROUTES, web_routes(SimpleNamespace(), None))
    for route in table
]


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Secrets(tmp_path_factory.mktemp("guarded")).broker(
        "SASL_PLAINTEXT", arguments=["--simulated-clock"]
    ) as broker:
        yield broker
        assert not any(password in broker.log for password in PASSWORDS.values())


def call(broker, route, headers):
    method, path = route
    path = re.sub(
        r"\{(\w+)\}", lambda name: {"topic": "t", "partition": "0", "broker": "1"}.get(name[1], "g"), path
    )
    query = "?before=0" if route == ("DELETE", RECORDS) else ""
    return request(broker, method, path + query, WRITES.get(route, (None, None))[1], headers=headers)


PROBES = ("/v1/health", "/v1/ready")


def test_no_route_is_missing_from_this_test():
    assert {route for route in ALL_ROUTES if route[0] != "GET"} == WRITES.keys()


@pytest.mark.parametrize("route", [each for each in ALL_ROUTES if each[1] not in PROBES], ids=" ".join)
def test_a_route_takes_its_role_and_no_less(guarded, route):
    request(guarded, "POST", "/v1/topics", {"name": "t"}, headers=basic("admin"))
    refused = call(guarded, route, {})
    assert (refused.status, refused.body["error"]) == (401, "SASL_AUTHENTICATION_FAILED")
    needed = ROLES.index(WRITES.get(route, ("read-only",))[0])
    for user in ROLES[:needed]:
        answer = call(guarded, route, basic(user))
        assert "AUTHORIZATION_FAILED" in str(answer.body)
        assert f"takes the role {ROLES[needed]}" in str(answer.body)
    answer = call(guarded, route, basic(ROLES[needed]))
    assert answer.status not in (401, 403, 500)
    assert "AUTHORIZATION_FAILED" not in str(answer.body)


@pytest.mark.parametrize(
    "headers",
    [
        basic("admin", "wrong"),
        basic("admin", ""),
        basic("admin", PASSWORDS["read-write"]),
        basic("stranger", PASSWORDS["admin"]),
        {"Authorization": "Basic !"},
        {"Authorization": "Bearer None"},
    ],
)
def test_a_wrong_sign_in_is_refused_also_after_a_right_one(guarded, headers):
    assert request(guarded, "GET", "/v1/topics", headers=basic("admin")).status == 200
    assert request(guarded, "GET", "/v1/topics", headers=headers).status == 401


def test_probes_need_no_sign_in_and_a_lone_broker_has_no_peers(guarded):
    assert request(guarded, "GET", "/v1/health").body["status"] == "ok"
    assert request(guarded, "GET", "/v1/ready").body["status"] == "ready"
    assert request(guarded, "POST", "/peer/v1/clean", ["t", []], headers=basic("admin")).status == 404


def test_reading_never_creates_a_topic_for_one_who_may_not_write(guarded):
    body = {"topics": ["wished"], "auto_create": True}
    assert (
        "error"
        in request(guarded, "POST", "/v1/metadata", body, headers=basic("read-only")).body["topics"][0]
    )
    assert (
        "id" in request(guarded, "POST", "/v1/metadata", body, headers=basic("read-write")).body["topics"][0]
    )


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": "https://pages.example"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Host": "rebound.example", "Origin": "http://rebound.example"}, 403),
        ({"Host": "localhost.rebound.example:9"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
        ({"Host": "broker1:9"}, 200),
        ({"Host": "[::1]:9"}, 200),
        ({"Host": "cordwood.default.svc.cluster.local"}, 200),
    ],
)
def test_a_page_from_elsewhere_cannot_drive_an_open_broker(shared_broker, headers, status):
    assert request(shared_broker, "POST", "/v1/producers", headers=headers).status == status


def test_what_a_form_can_send_is_not_read(shared_broker):
    answer = request(shared_broker, "POST", "/v1/topics", b'{"name": "forged"}', "text/plain")
    assert answer.status == 400
    assert request(shared_broker, "GET", "/v1/topics/forged").status == 404
