import asyncio
import itertools

import pytest

from cordwood_client import Admin, Consumer, IllegalState, Producer, blocking, errors
from support.broker import BrokerProcess
from support.http_client import request
from support.proxy import Proxy
from support.waiting import PATIENCE_SECONDS, until

COMMITTED = {"isolation.level": "read_committed", "auto.offset.reset": "earliest"}
_numbers = itertools.count()


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    settings = {"offsets.topic.num.partitions": 2, "transaction.state.log.num.partitions": 2}
    with BrokerProcess(tmp_path_factory.mktemp("broker"), settings) as process:
        yield process


@pytest.fixture
def topic(broker):
    name = f"t{next(_numbers)}"
    request(broker, "POST", "/v1/topics", {"name": name})
    return name


@pytest.fixture
async def producer(broker, topic):
    async with Producer(broker.address, {"transactional.id": topic}) as producer:
        yield producer


def values(broker, topic, level="read_committed"):
    path = f"/v1/topics/{topic}/partitions/0/records?isolation_level={level}"
    return [record["value"] for record in request(broker, "GET", path).body["records"]]


def described(broker, name):
    return request(broker, "GET", f"/v1/transactions/{name}").body


async def test_a_consumer_sees_only_what_is_committed(broker, topic, producer):
    async with producer.transaction():
        await producer.send(topic, "first")
    with pytest.raises(ZeroDivisionError):
        async with producer.transaction():
            await (await producer.send(topic, "aborted"))
            unsent = await producer.send(topic, "unsent")
            raise ZeroDivisionError
    with pytest.raises(IllegalState, match="aborted"):
        await unsent
    await producer.begin_transaction()
    await (await producer.send(topic, "second"))
    async with Consumer(broker.address, COMMITTED) as consumer:
        await consumer.subscribe(topic)
        assert [record.value for record in await consumer.poll(PATIENCE_SECONDS)] == [b"first"]
        assert await consumer.end_offsets() == {(topic, 0): 4}
        await producer.commit_transaction()
        assert [record.value for record in await consumer.poll(PATIENCE_SECONDS)] == [b"second"]
    assert values(broker, topic, "read_uncommitted") == ["first", "aborted", "second"]
    assert described(broker, topic)["producer_epoch"] == 3


async def test_calls_out_of_turn_say_what_is_due(broker, topic, producer):
    with pytest.raises(IllegalState, match="init_transactions"):
        await producer.send(topic, "v")
    await producer.init_transactions()
    for call in (lambda: producer.send(topic, "v"), producer.commit_transaction, producer.abort_transaction):
        with pytest.raises(IllegalState, match="begin_transaction"):
            await call()
    async with producer.transaction():
        with pytest.raises(IllegalState, match="Commit or abort"):
            await producer.begin_transaction()
    async with Producer(broker.address) as plain:
        with pytest.raises(IllegalState, match=r"Set transactional\.id"):
            await plain.init_transactions()
    with pytest.raises(errors.InvalidConfig, match=r"transactional\.id needs acks=all"):
        Producer(broker.address, {"transactional.id": "a", "acks": 1})
    async with Producer(broker.address, {"transactional.id": "a", "transaction.timeout.ms": "1h"}) as greedy:
        with pytest.raises(errors.InvalidTransactionTimeout, match=r"transaction\.max\.timeout\.ms"):
            await greedy.init_transactions()


async def test_one_refused_record_fails_its_transaction_and_no_other(broker, topic, producer):
    with pytest.raises(errors.InvalidTimestamp):
        async with producer.transaction():
            await producer.send(topic, "innocent")
            await producer.send(topic, "from the future", timestamp=2**60)
    async with producer.transaction():
        await producer.send(topic, "next")
    assert values(broker, topic) == ["next"]


async def test_a_replaced_producer_is_fenced(broker, topic, producer):
    with pytest.raises(errors.ProducerFenced):
        async with producer.transaction():
            await (await producer.send(topic, "old"))
            async with Producer(broker.address, {"transactional.id": topic}) as new, new.transaction():
                await new.send(topic, "new")
            await producer.send(topic, "zombie")
    with pytest.raises(IllegalState, match="lost its"):
        await producer.begin_transaction()
    assert (values(broker, topic), values(broker, topic, "read_uncommitted")) == (["new"], ["old", "new"])


async def test_a_producer_goes_on_after_a_timeout(broker, topic):
    async with Producer(
        broker.address, {"transactional.id": topic, "transaction.timeout.ms": 5000}
    ) as producer:
        with pytest.raises(errors.InvalidTxnState, match="timeout"):
            async with producer.transaction():
                await (await producer.send(topic, "slow"))
                await until(lambda: described(broker, topic)["state"] == "CompleteAbort")
        async with producer.transaction():
            await producer.send(topic, "quick")
    assert values(broker, topic) == ["quick"]


