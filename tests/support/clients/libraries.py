"""Kafka's Python clients behind the interface that tests/interop/clients describes."""

import asyncio
import contextlib
import time

import aiokafka
import aiokafka.admin
import confluent_kafka
import confluent_kafka.admin
import kafka
import kafka.admin
from aiokafka.admin.config_resource import ConfigResource, ConfigResourceType

from support.waiting import PATIENCE_SECONDS

ALL_CODECS = ("none", "gzip", "snappy", "lz4", "zstd")


def _bytes(text):
    return None if text is None else text.encode()


def _text(data):
    return None if data is None else data.decode()


def _fields(key, value, headers):
    return {
        "key": _bytes(key),
        "value": _bytes(value),
        "headers": [(name, _bytes(each)) for name, each in headers],
    }


def _row(offset, timestamp, key, value, headers):
    return [
        offset,
        timestamp,
        _text(key),
        _text(value),
        [[name, _text(each)] for name, each in headers or ()],
    ]


def _row_of(record):
    return _row(record.offset, record.timestamp, record.key, record.value, record.headers)


def _collect(count, poll):
    rows, deadline = [], time.monotonic() + PATIENCE_SECONDS
    while len(rows) < count and time.monotonic() < deadline:
        rows += poll()
    return rows


class Confluent:
    codecs = ALL_CODECS

    def __init__(self, address, properties=None):
        self._config = {"bootstrap.servers": address, **(properties or {})}

    def produce(self, topic, records, codec):
        options = {"compression.type": codec, "enable.idempotence": True, "linger.ms": 50}
        errors = []
        with confluent_kafka.Producer(options | self._config) as producer:
            producer.list_topics(topic, PATIENCE_SECONDS)
            for record in records:
                producer.produce(topic, **_fields(*record), on_delivery=lambda error, _: errors.append(error))
            assert producer.flush(PATIENCE_SECONDS) == 0
        for error in filter(None, errors):
            raise confluent_kafka.KafkaException(error)

    def consume(self, topic, count, group, offset, fetch_bytes):
        options = {
            "group.id": group or "unused",
            "enable.auto.commit": group is not None,
            "auto.offset.reset": "earliest",
            "max.partition.fetch.bytes": fetch_bytes,
            "fetch.wait.max.ms": 100,
            "check.crcs": True,
        }

        def poll():
            if (each := consumer.poll(0.1)) is None:
                return []
            assert each.error() is None
            return [_row(each.offset(), each.timestamp()[1], each.key(), each.value(), each.headers())]

        with contextlib.closing(confluent_kafka.Consumer(self._config | options)) as consumer:
            if group:
                consumer.subscribe([topic])
            else:
                consumer.assign([confluent_kafka.TopicPartition(topic, 0, offset)])
            return _collect(count, poll)

    def create(self, topic, partitions, config):
        self._admin("create_topics", confluent_kafka.admin.NewTopic(topic, partitions, config=config))

    def grow(self, topic, partitions):
        self._admin("create_partitions", confluent_kafka.admin.NewPartitions(topic, partitions))

    def alter(self, topic, config):
        admin = confluent_kafka.admin
        changes = [
            admin.ConfigEntry(*each, incremental_operation=admin.AlterConfigOpType.SET)
            for each in config.items()
        ]
        self._admin(
            "incremental_alter_configs", admin.ConfigResource("topic", topic, incremental_configs=changes)
        )

    def describe(self, topic):
        entries = self._admin("describe_configs", confluent_kafka.admin.ConfigResource("topic", topic))
        metadata = confluent_kafka.admin.AdminClient(self._config).list_topics(topic, PATIENCE_SECONDS)
        return len(metadata.topics[topic].partitions), {name: each.value for name, each in entries.items()}

    def delete_records(self, topic, before):
        self._admin("delete_records", confluent_kafka.TopicPartition(topic, 0, before))

    def delete(self, topic):
        self._admin("delete_topics", topic)

    def _admin(self, method, item):
        client = confluent_kafka.admin.AdminClient(self._config)
        (future,) = getattr(client, method)([item]).values()
        return future.result(PATIENCE_SECONDS)


