"""Copies topic "source" to topic "sink" in upper case, exactly once. Its argument is the brokers' address."""

import contextlib
import itertools
import os
import sys
import threading

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

ABORT_EVERY = 5
HUNG_SECONDS = 10


def persist(call, *arguments):
    while True:
        try:
            return call(*arguments)
        except KafkaException as error:
            if not error.args[0].retriable():
                raise


@contextlib.contextmanager
def restarting_if_hung():
    """librdkafka waits for ever, against Kafka too, for a group coordinator that has left the metadata.

    See confluentinc/librdkafka#5511.
    """
    timer = threading.Timer(HUNG_SECONDS, os.execv, [sys.executable, [sys.executable, *sys.argv]])
    timer.start()
    try:
        yield
    finally:
        timer.cancel()


def main(servers):
    common = {"bootstrap.servers": servers, "reconnect.backoff.max.ms": 300}
    producer = Producer({**common, "transactional.id": "copier"})
    persist(producer.init_transactions)
    member = {"group.id": "copier", "group.instance.id": "the-one", "enable.auto.commit": False}
    consumer = Consumer({**common, **member, "auto.offset.reset": "earliest", "fetch.wait.max.ms": 100})
    consumer.subscribe(["source"])
    for number in itertools.count(1):
        while not (records := [each for each in consumer.consume(25, 0.1) if not each.error()]):
            pass
        producer.begin_transaction()
        try:
            for record in records:
                producer.produce("sink", record.value().upper(), record.key())
            ends = {each.partition(): each.offset() + 1 for each in records}
            offsets = [TopicPartition("source", *each) for each in ends.items()]
            with restarting_if_hung():
                persist(producer.send_offsets_to_transaction, offsets, consumer.consumer_group_metadata())
            if number % ABORT_EVERY:
                persist(producer.commit_transaction)
                continue
            producer.flush()
        except KafkaException as error:
            if not error.args[0].txn_requires_abort():
                raise
        persist(producer.abort_transaction)
        for partition, offset in {each.partition(): each.offset() for each in reversed(records)}.items():
            consumer.seek(TopicPartition("source", partition, offset))


if __name__ == "__main__":
    main(sys.argv[1])
