"""Signing in, and what each role may do."""

import json
import time

import pytest
from kafka.net.sasl.scram import ScramClient

from cordwood.kafka.api import APIS
from cordwood.kafka.connection import MAX_SIGN_IN_FRAME_BYTES
from support.record_batches import batch
from support.security import PASSWORDS, Secrets
from support.waiting import eventually
from support.wire import Wire, fetch_request, framed, produce_request

ROLES = ["read-only", "read-write", "admin"]
NOT_AUTHORIZED = {29, 30, 31, 53}
RECORD = batch(0, ("k", "v", int(time.time() * 1000)))
RESOURCES = [{"resource_type": 2, "resource_name": "t"}, {"resource_type": 4, "resource_name": ""}]
PARTITION = [{"name": "t", "partitions": [{}]}]

# Every API is in one of these two, so that a new one cannot be served without a decision.
CHANGES = {
    "produce": ("read-write", produce_request("t", RECORD)),
    "init_producer_id": ("read-write", {}),
    "offset_commit": ("read-write", {"group_id": "g", "topics": PARTITION}),
    "add_partitions_to_txn": ("read-write", {"v3_and_below_topics": [{"name": "t", "partitions": [0]}]}),
    "add_offsets_to_txn": ("read-write", {"group_id": "g"}),
    "txn_offset_commit": ("read-write", {"group_id": "g", "topics": PARTITION}),
    "end_txn": ("read-write", {}),
    "write_txn_markers": ("admin", {"markers": [{"topics": [{"name": "t", "partition_indexes": [0]}]}]}),
    "create_topics": ("admin", {"topics": [{"name": "new", "num_partitions": 1, "replication_factor": 1}]}),
    "create_partitions": ("admin", {"topics": [{"name": "t", "count": 2}]}),
    "delete_topics": ("admin", {"topics": [{"name": "doomed"}]}),
    "delete_records": ("admin", {"topics": PARTITION}),
    "alter_configs": ("admin", {"resources": RESOURCES}),
    "incremental_alter_configs": ("admin", {"resources": RESOURCES}),
    "delete_groups": ("admin", {"groups_names": ["g"]}),
    "offset_delete": ("admin", {"group_id": "g", "topics": PARTITION}),
}
FOR_EVERY_ROLE = {
    *("api_versions", "sasl_handshake", "sasl_authenticate", "metadata", "fetch", "list_offsets"),
    *("offset_for_leader_epoch", "describe_configs", "describe_log_dirs", "describe_cluster"),
    *("describe_topic_partitions", "list_partition_reassignments", "describe_groups", "list_groups"),
    *("find_coordinator", "join_group", "sync_group", "heartbeat", "leave_group", "offset_fetch"),
    *("describe_transactions", "list_transactions", "describe_producers"),
}


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("secured"))


@pytest.fixture(scope="module")
def secured(secrets):
    settings = {"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512", "offsets.topic.num.partitions": 1}
    with secrets.broker("SASL_PLAINTEXT", settings) as broker:
        with signed_in(broker, "admin") as wire:
            wire.create_topic("t")
            wire.create_topic("doomed")
            assert wire.call("find_coordinator", 3, key="g")["error_code"] == 0
        yield broker


@pytest.fixture
def stranger(secured):
    with Wire(secured.address) as wire:
        yield wire


def plain(user, password=None, acting_for=""):
    return f"{acting_for}\0{user}\0{password or PASSWORDS[user]}".encode()


def authenticate(wire, token):
    return wire.call("sasl_authenticate", 2, auth_bytes=token)


def signed_in(broker, user):
    wire = Wire(broker.address)
    wire.call("sasl_handshake", 1, mechanism="PLAIN")
    assert authenticate(wire, plain(user))["error_code"] == 0
    return wire


def error_codes(reply):
    if isinstance(reply, dict):
        own = {code for name, code in reply.items() if name.endswith("error_code") and code}
        return own.union(*map(error_codes, reply.values()))
    return set().union(*map(error_codes, reply)) if isinstance(reply, list) else set()


def test_every_api_has_been_given_a_role():
    assert {api.name for api in APIS.values()} == CHANGES.keys() | FOR_EVERY_ROLE


@pytest.mark.parametrize("api", APIS.values(), ids=lambda api: api.name)
def test_nothing_else_is_answered_before_the_sign_in_ends(secured, api):
    if api.name in ("api_versions", "sasl_handshake", "sasl_authenticate"):
        assert api.before_sign_in
        return
    for version, shakes_hands in ((api.versions[0], False), (api.versions[-1], True)):
        with Wire(secured.address) as wire:
            if shakes_hands:
                wire.call("sasl_handshake", 1, mechanism="PLAIN")
            wire.send(api.name, version)
            assert wire.is_closed_by_broker()
    assert secured.log.count(f": {api.title} came before a sign-in") == 2


@pytest.mark.parametrize(
    "api", [api for api in APIS.values() if api.name in CHANGES], ids=lambda api: api.name
)
def test_a_change_takes_its_role(secured, api):
    needed, request = CHANGES[api.name]
    for role in ROLES[: ROLES.index(needed) + 1]:
        with signed_in(secured, role) as wire:
            codes = error_codes(wire.call(api.name, api.versions[-1], **request))
        assert not codes & NOT_AUTHORIZED if role == needed else codes and codes <= NOT_AUTHORIZED


