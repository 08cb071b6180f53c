"""Signing in, and what each role may do."""

import json
import time

import pytest
from kafka.net.sasl.scram import ScramClient

from cordwood.kafka.api import APIS
from cordwood.kafka.connection import MAX_SIGN_IN_FRAME_BYTES
from support.operations import NOT_AUTHORIZED, error_codes, kafka_operations, versions_for_clients
from support.record_batches import batch
from support.security import PASSWORDS, Secrets, authenticate, plain, signed_in
from support.waiting import eventually
from support.wire import Wire, fetch_request, framed

ROLES = ["read-only", "read-write", "admin"]
RECORD = batch(0, ("k", "v", int(time.time() * 1000)))
OPERATIONS = kafka_operations()


@pytest.fixture(scope="module")
def secrets(tmp_path_factory):
    return Secrets(tmp_path_factory.mktemp("secured"))


@pytest.fixture(scope="module")
def secured(secrets):
    settings = {"sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-512", "offsets.topic.num.partitions": 1}
    with secrets.broker("SASL_PLAINTEXT", settings) as broker:
        with signed_in(broker, "admin") as wire:
            wire.create_topic("t")
            assert wire.call("find_coordinator", 3, key="g")["error_code"] == 0
        yield broker


@pytest.fixture
def stranger(secured):
    with Wire(secured.address) as wire:
        yield wire


def test_every_api_has_been_given_a_role():
    assert {api.name for api in APIS.values()} == OPERATIONS.keys()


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
    "api",
    [api for api in APIS.values() if OPERATIONS[api.name].role != "read-only"],
    ids=lambda api: api.name,
)
def test_a_change_takes_its_role(secured, api):
    needed = OPERATIONS[api.name].role
    for role in ROLES[: ROLES.index(needed) + 1]:
        with signed_in(secured, role) as wire:
            request = kafka_operations(wire.topic_id("t"))[api.name].request
            codes = error_codes(wire.call(api.name, versions_for_clients(api)[-1], **request))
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
        assert wire.call("sasl_handshake", 1, mechanism="PLAIN")["error_code"] == 34
        for each in (reader, wire):
            assert authenticate(each, plain("admin"))["error_code"] == 34
        assert error_codes(reader.call("delete_topics", 6, topics=[{"name": "t"}])) == {29}


def test_signing_in_again_cannot_change_the_user(secured):
    with signed_in(secured, "read-only") as reader:
        for user, code in (("read-only", 0), ("admin", 58)):
            assert reader.call("sasl_handshake", 1, mechanism="PLAIN")["error_code"] == 0
            assert authenticate(reader, plain(user))["error_code"] == code
        assert reader.is_closed_by_broker()


def test_a_sign_in_runs_out_unless_it_is_repeated(tmp_path):
    with (
        Secrets(tmp_path).broker("SASL_PLAINTEXT", {"connections.max.reauth.ms": 1000}) as broker,
        signed_in(broker, "admin") as diligent,
        signed_in(broker, "admin") as idle,
    ):
        time.sleep(1.1)
        diligent.call("sasl_handshake", 1, mechanism="PLAIN")
        assert authenticate(diligent, plain("admin"))["session_lifetime"] == 1000
        assert diligent.call("metadata", 12)["brokers"]
        idle.send("metadata", 12)
        assert idle.is_closed_by_broker()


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
