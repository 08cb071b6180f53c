"""Real Kafka clients, each put through the same scenarios.

A client has `codecs`, `produce` and `consume`, and all but kcat have the calls of administration. A record to
write is [key, value, headers], and a row read is [offset, timestamp, key, value, headers]. All of it is text.
"""

import itertools
import json
import time

import pytest

from cordwood.records import Codec, iter_headers
from cordwood_client.blocking import Admin, Consumer, Producer
from support.broker import BrokerProcess
from support.clients.libraries import AioKafka, Confluent, KafkaPython
from support.clients.programs import FranzGo, JavaTools, KafkaJs, Kcat
from support.ports import reserve_port
from support.proxy import Proxy
from support.record_batches import batch
from support.waiting import eventually
from support.wire import Wire

ADMINISTRATORS = [Confluent, AioKafka, KafkaPython, KafkaJs, FranzGo, JavaTools]
CLIENTS = [*ADMINISTRATORS, Kcat]
# Most clients send a batch uncompressed unless that makes it smaller.
PADDING = "timber " * 200
RECORDS = [
    ["schlüssel", PADDING, [["colour", "grün"], ["size", "9"]]],
    [None, PADDING, []],
    [PADDING, None, []],
]
_numbers = itertools.count()


@pytest.fixture(params=CLIENTS, ids=lambda kind: kind.__name__)
def client(request, shared_broker):
    yield request.param(shared_broker.address)
    assert "bad request" not in shared_broker.log


@pytest.fixture
def wire(shared_broker):
    with Wire(shared_broker.address) as connection:
        yield connection


@pytest.fixture
def admin(shared_broker):
    with Admin(shared_broker.address) as connected:
        yield connected


@pytest.fixture
def name():
    return f"topic-{next(_numbers)}"


def consume(client, topic, count, *, group=None, offset=0, fetch_bytes=1 << 20):
    return client.consume(topic=topic, count=count, group=group, offset=offset, fetch_bytes=fetch_bytes)


def write_over_http(broker, topic, records, codec="none"):
    with Producer(broker.address, {"compression.type": codec}) as producer:
        for key, value, headers in records:
            producer.send(topic, value, key=key, headers=[tuple(each) for each in headers], partition=0)


def read_over_http(broker, topic, count):
    def text(data):
        return None if data is None else data.decode()

    records = []
    with Consumer(broker.address, {"auto.offset.reset": "earliest"}) as consumer:
        consumer.subscribe(topic)
        eventually(lambda: records.extend(consumer.poll(timeout=1)) or len(records) >= count)
    return [
        [
            each.offset,
            each.timestamp,
            text(each.key),
            text(each.value),
            [[k, text(v)] for k, v in each.headers],
        ]
        for each in records
    ]


def stored(wire, topic):
    """The headers of the batches in partition 0."""
    headers = []
    while data := wire.fetch(topic, headers[-1].next_offset if headers else 0)["records"]:
        headers += (header for _, header in iter_headers(data))
    return headers


def test_every_codec_is_stored_as_sent_and_read_alike_through_both_doors(client, shared_broker, wire, name):
    wire.create_topic(name)
    for codec in client.codecs:
        client.produce(topic=name, records=RECORDS, codec=codec)
        write_over_http(shared_broker, name, RECORDS, codec)
    written = [codec for codec in client.codecs for _ in RECORDS * 2]
    eventually(lambda: wire.fetch(name)["high_watermark"] == len(written))
    assert [
        each.codec.name.lower() for each in stored(wire, name) for _ in range(each.record_count)
    ] == written

    rows = consume(client, name, len(written))
    assert [row[2:] for row in rows] == RECORDS * 2 * len(client.codecs)
    assert rows == read_over_http(shared_broker, name, len(written))


def test_a_group_resumes_where_it_left_off(client, shared_broker, wire, name):
    wire.create_topic(name, partitions=2)
    for offsets in ([0, 1, 2], [3, 4, 5]):
        write_over_http(shared_broker, name, RECORDS)
        assert [row[0] for row in consume(client, name, 3, group=f"readers-of-{name}")] == offsets


