"""Kafka's authorizer and ours decide alike, and the `acls` tools agree."""

import random

import pytest

from cordwood.kafka.api import APIS
from support.broker import BrokerProcess
from support.kafka import RealKafka, run_tool
from support.operations import NOT_AUTHORIZED, error_codes, kafka_operations, versions_for_clients
from support.programs import require
from support.security import AUTHORIZER
from support.waiting import eventually
from support.wire import Wire

SETTINGS = {"authorizer.class.name": AUTHORIZER, "allow.everyone.if.no.acl.found": "true"}
ALL = {"resource_type_filter": 1, "pattern_type_filter": 1, "operation": 1, "permission_type": 1}
TOPIC, GROUP, TRANSACTIONAL_ID, LITERAL, PREFIXED, DENY, ALLOW = 2, 3, 5, 3, 4, 2, 3


@pytest.fixture(scope="module")
def brokers(tmp_path_factory):
    require("java", "mvn")
    with (
        RealKafka(tmp_path_factory.mktemp("kafka"), SETTINGS) as kafka,
        BrokerProcess(tmp_path_factory.mktemp("ours"), SETTINGS) as ours,
    ):
        yield kafka.bootstrap_servers, ours


@pytest.fixture
def wires(brokers):
    with Wire(brokers[0]) as kafka, Wire(brokers[1].address) as ours:
        yield kafka, ours
        for wire in (kafka, ours):
            replace_lists(wire, [])


def listed(wire, **wanted):
    patterns = wire.call("describe_acls", 3, **{**ALL, **wanted})["resources"]
    return sorted(str({**each, "acls": entry}) for each in patterns for entry in each["acls"])


def replace_lists(wire, entries):
    wire.call("delete_acls", 3, filters=[ALL])
    eventually(lambda: not listed(wire))
    assert not error_codes(wire.call("create_acls", 3, creations=entries))
    eventually(lambda: len(listed(wire)) == len({*map(str, entries)}))


def random_entry(chance):
    kind = chance.choice((TOPIC, TOPIC, GROUP, TRANSACTIONAL_ID))
    return {
        "resource_type": kind,
        "resource_name": chance.choice(("t" if kind == TOPIC else "g", "*", "tg")),
        "resource_pattern_type": chance.choice((LITERAL, PREFIXED)),
        "principal": chance.choice(("User:ANONYMOUS", "User:ANONYMOUS", "User:*", "User:other")),
        "host": chance.choice(("*", "*", "127.0.0.1", "127.0.0.2")),
        "operation": chance.choice((2, 3, 4, 6, 7, 8, 10, 11)),
        "permission_type": chance.choice((ALLOW, ALLOW, DENY)),
    }


def test_random_lists_allow_and_select_the_same(wires):
    def decisions(wire):
        found, operations = {}, kafka_operations()
        for api in APIS.values():
            # Those that change nothing that a later one could see, and go by names.
            if operations[api.name].rights and not api.name.endswith(("acls", "_topics", "alter_configs")):
                version = {"produce": 12, "fetch": 12, "offset_commit": 9, "offset_fetch": 9}.get(api.name)
                reply = wire.call(
                    api.name, version or versions_for_clients(api)[1], **operations[api.name].request
                )
                found[api.name] = error_codes(reply) & NOT_AUTHORIZED
        del found["offset_for_leader_epoch"]  # Kafka also answers whoever may act as a broker.
        asked = {"topics": [{"name": "t"}], "include_topic_authorized_operations": True}
        found["operations"] = wire.call("metadata", 12, **asked)["topics"][0]["topic_authorized_operations"]
        found["matching"] = listed(wire, resource_name_filter="t", pattern_type_filter=2)
        return found

    for wire in wires:
        wire.create_topic("t")
        for kind in (0, 1):
            eventually(
                lambda w=wire, kind=kind: (
                    not error_codes(w.call("find_coordinator", 3, key="g", key_type=kind))
                )
            )
    refusals = set()
    for seed in range(40):
        chance = random.Random(seed)
        entries = [random_entry(chance) for _ in range(chance.randint(1, 10))]
        for wire in wires:
            replace_lists(wire, entries)
        kafkas, ours = map(decisions, wires)
        assert ours == kafkas, seed
        refusals |= ours["txn_offset_commit"] or {None}
    assert refusals == {None, 29, 30, 53}


def test_the_tools_keep_and_print_the_same_lists(brokers, wires):
    kafka, ours = brokers

    def lines(run):
        assert run.returncode == 0, run
        return sorted({*map(str.strip, run.stdout.splitlines())})

    for change in (
        "--add --allow-principal User:a --producer --topic a. --resource-pattern-type prefixed",
        "--add --allow-principal User:b --consumer --topic a.b --group g",
        "--add --deny-principal User:* --deny-host 127.0.0.2 --operation Write --transactional-id x",
        "--remove --force --allow-principal User:b --operation Read --topic a.b",
    ):
        printed = lines(run_tool("acls", "--bootstrap-server", kafka, *change.split()))
        assert lines(ours.run("acls", *change.split())) == printed
        eventually(lambda: listed(wires[0]) == listed(wires[1]))
    for question in (
        "--list",
        "--list --topic a.b --resource-pattern-type match",
        "--list --principal User:b",
    ):
        printed = [
            lines(run_tool("acls", "--bootstrap-server", each, *question.split()))
            for each in (kafka, ours.address)
        ]
        assert lines(ours.run("acls", *question.split())) == printed[0] == printed[1] != [""]
