"""Who gets in over HTTP: sign-in, roles, and pages from other origins."""

import pytest

from support.http_client import request
from support.operations import HTTP_OPERATIONS, PROBES, call_route, served_routes
from support.security import PASSWORDS, Secrets, basic

ROLES = list(PASSWORDS)
PAGES = {each for each in served_routes() if each.startswith("GET") and "/v1/" not in each} - {
    *HTTP_OPERATIONS
}


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    with Secrets(tmp_path_factory.mktemp("guarded")).broker(
        "SASL_PLAINTEXT", arguments=["--simulated-clock", "--allow-faults"]
    ) as broker:
        yield broker
        assert not any(password in broker.log for password in PASSWORDS.values())


def test_no_route_is_missing_from_this_test():
    assert served_routes() - PAGES <= {*PROBES, *(each.partition("?")[0] for each in HTTP_OPERATIONS)}


@pytest.mark.parametrize("route", [*HTTP_OPERATIONS, *sorted(PAGES)])
def test_a_route_takes_its_role_and_no_less(guarded, route):
    request(guarded, "POST", "/v1/topics", {"name": "t"}, headers=basic("admin"))
    refused = call_route(guarded, route, {})
    assert (refused.status, refused.body["error"]) == (401, "SASL_AUTHENTICATION_FAILED")
    needed = 0 if route in PAGES else ROLES.index(HTTP_OPERATIONS[route].role)
    for user in ROLES[:needed]:
        answer = call_route(guarded, route, basic(user))
        assert "AUTHORIZATION_FAILED" in str(answer.body)
        assert f"takes the role {ROLES[needed]}" in str(answer.body)
    answer = call_route(guarded, route, basic(ROLES[needed]))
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
