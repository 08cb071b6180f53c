"""A transactional producer that takes each step by hand, over a bare Kafka connection."""

import time

from cordwood.records import encode_batch
from support.waiting import eventually
from support.wire import produce_request

_PASSING = {14, 15, 16, 51}


class Transactor:
    """Its methods return Kafka's error codes, after any that only ask for patience."""

    def __init__(self, wire, name):
        self.wire, self.name = wire, name
        self.producer_id = self.epoch = -1
        self.sequences = {}

    @property
    def fields(self):
        return {"transactional_id": self.name, "producer_id": self.producer_id, "producer_epoch": self.epoch}

    def init(self, timeout_ms=60_000, version=4):
        def attempt():
            self.wire.call("find_coordinator", 3, key=self.name, key_type=1)
            reply = self.wire.call("init_producer_id", version, transaction_timeout=timeout_ms, **self.fields)
            if not reply["error_code"]:
                self.producer_id, self.epoch, self.sequences = (
                    reply["producer_id"],
                    reply["producer_epoch"],
                    {},
                )
            return reply["error_code"]

        return _patiently(attempt)

    def add(self, *partitions, version=3):
        """The code for each (topic, partition)."""
        fields = {**self.fields, "topics": [{"name": name, "partitions": [at]} for name, at in partitions]}

        def attempt():
            request = {f"v3_and_below_{name}": value for name, value in fields.items()}
            topics = self.wire.call("add_partitions_to_txn", version, **request)[
                "results_by_topic_v3_and_below"
            ]
            found = {
                (topic["name"], each["partition_index"]): each["partition_error_code"]
                for topic in topics
                for each in topic["results_by_partition"]
            }
            codes = [found[each] for each in partitions]
            return _PASSING.isdisjoint(codes) and codes

        return eventually(attempt)

    def request(self, topic, *records, partition=0, at=None, transactional=True):
        """The fields of the next produce request. A record is "key=value"."""
        sequence = self.sequences.get((topic, partition), 0)
        self.sequences[topic, partition] = sequence + len(records)
        rows = [(*record.encode().split(b"="), None, None) for record in records]
        identity = {"producer_id": self.producer_id, "producer_epoch": self.epoch, "base_sequence": sequence}
        batch = encode_batch(
            rows, now_ms=at or int(time.time() * 1000), transactional=transactional, **identity
        )
        return {"transactional_id": self.name, **produce_request(topic, batch, partition)}

    def send(self, topic, *records, **options):
        sequences = dict(self.sequences)
        code = produce_code(self.wire.call("produce", 9, **self.request(topic, *records, **options)))
        if code:
            self.sequences = sequences
        return code

    def write(self, topic, *records, partition=0, at=None):
        assert self.add((topic, partition)) == [0]
        assert self.send(topic, *records, partition=partition, at=at) == 0

    def add_group(self, group):
        self.wire.call("find_coordinator", 3, key=group)
        return self._call("add_offsets_to_txn", 3, group_id=group)

    def commit_offset(self, group, topic, offset, **member):
        topics = [{"name": topic, "partitions": [{"committed_offset": offset, "committed_metadata": ""}]}]

        def attempt():
            reply = self.wire.call(
                "txn_offset_commit", 3, group_id=group, topics=topics, **self.fields, **member
            )
            return reply["topics"][0]["partitions"][0]["error_code"]

        return _patiently(attempt)

    def commit(self, version=3):
        return self._call("end_txn", version, committed=True)

    def abort(self, version=3):
        return self._call("end_txn", version, committed=False)

    def state(self):
        reply = self.wire.call("describe_transactions", 0, transactional_ids=[self.name])
        return reply["transaction_states"][0]["transaction_state"]

    def _call(self, api, version, **fields):
        return _patiently(lambda: self.wire.call(api, version, **self.fields, **fields)["error_code"])


class TransactorV2(Transactor):
    """It adds nothing by hand, and gets a new epoch with each end (KIP-890)."""

    def deliver(self, request):
        return _patiently(lambda: produce_code(self.wire.call("produce", 12, **request)))

    def write(self, topic, *records, **options):
        assert self.deliver(self.request(topic, *records, **options)) == 0

    def end(self, *, commit, **earlier):
        def attempt():
            reply = self.wire.call("end_txn", 5, committed=commit, **(earlier or self.fields))
            if not reply["error_code"] and not earlier:
                self.producer_id, self.epoch = reply["producer_id"], reply["producer_epoch"]
                self.sequences = {}
            return reply["error_code"]

        return _patiently(attempt)


def produce_code(reply):
    return reply["responses"][0]["partition_responses"][0]["error_code"]


def _patiently(attempt):
    return eventually(lambda: (code := attempt()) not in _PASSING and [code])[0]