def test_a_reader_may_read_but_not_create_by_asking(secured):
    with signed_in(secured, "read-only") as wire:
        assert wire.fetch("t")["error_code"] == 0
        asked = {
            "topics": [{"name": "t"}, {"name": "asked-for"}],
            "include_topic_authorized_operations": True,
        }
        known, missing = wire.call("metadata", 12, **asked)["topics"]
    assert (known["topic_authorized_operations"], missing["error_code"]) == (1 << 3 | 1 << 8 | 1 << 10, 3)


@pytest.mark.parametrize(
    "token",
    [plain("admin", "guess"), plain("nobody", "guess"), plain("read-only", acting_for="admin"), b"\xff", b""],
)
def test_a_failed_sign_in_ends_the_connection_and_what_follows_it(secured, stranger, token):
    logged = len(secured.log)
    stranger.call("sasl_handshake", 1, mechanism="PLAIN")
    attempts = [stranger.frame("sasl_authenticate", 2, auth_bytes=each) for each in (token, plain("admin"))]
    stranger.socket.sendall(b"".join(attempts))
    assert stranger.receive("sasl_authenticate", 2)[1]["error_code"] == 58
    assert stranger.is_closed_by_broker()
    (line,) = secured.log[logged:].splitlines()
    assert line.endswith(f"A sign-in from 127.0.0.1:{stranger.socket.getsockname()[1]} failed")


@pytest.mark.parametrize(
    ("user", "password", "code"),
    [("admin", PASSWORDS["admin"], 0), ("admin", "guess", 58), ("nobody", "x", 58)],
)
def test_scram_takes_only_the_right_password(stranger, user, password, code):
    client = ScramClient(user, password, "SCRAM-SHA-512")
    stranger.call("sasl_handshake", 1, mechanism="SCRAM-SHA-512")
    client.process_server_first_message(authenticate(stranger, client.first_message())["auth_bytes"])
    assert authenticate(stranger, client.final_message())["error_code"] == code
    stranger.send("metadata", 12)
    assert stranger.is_closed_by_broker() is bool(code)


def test_half_of_scram_is_no_sign_in(stranger):
    stranger.call("sasl_handshake", 1, mechanism="SCRAM-SHA-512")
    assert authenticate(stranger, b"n,,n=admin,r=abc")["error_code"] == 0
    stranger.send("metadata", 12)
    assert stranger.is_closed_by_broker()


def test_tokens_travel_bare_after_the_old_handshake(secured, stranger):
    handshake = stranger.frame("sasl_handshake", 0, mechanism="PLAIN")
    stranger.socket.sendall(handshake + framed(plain("admin", acting_for="admin")))
    assert stranger.receive("sasl_handshake", 0)[1]["error_code"] == 0
    assert stranger.receive_frame() == b""
    assert stranger.fetch("t")["error_code"] == 0
    with Wire(secured.address) as wire:
        wire.call("sasl_handshake", 0, mechanism="PLAIN")
        wire.socket.sendall(framed(plain("admin", "guess")))
        assert wire.is_closed_by_broker()


def test_a_mechanism_that_is_not_enabled_is_refused_with_those_that_are(stranger):
    reply = stranger.call("sasl_handshake", 1, mechanism="SCRAM-SHA-256")
    assert reply == {"error_code": 33, "mechanisms": ["PLAIN", "SCRAM-SHA-512"]}
    assert stranger.is_closed_by_broker()


def test_sasl_out_of_turn_is_refused(secured, stranger, wire):
    assert authenticate(stranger, plain("admin"))["error_code"] == 34
    assert stranger.is_closed_by_broker()
    with signed_in(secured, "read-only") as reader:
        for each in (reader, wire):
            assert each.call("sasl_handshake", 1, mechanism="PLAIN")["error_code"] == 34
            assert authenticate(each, plain("admin"))["error_code"] == 34
        assert error_codes(reader.call("delete_topics", 6, topics=[{"name": "t"}])) == {29}


def test_frames_are_small_until_the_sign_in(secured, stranger):
    stranger.socket.sendall((MAX_SIGN_IN_FRAME_BYTES + 1).to_bytes(4))
    assert stranger.is_closed_by_broker()
    assert "announces 524,289 bytes" in secured.log
    with signed_in(secured, "admin") as wire:
        large = batch(0, ("k", bytes(MAX_SIGN_IN_FRAME_BYTES), int(time.time() * 1000)))
        assert wire.produce("t", large)["error_code"] == 0


def test_a_removed_user_loses_open_connections_and_long_polls(tmp_path):
    def is_refused():
        with Wire(broker.address) as wire:
            wire.call("sasl_handshake", 1, mechanism="PLAIN")
            return authenticate(wire, plain("read-only"))["error_code"] == 58

    secrets = Secrets(tmp_path)
    with (
        secrets.broker("SASL_PLAINTEXT") as broker,
        signed_in(broker, "admin") as admin,
        signed_in(broker, "read-only") as idle,
        signed_in(broker, "read-only") as polling,
    ):
        polling.send("fetch", 12, **fetch_request(admin.create_topic("t"), wait_ms=600_000))
        stored = json.loads(secrets.users.read_text())
        del stored["users"]["read-only"]
        secrets.users.write_text(json.dumps(stored))
        eventually(is_refused)
        admin.produce("t", RECORD)
        idle.send("metadata", 12)
        assert idle.is_closed_by_broker()
        assert polling.is_closed_by_broker()