async def test_a_cancelled_block_aborts(broker, topic, producer):
    with pytest.raises(TimeoutError):
        async with asyncio.timeout(None) as limit, producer.transaction():
            await (await producer.send(topic, "cancelled"))
            limit.reschedule(0)
            await asyncio.Future()
    async with producer.transaction():
        await producer.send(topic, "next")
    assert values(broker, topic) == ["next"]


async def test_a_producer_outlives_its_epochs(broker, topic, producer, monkeypatch):
    monkeypatch.setattr("cordwood_client.producer.transaction.MAX_EPOCH", 1)
    for value in "abc":
        async with producer.transaction():
            await producer.send(topic, value)
    assert (values(broker, topic), described(broker, topic)["producer_epoch"]) == (["a", "b", "c"], 4)


async def test_closing_aborts(broker, topic, producer):
    await producer.init_transactions()
    await producer.begin_transaction()
    await (await producer.send(topic, "v"))
    await producer.close()
    assert described(broker, topic)["state"].endswith("Abort")


async def test_a_commit_whose_reply_is_lost_is_repeated(broker, topic):
    lost = []
    with Proxy(broker.port) as proxy:
        proxy.lose_reply = lambda start: b"/commit" in start and not lost and not lost.append(start)
        async with Producer(proxy.address, {"transactional.id": topic}) as producer:
            for value in "ab":
                async with producer.transaction():
                    await producer.send(topic, value)
    assert lost
    assert values(broker, topic) == ["a", "b"]


@pytest.mark.parametrize("route", ["/init", "/partitions", "/groups", "/offsets", "/commit", "/coordinator"])
async def test_a_silent_coordinator_is_looked_up_again_after_the_request_timeout(broker, topic, route):
    requests, muted = [], []

    def mute(data):
        request_line = data.partition(b" HTTP/")[0].decode(errors="replace")
        requests.append(request_line)
        if muted or not request_line.endswith(route) or "/v1/topics/" in request_line:
            return False
        muted.append(len(requests))
        return True

    config = {"transactional.id": topic, "request.timeout.ms": 500, "max.block.ms": "1h"}
    with Proxy(broker.port) as proxy:
        proxy.mute = mute
        producer = Producer(proxy.address, config)
        async with asyncio.timeout(PATIENCE_SECONDS), producer, producer.transaction():
            await (await producer.send(topic, "v"))
            await producer.send_offsets_to_transaction({(topic, 0): 1}, topic)
    after = [line for line in requests[muted[0] :] if "/v1/groups/" in line or "/v1/transactions/" in line]
    assert after[0].endswith("/coordinator")
    assert values(broker, topic) == ["v"]
    async with Admin(broker.address) as admin:
        assert await admin.group_offsets(topic) == {(topic, 0): 1}


async def test_the_next_member_waits_for_the_offsets_of_an_open_transaction(broker, topic, producer):
    member = {**COMMITTED, "group.id": topic, "enable.auto.commit": False}
    async with producer.transaction():
        for value in "ab":
            await producer.send(topic, value)
    async with Consumer(broker.address, member) as first:
        await first.subscribe(topic)
        [record] = await first.poll(PATIENCE_SECONDS, 1)
        await producer.begin_transaction()
        await producer.send_offsets_to_transaction(
            {(topic, 0): record.offset + 1}, old := first.group_metadata()
        )
    async with Consumer(broker.address, member) as second, Admin(broker.address) as admin:
        await second.subscribe(topic)
        polling = asyncio.create_task(second.poll(PATIENCE_SECONDS))
        await until(lambda: request(broker, "GET", f"/v1/groups/{topic}").body["state"] == "Stable")
        assert await admin.group_offsets(topic) == {}
        await producer.commit_transaction()
        assert [record.value for record in await polling] == [b"b"]
        with pytest.raises(errors.UnknownMemberId):
            async with producer.transaction():
                await producer.send_offsets_to_transaction({(topic, 0): 0}, old)
        assert await admin.group_offsets(topic) == {(topic, 0): 1}


def test_the_blocking_producer_and_the_console_consumer(broker, topic):
    with blocking.Producer(broker.address, {"transactional.id": topic}) as producer:
        with producer.transaction():
            producer.send(topic, "kept")
            producer.send_offsets_to_transaction({(topic, 0): 7}, topic)
        with pytest.raises(KeyError), producer.transaction():
            producer.send(topic, "aborted").result()
            raise KeyError
        with pytest.raises(IllegalState):
            producer.send(topic, "outside")
    command = "console-consumer", "--topic", topic, "--from-beginning", "--exit-at-end"
    assert broker.run(*command, "--isolation-level", "read_committed").stdout == "kept\n"
    assert broker.run(*command).stdout == "kept\naborted\n"
    assert request(broker, "GET", f"/v1/groups/{topic}/offsets").body["offsets"][0]["offset"] == 7
