"""Access lists bind every operation of every door, and a team learns nothing of another's topics."""

import pytest

from cordwood.kafka.api import APIS
from cordwood_client import Acl, AclFilter, errors
from cordwood_client.blocking import Admin, Consumer, Producer
from support.http_client import request
from support.operations import (
    HTTP_OPERATIONS,
    NOT_AUTHORIZED,
    call_route,
    error_codes,
    kafka_operations,
    served_routes,
    versions_for_clients,
)
from support.security import AUTHORIZER, Secrets, basic, signed_in

TEAM, PASSWORD, PROTOCOL = "team-a", "its own", "SASL_PLAINTEXT"
SETTINGS = {
    "authorizer.class.name": AUTHORIZER,
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
    "cordwood.undo.window.ms": "1h",
}
EVERYTHING = ["ALL topic", "ALL group", "ALL cluster", "ALL transactional_id"]
# What will also do for a right, and so must be denied with it.
SUBSTITUTES = {
    "ALTER cluster": ["CLUSTER_ACTION cluster"],
    "CREATE topic": ["CREATE cluster"],
    "IDEMPOTENT_WRITE cluster": ["WRITE topic"],
}


class Lists:
    def __init__(self, broker, secrets):
        self.broker, self.properties = broker, secrets.properties("admin", PROTOCOL)
        self.team = {**self.properties, "sasl.username": TEAM, "sasl.password": PASSWORD}
        self.admin = Admin(broker.address, self.properties)

    def set(self, allowed, denied=(), name="*", pattern_type="LITERAL"):
        def entry(right, permission):
            operation, kind = right.upper().split()
            where = ("kafka-cluster", "LITERAL") if kind == "CLUSTER" else (name, pattern_type)
            return Acl(f"User:{TEAM}", operation, kind, *where, permission)

        self.admin.delete_acls(AclFilter())
        self.admin.create_acls(
            [*(entry(each, "ALLOW") for each in allowed), *(entry(each, "DENY") for each in denied)]
        )

    def check(self, rights, is_refused):
        """No other right replaces one of these, and together they are enough."""
        rights = rights.split(", ")
        for right in rights:
            # Whoever may alter the brokers' settings may preview that for all topics.
            also = ["ALTER_CONFIGS cluster"] * ("DESCRIBE_CONFIGS cluster" in rights)
            self.set(EVERYTHING, [right, *also, *SUBSTITUTES.get(right, ())])
            assert is_refused(), f"it went through without {right}"
        self.set([])
        assert is_refused()
        self.set(rights)
        assert not is_refused()


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    secrets = Secrets(tmp_path_factory.mktemp("lists"))
    with secrets.broker(PROTOCOL, SETTINGS, ["--simulated-clock", "--allow-faults"]) as broker:
        lists = Lists(broker, secrets)
        with lists.admin:
            lists.admin.set_password(TEAM, PASSWORD)
            yield lists


@pytest.fixture
def lists(running):
    request(running.broker, "POST", "/v1/topics", {"name": "t"}, headers=basic("admin"))
    running.admin.alter_group_offsets("g", {("t", 0): 0})
    return running


@pytest.mark.parametrize(
    "api", [api for api in APIS.values() if kafka_operations()[api.name].rights], ids=lambda api: api.name
)
def test_a_kafka_api_takes_its_rights(lists, api):
    for version in versions_for_clients(api):
        lists.admin.alter_group_offsets("g", {("t", 0): 0})
        with signed_in(lists.broker, "admin") as wire:
            _, rights, fields = kafka_operations(wire.topic_id("t"))[api.name]
        with signed_in(lists.broker, TEAM, PASSWORD) as wire:

            def is_refused(wire=wire, version=version, fields=fields):
                reply = wire.call(api.name, version, **fields)
                # The first versions of DescribeLogDirs have no room for an error.
                return error_codes(reply) & NOT_AUTHORIZED or (reply.get("results") == [] and api.key == 35)

            lists.check(rights, is_refused)


