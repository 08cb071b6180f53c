"""Seeding, reading, waiting, signing in and starting afresh."""

import asyncio
from datetime import UTC, datetime

import aiokafka
import pytest
from confluent_kafka import Consumer, Producer

from cordwood.testing import WaitTimedOut
from cordwood_client import blocking, errors
from support.waiting import PATIENCE_SECONDS

USERS = {"ann": "hers", "bob": "his"}
READING = {"group.id": "g", "auto.offset.reset": "earliest"}


@pytest.mark.parametrize(("ours", "theirs"), [("java", "murmur2"), ("librdkafka", "consistent_random")])
def test_keys_land_where_that_client_puts_them(cordwood_broker, ours, theirs):
    cordwood_broker.create_topic("t", 7)
    producer = Producer({**cordwood_broker.client_config(), "partitioner": theirs})
    for key in map(str, range(30)):
        producer.produce("t", b"theirs", key=key)
    assert producer.flush(PATIENCE_SECONDS) == 0
    cordwood_broker.produce_many("t", ((str(key), "ours") for key in range(30)), partitioner=ours)
    assert len({(each.key, each.partition) for each in cordwood_broker.read("t")}) == 30


def test_seeds_of_every_form_keep_their_order_in_batches_that_fit(cordwood_broker):
    cordwood_broker.create_topic("t", 2, config={"max.message.bytes": 2000})
    seeds = [b"a", ("k", None), {"value": "c", "partition": 1, "headers": {"h": "v"}}, *["x" * 900] * 5]
    assert cordwood_broker.produce_many("t", seeds, partitioner=lambda *_: 0) == [0, 1, 0, 2, 3, 4, 5, 6]
    assert cordwood_broker.read("t", 1)[0].headers == (("h", b"v"),)
    for seed, said in (
        ((7, "v"), "not int"),
        ({"id": 7}, "json.dumps"),
        ({"value": "", "timestamp": 1.5}, "whole"),
    ):
        with pytest.raises(errors.InvalidRecord, match=said):
            cordwood_broker.produce_many("t", ["not written either", seed])
    assert len(cordwood_broker.read("t")) == 8


def test_a_timestamp_of_your_own_is_kept_after_a_jump(cordwood_broker):
    cordwood_broker.advance("1d")
    cordwood_broker.produce("t", "v", timestamp=(now := datetime.now(UTC).replace(microsecond=0)))
    assert cordwood_broker.read("t")[0].timestamp == now.timestamp() * 1000


def test_waits_go_by_committed_records_and_say_what_is_there(cordwood_broker):
    kit, servers = cordwood_broker, cordwood_broker.bootstrap_servers
    with pytest.raises(WaitTimedOut, match="does not exist"):
        kit.wait_for_records("t", timeout=0)
    with blocking.Producer(servers, {"transactional.id": "x"}) as producer, blocking.Admin(servers) as admin:
        with producer.transaction():
            producer.send("t", "kept")
        producer.begin_transaction()
        producer.send("t", "aborted")
        producer.flush()
        with pytest.raises(WaitTimedOut, match=r"(?s)It has 1.*transaction open at 2.*b'kept'"):
            kit.wait_for_records("t", 2, timeout="50ms")
        producer.abort_transaction()
        assert [
            len(kit.read("t", isolation_level=each)) for each in ("read_uncommitted", "read_committed")
        ] == [2, 1]
        admin.alter_group_offsets("g", {("t", 0): 0})
        with pytest.raises(WaitTimedOut, match=r"t-0 from offset 0.*Empty"):
            kit.wait_until_caught_up("g", timeout=0.05)
        admin.alter_group_offsets("g", {("t", 0): 1})
        kit.wait_until_caught_up("g", timeout=0)


@pytest.mark.parametrize("protocol", ["classic", "consumer"])
def test_a_silent_members_partitions_are_handed_over_at_once(cordwood_broker, protocol):
    kit = cordwood_broker
    kit.produce("t", "v")
    ghost = {"topics": ["t"], "instance_id": "crashed"}
    if protocol == "classic":
        kit._deployment.call_coordinator("g", "POST", "/join", ghost)
    else:
        joining = {"member_id": "m", "generation": 0, "partitions": []}
        kit._deployment.call_coordinator("g", "POST", "/consumer-heartbeat", ghost | joining)
    consumer = Consumer({**kit.client_config(), **READING, "group.protocol": protocol})
    consumer.subscribe(["t"])
    assert kit.expire_members("g", client_id="cordwood.testing") == 1
    assert consumer.poll(30).value() == b"v"
    assert kit.wait_for_members("g", 1, meanwhile=lambda: consumer.poll(0))[0]["client_id"] == "rdkafka"
    consumer.close()
    assert kit.wait_for_members("g", 0) == []


@pytest.mark.parametrize(
    "_",
    [
        pytest.param(None, marks=pytest.mark.cordwood(**options), id="+".join(options))
        for options in ({"tls": True}, {"users": USERS}, {"users": USERS, "tls": True})
    ],
)
async def test_a_secured_broker_keeps_its_helpers_and_an_async_wait_lets_the_loop_run(cordwood_broker, _):
    async def send():
        async with aiokafka.AIOKafkaProducer(**cordwood_broker.client_arguments()) as producer:
            await producer.send_and_wait("t", b"late")

    cordwood_broker.create_topic("t")
    cordwood_broker.produce("t", "seeded")
    cordwood_broker.advance("1h")
    records, _ = await asyncio.gather(cordwood_broker.aio.wait_for_records("t", 2, timeout=60), send())
    assert [each.value for each in records] == [b"seeded", b"late"]
    with (
        pytest.raises(errors.CordwoodError),
        blocking.Admin(cordwood_broker.bootstrap_servers, {"default.api.timeout.ms": 200}) as stranger,
    ):
        stranger.list_topics()


@pytest.mark.cordwood(users=USERS)
def test_a_reset_forgets_all_but_does_not_confuse_old_producers_with_new(cordwood_broker):
    kit = cordwood_broker
    kit.deny("bob", topic="t")
    with blocking.Admin(config=kit.client_config("bob")) as bob:
        with pytest.raises(errors.TopicAuthorizationFailed):
            bob.create_topic("t")
        old = Producer({**kit.client_config("ann"), "enable.idempotence": True, "log_level": 0})
        old.produce("t", b"before")
        assert old.flush(PATIENCE_SECONDS) == 0
        kit.advance("400d")
        kit.fail_next("Fetch", "CORRUPT_MESSAGE")
        kit.reset()
        assert kit.state() == "There are no topics or groups." and not kit.requests("Produce")
        assert abs(kit.now_ms() / 1000 - datetime.now(UTC).timestamp()) < 3600
        bob.create_topic("t")
        with blocking.Producer(config=kit.client_config("bob")) as new:
            for value in ("new 0", "new 1"):
                new.send("t", value).result()
        old.produce("t", b"old 1")
        assert old.flush(PATIENCE_SECONDS) == 0
    assert [each.value for each in kit.read("t")] == [b"new 0", b"new 1", b"old 1"]
