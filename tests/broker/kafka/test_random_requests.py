"""Well-formed requests with odd values, in every version, get a well-formed reply and break nothing."""

import dataclasses
import math
import random
import uuid
from typing import get_args, get_origin

import pytest

from cordwood.kafka.api import APIS
from support.broker import BrokerProcess
from support.security import AUTHORIZER
from support.wire import Wire, schemas

SETTINGS = {
    "authorizer.class.name": AUTHORIZER,
    "super.users": "User:ANONYMOUS",
    "offsets.topic.num.partitions": 1,
    "transaction.state.log.num.partitions": 1,
}
TEXTS = ("t", "t", "g", "", "*", "é\n", "x" * 2000, "User:a", "user", "producer_byte_rate", "(", "range", "1")
NUMBERS = (0, 0, 0, 1, 1, 2, 3, 4, -1, -1, -2, 32, 127)
ROUNDS = 25
# They may wait for other members, or answer nothing. kio cannot read the last one's start time of -1.
SKIPPED = (
    "join_group",
    "sync_group",
    "produce",
    "sasl_handshake",
    "sasl_authenticate",
    "describe_transactions",
)


def random_value(chance, annotation, kind, topic_id):
    if type(None) in get_args(annotation):
        inner = get_args(annotation)[0]
        return None if chance.random() < 0.4 else random_value(chance, inner, kind, topic_id)
    if get_origin(annotation) is tuple:
        count = chance.choice((0, 1, 1, 2))
        return [random_value(chance, get_args(annotation)[0], kind, topic_id) for _ in range(count)]
    if dataclasses.is_dataclass(annotation):
        return {
            each.name: random_value(chance, each.type, each.metadata.get("kafka_type"), topic_id)
            for each in dataclasses.fields(annotation)
        }
    choices = {
        "string": TEXTS,
        "bytes": (b"", b"x" * 32),
        "uuid": (topic_id, uuid.UUID(int=5)),
        "bool": (True, False),
        "float64": (1e9, -1.0, 0.5, math.inf, math.nan),
        "timedelta_i32": (0, 1, -1),
    }
    return chance.choice(choices.get(kind, NUMBERS))


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with BrokerProcess(tmp_path_factory.mktemp("broker"), SETTINGS) as running:
        yield running


@pytest.mark.parametrize(
    "api", [api for api in APIS.values() if api.name not in SKIPPED], ids=lambda api: api.name
)
def test_odd_values_are_answered(broker, api):
    chance, logged = random.Random(api.key), len(broker.log)
    with Wire(broker.address) as wire:
        topic_id = wire.call("metadata", 12, topics=[{"name": "t"}])["topics"][0]["topic_id"]
        for version in api.versions:
            for _ in range(ROUNDS):
                wire.call(
                    api.name, version, **random_value(chance, schemas(api.name, version)[0], None, topic_id)
                )
    assert "Traceback" not in broker.log[logged:]
