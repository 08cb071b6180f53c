"""The bundled client over HTTP against Cordwood, and aiokafka against Kafka, with the same batching."""

import gc

import aiokafka
import uvloop

import cordwood_client
from harness import data
from harness.contest import Contest, Measure
from harness.meter import Meter, await_quiet
from harness.report import Sample

_BATCH_BYTES, _LINGER_MS, _POLL_RECORDS = 131_072, 5, 500


class Aiokafka:
    @staticmethod
    def producer(address):
        batching = {"max_batch_size": _BATCH_BYTES, "linger_ms": _LINGER_MS}
        return aiokafka.AIOKafkaProducer(bootstrap_servers=address, enable_idempotence=True, **batching)

    @staticmethod
    def consumer(address):
        return aiokafka.AIOKafkaConsumer(bootstrap_servers=address, auto_offset_reset="earliest")

    @staticmethod
    async def assign(consumer, topic):
        consumer.assign([aiokafka.TopicPartition(topic, 0)])

    @staticmethod
    async def poll(consumer):
        found = await consumer.getmany(timeout_ms=60_000, max_records=_POLL_RECORDS)
        return next(iter(found.values()), [])


class Bundled:
    @staticmethod
    def producer(address):
        return cordwood_client.Producer(address, {"batch.size": _BATCH_BYTES, "linger.ms": _LINGER_MS})

    @staticmethod
    def consumer(address):
        return cordwood_client.Consumer(address, {"auto.offset.reset": "earliest"})

    @staticmethod
    async def assign(consumer, topic):
        await consumer.assign([(topic, 0)])

    @staticmethod
    async def poll(consumer):
        return await consumer.poll(60, _POLL_RECORDS)


async def _round_trip(broker, topic, records):
    library = Aiokafka if broker.is_kafka else Bundled
    async with library.producer(broker.address) as producer:
        with Meter(broker.pids) as producing:
            for key, value in records:
                await producer.send(topic, value, key=key)
            await producer.flush()
    count = 0
    async with library.consumer(broker.address) as consumer:
        with Meter(broker.pids) as consuming:
            await library.assign(consumer, topic)
            while count < len(records):
                received = [(record.key, record.value) for record in await library.poll(consumer)]
                assert received, "a record never arrived"
                assert received == records[count : count + len(received)], "a record came back changed"
                count += len(received)
    return [Sample(len(records) / meter.seconds, meter) for meter in (producing, consuming)]


def contests(stage):
    records = [(data.key_of(number), data.value_at(number, 100)) for number in range(stage.scaled(200_000))]

    def run():
        gc.collect()
        gc.freeze()  # Neither client should pay for walking the benchmark's own objects.
        with stage.broker.topic() as topic:
            await_quiet()
            return uvloop.run(_round_trip(stage.broker, topic.name, records))

    what = f"{len(records):,} records of 100 B: aiokafka on Kafka, the bundled client on Cordwood"
    yield Contest(
        run,
        [Measure(f"{work} {what}", "records/s", stage.goal(defaults=2)) for work in ("Produce", "Consume")],
    )
