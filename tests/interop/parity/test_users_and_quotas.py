"""Users and quotas that the cluster keeps, and access lists on a broker without an authorizer."""

from interop.parity.batches import batch
from interop.parity.scenario import scenario
from interop.parity.side import OK, error_of
from support.wire import Wire, fetch_request, produce_request

ANY = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1, "permission_type": 1}


def alter_quota(side, entity, key, value):
    entry = {
        "entity": [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()],
        "ops": [{"key": key, "value": value or 0.0, "remove": value is None}],
    }
    reply = side.wire.call("alter_client_quotas", 1, entries=[entry])
    side.broker.await_metadata()
    return side.same(error_of(reply["entries"][0]), f"{key}={value}")


@scenario
def test_without_an_authorizer_access_lists_are_said_to_be_off(side):
    entry = {"resource_type": 2, "resource_name": "t", "principal": "User:a", "host": "*", "operation": 3}
    replies = (
        side.wire.call("describe_acls", 3, **ANY),
        *side.wire.call("create_acls", 3, creations=[{**entry, "permission_type": 3}])["results"],
        *side.wire.call("delete_acls", 3, filters=[ANY])["filter_results"],
    )
    assert [error_of(each) for each in replies] == ["security_disabled"] * 3


@scenario
def test_credentials_are_kept_and_never_shown(side):
    name, call = side.name(), side.wire.call
    good = {"name": name, "mechanism": 1, "iterations": 4096, "salt": b"salt", "salted_password": bytes(32)}

    def alter(**changes):
        reply = call("alter_user_scram_credentials", 0, **changes)
        side.broker.await_metadata()
        return side.same([error_of(each) for each in reply["results"]], str(changes))

    def describe(*names):
        reply = call("describe_user_scram_credentials", 0, users=[{"name": each} for each in names])
        return side.same([(error_of(each), each["credential_infos"]) for each in reply["results"]])

    for wrong in ({"iterations": 4095}, {"iterations": 16385}, {"mechanism": 7}, {"name": ""}):
        assert OK not in alter(upsertions=[{**good, **wrong}])
    assert alter(deletions=[good]) + alter(upsertions=[good]) == ["resource_not_found", OK]
    assert OK not in alter(upsertions=[good], deletions=[good])
    assert describe(name) == [(OK, [{"mechanism": 1, "iterations": 4096}])]
    describe(name, name)
    assert alter(deletions=[good]) == [OK] and describe(name) == [("resource_not_found", [])]


@scenario
def test_a_client_over_its_quota_is_told_to_pause(side):
    topic, client = side.topic(), side.name()
    for key, value in (("producer_byte_rate", -1.0), ("producer_byte_rate", 1.5), ("nonsense", 1.0)):
        assert alter_quota(side, {"client-id": client}, key, value) == "invalid_request"
    assert alter_quota(side, {"team": client}, "producer_byte_rate", 1.0) == "invalid_request"
    for key in ("producer_byte_rate", "consumer_byte_rate"):
        assert alter_quota(side, {"client-id": client}, key, 10_000.0) == OK
    wanted = [{"entity_type": "client-id", "match_type": 0, "match": client}]
    (found,) = side.wire.call("describe_client_quotas", 1, components=wanted, strict=True)["entries"]
    assert [each["value"] for each in found["values"]] == [10_000] * 2
    large = produce_request(topic.name, batch("k=" + "x" * 500_000, at=side.now))
    for api, version, request in (("produce", 9, large), ("fetch", 12, fetch_request(topic.name))):
        with Wire(side.broker.address, client) as limited:
            assert 30_000 < limited.call(api, version, **request)["throttle_time"] <= 51_000
        assert side.wire.call(api, version, **request)["throttle_time"] == 0


@scenario(tools="both")
def test_the_tool_sets_passwords_and_quotas(side, tools):
    user, client = (("--entity-type", kind, "--entity-name", side.name()) for kind in ("users", "clients"))
    for entity, config in (
        (user, "SCRAM-SHA-512=[iterations=8192,password=open sesame]"),
        (user, "producer_byte_rate=20971520"),
        (client, "consumer_byte_rate=1024"),
        ((*user, *client), "consumer_byte_rate=2048"),
    ):
        tools.out("configs", "--alter", *entity, "--add-config", config)
        assert config.partition("=")[0] in tools.out("configs", "--describe", *entity)
    tools.out("configs", "--alter", *user, "--delete-config", "SCRAM-SHA-512")
    assert "SCRAM" not in tools.out("configs", "--describe", *user)
