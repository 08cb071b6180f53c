"""Whose quota counts, and what it does to a real client."""

import time

import confluent_kafka
import pytest

from cordwood.service.access import ANONYMOUS
from cordwood.service.quotas import BURST_SECONDS, CONSUME, PRODUCE
from cordwood_client import blocking
from support.http_client import request

RATE = 200_000


async def test_the_most_specific_quota_counts(world):
    quotas, caller = world.service.quotas, ANONYMOUS._replace(client_id="c")
    users, clients = (
        ({"user": "ANONYMOUS"}, {"user": None}, {}),
        ({"client-id": "c"}, {"client-id": None}, {}),
    )
    entities = [user | client for user in users for client in clients if user | client]
    for rate, entity in enumerate([*entities, {"user": "other"}], 1):
        await quotas.alter(ANONYMOUS, entity, {PRODUCE: rate})
    for rate, entity in enumerate(entities, 1):
        assert quotas.rate_of(caller, PRODUCE) == rate
        await quotas.alter(ANONYMOUS, entity, {PRODUCE: None})
    assert quotas.charge(caller, PRODUCE, 10**9) == 0


async def test_a_default_gives_each_client_a_bucket_of_its_own(world):
    quotas = world.service.quotas
    await quotas.alter(ANONYMOUS, {"client-id": None}, {PRODUCE: 1})
    pauses = [quotas.charge(ANONYMOUS._replace(client_id=each), PRODUCE, 1000) for each in "aab"]
    assert [round(each / 1e6) for each in pauses] == [1, 2, 1]
    assert quotas.charge(ANONYMOUS._replace(client_id="a"), CONSUME, 1000) == 0


@pytest.mark.parametrize("client", ["bundled", "librdkafka"])
def test_a_producer_is_slowed_down_and_loses_nothing(broker, client):
    with blocking.Admin(broker.address) as admin:
        admin.create_topic("t")
        admin.alter_quotas({"client-id": "hasty"}, {PRODUCE: RATE})
        config, started = {"client.id": "hasty", "batch.size": RATE // 10}, time.monotonic()
        if client == "bundled":
            with blocking.Producer(broker.address, config) as producer:
                for _ in range(60):
                    producer.send("t", bytes(RATE // 20))
        else:
            producer = confluent_kafka.Producer({"bootstrap.servers": broker.address, **config})
            for _ in range(60):
                producer.produce("t", bytes(RATE // 20))
            assert producer.flush(60) == 0
        assert time.monotonic() - started > 3 - BURST_SECONDS - 0.6
        assert admin.explain("t")["records"] == 60


def test_over_http_a_long_pause_is_a_refusal(broker):
    request(broker, "POST", "/v1/topics", {"name": "t"})
    request(broker, "PATCH", "/v1/quotas", {"entity": {"user": None}, "set": {PRODUCE: 1}})
    path, body = "/v1/topics/t/partitions/0/records", {"records": [{"value": "v" * 1000}]}
    assert [request(broker, "POST", path, body).status for _ in range(2)] == [200, 429]
