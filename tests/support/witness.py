"""A client for directed scenarios. It talks to the broker that the test names, and keeps a history."""

import itertools

from support.history import Entry, History, check
from support.waiting import eventually

_NAMES = (f"topic{number}" for number in itertools.count())


class Witness:
    """Creates a topic of one partition on `replicas`, and watches over it."""

    def __init__(self, cluster, replicas, config=None, name=None):
        self.cluster = cluster
        self.topic = name or next(_NAMES)
        self.history = History(compacted="compact" in (config or {}).get("cleanup.policy", ""))
        self._path = f"/topics/{self.topic}/partitions/0"
        self._readers = (f"reader{number}" for number in itertools.count())
        cluster.create_topic(self.topic, [replicas], config)

    def state(self):
        return self.cluster.state(self.topic)

    def await_state(self, **expected):
        self.cluster.await_state(self.topic, **expected)

    def await_in_sync(self):
        return self.cluster.await_in_sync(self.topic)

    def await_known(self, node, **expected):
        """Wait until the broker describes the partition in this way."""

        def described():
            return self.cluster.ask(node, "GET", f"/topics/{self.topic}")["partitions"][0]

        eventually(lambda: expected.items() <= described().items())

    def drop_follower(self, leader, follower):
        """Put it out of sync, though ready to join again once the leader's peer link is restored."""
        cluster = self.cluster
        cluster.peer_links[leader].cut()
        cluster.pause(follower)  # Or it might be back before the controller has missed it.
        cluster.expire(follower)
        self.await_state(isr=[leader])
        cluster.resume(follower)
        eventually(lambda: cluster.etcd.get(f"ready/{follower}"))
        cluster.catch_up(leader)

    def prepare(self, *keys, tombstone=False):
        # Separate requests promise no order among themselves, so each counts as its own producer.
        producer = f"request{len(self.history.writes)}"
        return [self.history.write(producer, key.encode(), tombstone=tombstone) for key in keys]

    def send(self, node, writes, **fields):
        """One attempt. The result is the base offset, or the name of the error."""
        records = [
            {"key": w.key.decode(), "value": w.value and w.value.decode(), "headers": {"id": w.id}}
            for w in writes
        ]
        reply = self.cluster.ask(node, "POST", f"{self._path}/records", {"records": records, **fields})
        if reply is None or "error" in reply:
            return reply and reply["error"]
        if fields.get("acks", "all") == "all":
            for offset, write in enumerate(writes, reply["base_offset"]):
                assert write.offset in (None, offset), "a retry was given another offset"
                write.offset = offset
        return reply["base_offset"]

    def attempt(self, node, *keys, **fields):
        return self.send(node, self.prepare(*keys), **fields)

    def write(self, *keys, tombstone=False, **fields):
        """Write one batch to whichever broker leads, until it is accepted. Returns its base offset."""

        def accepted():
            if leader := self.state().get("leader"):
                outcome = self.send(leader, self.prepare(*keys, tombstone=tombstone), **fields)
                return isinstance(outcome, int) and [outcome]
            return None

        return eventually(accepted)[0]

    def get(self, node, what):
        return self.cluster.ask(node, "GET", f"{self._path}/{what}")

    def read(self, node):
        """The keys that the broker serves, from the beginning."""
        entries = self.history.reads[next(self._readers)]
        reply = self.get(node, "records")
        while True:
            assert "records" in reply, reply
            for record in reply["records"]:
                key, value = record["key"].encode(), record["value"] and record["value"].encode()
                entries.append(Entry(record["offset"], dict(record["headers"])["id"], key, value))
            if reply["next_offset"] >= reply["high_watermark"]:
                return [entry.key.decode() for entry in entries]
            reply = self.get(node, f"records?offset={reply['next_offset']}")

    def delete_before(self, node, offset):
        self.history.deleted_before = max(self.history.deleted_before, offset)
        return self.cluster.ask(node, "DELETE", f"{self._path}/records?before={offset}")

    def clean(self, node):
        reply = self.cluster.ask(node, "POST", f"/topics/{self.topic}/clean", {})
        assert "partitions" in reply, reply
        return reply["partitions"]

    def await_stored(self, node, keys):
        eventually(lambda: self.stored_keys(node) == keys)

    def stored_keys(self, node):
        return [entry.key.decode() for entry in self.cluster.records(node, self.topic)]

    def violations(self):
        """Heal the cluster, get one more write to every replica, and check the history against the files."""
        self.cluster.heal()

        def settled():
            self.await_in_sync()
            last = self.write("last")
            logs = self.cluster.replica_logs(self.topic)
            return all(log.entries and log.entries[-1].offset >= last for log in logs.values()) and logs

        return check(self.history, eventually(settled))
