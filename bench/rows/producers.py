"""Real producers with idempotence on: librdkafka, and Kafka's Java client."""

import subprocess
from functools import partial
from pathlib import Path

import confluent_kafka

from harness import data
from harness.contest import Contest, Measure, contest
from harness.meter import MB, Meter, await_quiet, warm_memory
from harness.report import Sample
from support.kafka import PRODUCTION_JVM, java_command
from support.wire import Wire

_PARTITIONS, _VALUE_BYTES = 4, 1000
_PER_TRANSACTION = 10


def _stored(topic):
    with Wire(topic.leaders[0]) as wire:
        return sum(
            wire.fetch(topic.name, partition=index)["high_watermark"] for index in range(len(topic.leaders))
        )


def _producer(broker, topic, settings):
    producer = confluent_kafka.Producer(
        {"bootstrap.servers": broker.address, "enable.idempotence": True, "log_level": 3, **settings}
    )
    producer.list_topics(topic.name)
    return producer


def _send(producer, topic, count, value):
    name, partitions = topic.name, len(topic.leaders)
    for number in range(count):
        try:
            producer.produce(name, value, partition=number % partitions)
        except BufferError:
            while len(producer) > 50_000:
                producer.poll(0.01)
            producer.produce(name, value, partition=number % partitions)
    assert producer.flush(120) == 0


def librdkafka(broker, records, partitions, value_bytes, settings):
    """The meter of producing them, once the producer has connected and has its id."""
    value = data.value_at(0, value_bytes)
    with broker.topic(partitions) as topic:
        producer = _producer(broker, topic, {"delivery.report.only.error": True, **settings})
        _send(producer, topic, partitions, value)
        await_quiet()
        warm_memory(2 * records * value_bytes)
        with Meter(broker.pids) as meter:
            _send(producer, topic, records, value)
        producer.close()
        assert _stored(topic) == records + partitions, "a record is missing or doubled"
    return meter


def stream(broker, records):
    meter = librdkafka(broker, records, _PARTITIONS, _VALUE_BYTES, {"batch.size": 16_384})
    return Sample(records * _VALUE_BYTES / MB / meter.seconds, meter), Sample(
        max(meter.broker_cpu_seconds, 0.01)
    )


def scattered(broker, records):
    meter = librdkafka(broker, records, 100, 100, {"batch.num.messages": 1, "linger.ms": 0})
    return Sample(records / meter.seconds, meter)


def transactions(broker, count):
    def commit_one():
        producer.begin_transaction()
        for number in range(_PER_TRANSACTION):
            producer.produce(topic.name, data.value_at(number, 100), partition=number % _PARTITIONS)
        producer.commit_transaction()

    with broker.topic(_PARTITIONS) as topic:
        # With the usual back-off, Kafka's figure would be that of the client's timer.
        producer = _producer(
            broker, topic, {"transactional.id": topic.name, "linger.ms": 0, "retry.backoff.ms": 1}
        )
        producer.init_transactions()
        commit_one()
        await_quiet()
        with Meter(broker.pids) as meter:
            for _ in range(count):
                commit_one()
        producer.close()
        assert _stored(topic) >= (count + 1) * _PER_TRANSACTION, "a record is missing"
    return Sample(count / meter.seconds, meter)


def java(broker, process, records):
    with broker.topic(_PARTITIONS) as topic:
        await_quiet()
        warm_memory(2 * records * _VALUE_BYTES)
        with Meter(broker.pids) as meter:
            print(broker.address, topic.name, _PARTITIONS, records, file=process.stdin, flush=True)
            seconds = float(process.stdout.readline())
        assert _stored(topic) == records, "a record is missing or doubled"
    return Sample(records * _VALUE_BYTES / MB / seconds, meter)


def java_process():
    command = java_command(Path(__file__).with_name("Produce.java"), PRODUCTION_JVM, "error")
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def contests(stage):
    broker, records = stage.broker, stage.scaled(100_000)
    what = f"{records:,} records of 1 KB, 16 KB batches, {_PARTITIONS} partitions"
    measures = [
        Measure(f"librdkafka: {what}", "MB/s", stage.goal(defaults=1, unsynced=1.3)),
        Measure("The broker's CPU time for that", "s", stage.goal(unsynced=0.33, at_most=True)),
    ]
    yield Contest(partial(stream, broker, records), measures, warm_ups=2)
    with java_process() as process:
        run = partial(java, broker, process, records)
        yield contest(run, f"Java: {what}", "MB/s", stage.goal(defaults=1, unsynced=1.3), warm_ups=3)
    run, title = partial(scattered, broker, stage.scaled(10_000)), "One record a request, over 100 partitions"
    yield contest(run, f"librdkafka: {title}", "records/s", stage.goal(defaults=1), times=3)
    run, title = (
        partial(transactions, broker, stage.scaled(200)),
        f"{_PER_TRANSACTION} records over {_PARTITIONS} partitions",
    )
    yield contest(
        run, f"librdkafka: transactions of {title}", "a second", stage.goal(defaults=1), times=3, warm_ups=2
    )