@pytest.mark.parametrize("route", [route for route, each in HTTP_OPERATIONS.items() if each.rights])
def test_a_route_takes_its_rights(lists, route):
    def is_refused():
        answer = call_route(lists.broker, route, basic(TEAM, PASSWORD))
        assert answer.status != 500
        return "AUTHORIZATION_FAILED" in str(answer.body)

    lists.check(HTTP_OPERATIONS[route].rights, is_refused)


def test_a_team_works_under_its_prefix_and_sees_nothing_of_the_others(lists):
    lists.set(["ALL topic", "ALL group", "ALL transactional_id"], name="team-a.", pattern_type="PREFIXED")
    for prefix, properties in (("hr.salaries", lists.properties), ("team-a.orders", lists.team)):
        address, reading = (
            lists.broker.address,
            {"group.id": f"{prefix}.readers", "auto.offset.reset": "earliest"},
        )
        with Admin(address, properties) as admin:
            admin.create_topic(prefix)
            with (
                Producer(address, {**properties, "transactional.id": prefix}) as producer,
                producer.transaction(),
            ):
                producer.send(prefix, "kept")
            with Consumer(address, {**properties, **reading, "group.protocol": "consumer"}) as consumer:
                consumer.subscribe(prefix)
                assert [each.value for each in consumer.poll(60)] == [b"kept"]
            admin.delete_records(prefix, 0, 1)
            admin.alter_topic_config(prefix, {"retention.ms": 10**8})
    with (
        Consumer(lists.broker.address, lists.team) as consumer,
        pytest.raises(errors.TopicAuthorizationFailed),
    ):
        consumer.assign([("hr.salaries", 0)])
        consumer.poll(60)

    def all_that_is_told(user, password):
        routes = [each for each in served_routes() if each.startswith("GET") and "{" not in each]
        paths = [
            *(each.split()[1] for each in routes),
            "/v1/topics/hr.salarie",
            "/v1/topics/team-a.orders/explain",
        ]
        told = {
            path: request(lists.broker, "GET", path, headers=basic(user, password)).body for path in paths
        }
        with signed_in(lists.broker, user, password) as wire:
            for api in APIS.values():
                if api.name.startswith(("list_", "describe_", "metadata")):
                    told[api.name] = wire.call(
                        api.name, api.versions[-1], **{"topics": None} if api.key in (3, 35) else {}
                    )
        return {where: str(answer) for where, answer in told.items()}

    theirs, ours = all_that_is_told("admin", None), all_that_is_told(TEAM, PASSWORD)
    assert [where for where, answer in ours.items() if "hr.salaries" in answer] == []
    for where in ("/metrics", "/v1/history", "/v1/undo", "/v1/groups", "metadata", "list_transactions"):
        assert "hr.salaries" in theirs[where] and "team-a.orders" in ours[where]


def test_a_role_stays_a_ceiling(lists):
    lists.admin.create_acls([Acl("User:read-only", "ALL", "TOPIC", "*")])
    with signed_in(lists.broker, "read-only") as wire:
        operations = kafka_operations()
        assert error_codes(wire.call("fetch", 12, **operations["fetch"].request)) <= {1}
        assert error_codes(wire.call("produce", 9, **operations["produce"].request)) == {29}


def test_a_pattern_matches_only_the_topics_that_its_member_may_see(lists):
    lists.set(["ALL topic", "ALL group"], name="ours", pattern_type="PREFIXED")
    for name in ("ours-1", "theirs-1"):
        lists.admin.create_topic(name)
    joining = {"member_id": "m", "generation": 0, "regex": ".*-1", "partitions": []}
    path = "/v1/groups/ours/consumer-heartbeat"
    reply = request(lists.broker, "POST", path, joining, headers=basic(TEAM, PASSWORD)).body
    assert reply["partitions"] == [{"topic": "ours-1", "partition": 0}]


def test_lists_users_and_quotas_bind_after_a_crash(lists):
    lists.set(["ALL topic"], ["READ topic"])
    lists.admin.alter_quotas({"user": "somebody"}, {"producer_byte_rate": 5})
    lists.broker.kill()
    lists.broker.start()
    with signed_in(lists.broker, TEAM, PASSWORD) as wire:
        assert wire.topic_id("t") and wire.fetch("t")["error_code"] == 29
    assert lists.admin.list_quotas() == [({"user": "somebody"}, {"producer_byte_rate": 5})]