def test_the_gaps_of_a_compacted_log_are_stepped_over(client, wire, admin, name):
    """Each batch loses its last two records, and one loses all. The fetch size fits one batch only."""

    def write(keys, **options):
        records = [(key, PADDING, int(time.time() * 1000)) for key in keys]
        assert wire.produce(name, batch(0, *records, **options))["error_code"] == 0

    wire.create_topic(name, config={"cleanup.policy": "compact"})
    for codec in ("none", *client.codecs):
        write([*(f"kept-{next(_numbers)}" for _ in range(3)), "x", "y"], codec=Codec.named(codec))
    write(
        "xy", producer_id=wire.call("init_producer_id", 4)["producer_id"], producer_epoch=0, base_sequence=0
    )
    write("xy")
    admin.clean(name)
    shapes = [(each.record_count, each.last_offset_delta) for each in stored(wire, name)]
    assert shapes == [(3, 4)] * (1 + len(client.codecs)) + [(0, 1), (2, 1)]

    end = 5 * (1 + len(client.codecs))
    survivors = [offset for offset in range(5, end) if offset % 5 < 3] + [end + 2, end + 3]
    if isinstance(client, KafkaJs):
        # It never gets past a reply that holds only a batch without records, on Kafka either.
        rows = consume(client, name, len(survivors) - 2, offset=3, fetch_bytes=1)
        rows += consume(client, name, 2, offset=end)
    else:
        rows = consume(client, name, len(survivors), offset=3, fetch_bytes=1)
    assert [(row[0], row[3]) for row in rows] == [(offset, PADDING) for offset in survivors]


def test_kafka_mode_refuses_a_record_without_a_key_on_a_compacted_topic(client, wire, name):
    wire.create_topic(name, config={"cleanup.policy": "compact", "cordwood.mode": "kafka"})
    # aiokafka has no name for INVALID_RECORD.
    complaint = (
        "UnknownError" if isinstance(client, AioKafka) else "(?i)invalid_?record|failed to validate record"
    )
    with pytest.raises(Exception, match=complaint):
        client.produce(topic=name, records=[[None, "{}", []]], codec="none")
    assert stored(wire, name) == []


@pytest.mark.parametrize("client", ADMINISTRATORS, ids=lambda kind: kind.__name__, indirect=True)
def test_a_topic_is_administered_from_creation_to_deletion(client, shared_broker, admin, name):
    client.create(topic=name, partitions=2, config={"retention.bytes": "70000"})
    assert (len(admin.describe_topic(name).partitions), admin.topic_config(name)["retention.bytes"]) == (
        2,
        70000,
    )

    client.grow(topic=name, partitions=3)
    client.alter(topic=name, config={"retention.ms": "86400000"})
    partitions, config = client.describe(topic=name)
    assert (partitions, config["retention.ms"]) == (3, "86400000")

    write_over_http(shared_broker, name, RECORDS)
    client.delete_records(topic=name, before=2)
    assert [row[0] for row in read_over_http(shared_broker, name, 1)] == [2]

    client.delete(topic=name)
    assert name not in admin.list_topics()


def test_javas_tools_report_on_groups_offsets_disks_and_brokers(shared_broker, wire, name):
    tools = JavaTools(shared_broker.address)
    wire.create_topic(name)
    write_over_http(shared_broker, name, RECORDS)
    group = ("--group", f"readers-of-{name}")
    tools.run("consumer-groups", "--reset-offsets", *group, "--topic", name, "--to-offset", 1, "--execute")
    assert tools.run("consumer-groups", "--describe", *group).split()[-8:-3] == [name, "0", "1", "3", "2"]
    assert "was successful" in tools.run("consumer-groups", "--delete", *group)

    assert tools.run("get-offsets", "--topic", name) == f"{name}:0:3\n"
    (broker,) = json.loads(tools.run("log-dirs", "--describe", "--topic-list", name).splitlines()[-1])[
        "brokers"
    ]
    (partition,) = broker["logDirs"][0]["partitions"]
    assert (partition["partition"], partition["size"]) == (
        f"{name}-0",
        sum(each.size for each in stored(wire, name)),
    )
    assert "  num.partitions=1 " in tools.run("configs", "--describe", "--all", "--broker", 1)


def test_a_client_goes_on_to_the_address_that_its_listener_advertises(tmp_path):
    """The proxy stands for a container's port mapping: one listener is reached only through it."""
    inside, outside = reserve_port(), reserve_port()
    with Proxy(outside) as mapping:
        listeners = {
            "listeners": f"INSIDE://127.0.0.1:{inside},OUTSIDE://127.0.0.1:{outside}",
            "advertised.listeners": f"INSIDE://127.0.0.1:{inside},OUTSIDE://{mapping.address}",
            "listener.security.protocol.map": "INSIDE:PLAINTEXT,OUTSIDE:PLAINTEXT",
        }
        with BrokerProcess(tmp_path, listeners):
            Confluent(mapping.address).produce("mapped", RECORDS, "none")
            assert len(consume(Confluent(mapping.address), "mapped", 3, group="outsiders")) == 3
            mapping.cut()
            rows = consume(Confluent(f"127.0.0.1:{inside}"), "mapped", 3, group="insiders")
            assert [row[2:] for row in rows] == RECORDS
