"""The other Python clients commit, abort and read transactions."""

import aiokafka
import kafka

from support.waiting import eventually

ENDS = [(b"first", True), (b"aborted", False), (b"last", True)]
READING = {"isolation_level": "read_committed", "auto_offset_reset": "earliest"}


def test_kafka_python(shared_broker):
    producer = kafka.KafkaProducer(bootstrap_servers=shared_broker.address, transactional_id="plain")
    producer.init_transactions()
    for value, commit in ENDS:
        producer.begin_transaction()
        producer.send("plain", value).get()
        (producer.commit_transaction if commit else producer.abort_transaction)()
    producer.close()
    consumer, values = kafka.KafkaConsumer("plain", bootstrap_servers=shared_broker.address, **READING), []

    def has_read_all():
        values.extend(record.value for records in consumer.poll(100).values() for record in records)
        return b"last" in values

    eventually(has_read_all)
    consumer.close()
    assert values == [b"first", b"last"]


async def test_aiokafka(shared_broker):
    servers, partition = {"bootstrap_servers": shared_broker.address}, aiokafka.TopicPartition("async", 0)
    async with aiokafka.AIOKafkaProducer(**servers, transactional_id="async") as producer:
        for offset, (value, commit) in enumerate(ENDS):
            await producer.begin_transaction()
            await producer.send_and_wait("async", value)
            if value != b"last":
                await producer.send_offsets_to_transaction({partition: offset}, "g")
            await (producer.commit_transaction if commit else producer.abort_transaction)()
    async with aiokafka.AIOKafkaConsumer("async", **servers, **READING, group_id="g") as consumer:
        assert [(await consumer.getone()).value for _ in range(2)] == [b"first", b"last"]