class KafkaPython:
    codecs = ALL_CODECS

    def __init__(self, address):
        self._address = address

    def produce(self, topic, records, codec):
        options = {"compression_type": None if codec == "none" else codec, "linger_ms": 50}
        with contextlib.closing(kafka.KafkaProducer(bootstrap_servers=self._address, **options)) as producer:
            for future in [producer.send(topic, **_fields(*record)) for record in records]:
                future.get(PATIENCE_SECONDS)

    def consume(self, topic, count, group, offset, fetch_bytes):
        options = {
            "auto_offset_reset": "earliest",
            "max_partition_fetch_bytes": fetch_bytes,
            "fetch_max_wait_ms": 100,
        }
        consumer = kafka.KafkaConsumer(bootstrap_servers=self._address, group_id=group, **options)
        with contextlib.closing(consumer):
            if group:
                consumer.subscribe([topic])
            else:
                consumer.assign([partition := kafka.TopicPartition(topic, 0)])
                consumer.seek(partition, offset)
            # One long poll, since kafka-python can lose its assignment when a poll ends during the join.
            wait_ms = PATIENCE_SECONDS * 1000
            return _collect(
                count, lambda: [_row_of(each) for run in consumer.poll(wait_ms).values() for each in run]
            )

    def create(self, topic, partitions, config):
        self._admin("create_topics", {topic: {"num_partitions": partitions, "configs": config}})

    def grow(self, topic, partitions):
        self._admin("create_partitions", {topic: partitions})

    def alter(self, topic, config):
        self._admin("alter_configs", [kafka.admin.ConfigResource("topic", topic, config)])

    def describe(self, topic):
        entries = self._admin("describe_configs", [kafka.admin.ConfigResource("topic", topic)])["topic"][
            topic
        ]
        (described,) = self._admin("describe_topics", [topic])
        return len(described["partitions"]), {name: each["value"] for name, each in entries.items()}

    def delete_records(self, topic, before):
        self._admin("delete_records", {kafka.TopicPartition(topic, 0): before})

    def delete(self, topic):
        self._admin("delete_topics", [topic])

    def _admin(self, method, argument):
        with contextlib.closing(kafka.KafkaAdminClient(bootstrap_servers=self._address)) as admin:
            return getattr(admin, method)(argument)


class AioKafka:
    codecs = ALL_CODECS

    def __init__(self, address):
        self._address = address

    def produce(self, topic, records, codec):
        async def work():
            options = {"compression_type": None if codec == "none" else codec, "enable_idempotence": True}
            async with aiokafka.AIOKafkaProducer(bootstrap_servers=self._address, **options) as producer:
                await asyncio.gather(*[await producer.send(topic, **_fields(*record)) for record in records])

        _run(work())

    def consume(self, topic, count, group, offset, fetch_bytes):
        async def work():
            options = {
                "auto_offset_reset": "earliest",
                "max_partition_fetch_bytes": fetch_bytes,
                "fetch_max_wait_ms": 100,
            }
            async with aiokafka.AIOKafkaConsumer(
                bootstrap_servers=self._address, group_id=group, **options
            ) as consumer:
                if group:
                    consumer.subscribe([topic])
                else:
                    consumer.assign([partition := aiokafka.TopicPartition(topic, 0)])
                    consumer.seek(partition, offset)
                return [_row_of(await consumer.getone()) for _ in range(count)]

        return _run(work())

    def create(self, topic, partitions, config):
        self._admin("create_topics", [aiokafka.admin.NewTopic(topic, partitions, 1, topic_configs=config)])

    def grow(self, topic, partitions):
        self._admin("create_partitions", {topic: aiokafka.admin.NewPartitions(partitions)})

    def alter(self, topic, config):
        self._admin("alter_configs", [ConfigResource(ConfigResourceType.TOPIC, topic, config)])

    def describe(self, topic):
        (reply,) = self._admin("describe_configs", [ConfigResource(ConfigResourceType.TOPIC, topic)])
        (described,) = self._admin("describe_topics", [topic])
        return len(described["partitions"]), {name: value for name, value, *_ in reply.resources[0][-1]}

    def delete_records(self, topic, before):
        self._admin(
            "delete_records", {aiokafka.TopicPartition(topic, 0): aiokafka.admin.RecordsToDelete(before)}
        )

    def delete(self, topic):
        self._admin("delete_topics", [topic])

    def _admin(self, method, argument):
        async def work():
            async with contextlib.AsyncExitStack() as stack:
                admin = aiokafka.admin.AIOKafkaAdminClient(bootstrap_servers=self._address)
                stack.push_async_callback(admin.close)
                await admin.start()
                return await getattr(admin, method)(argument)

        return _run(work())


def _run(work):
    return asyncio.run(asyncio.wait_for(work, PATIENCE_SECONDS))
