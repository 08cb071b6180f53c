"""What the protocol costs: a large group settling, beside Kafka, and an idle fetch over many partitions."""

import contextlib
import statistics
import time

from harness.brokers import CORDWOOD_DEFAULTS, KAFKA
from harness.meter import Meter, await_quiet
from harness.report import summary
from harness.stage import run_parts
from support.waiting import eventually
from support.wire import Wire

CONNECTIONS = 50


class Member:
    """Like Java's consumer, it sends only what has changed, and acknowledges at once."""

    def __init__(self, group, name, topic):
        self.identity, self.owned = {"group_id": group, "member_id": name, "member_epoch": 0}, []
        self.news = {"subscribed_topic_names": [topic], "rebalance_timeout": 300_000, "topic_partitions": []}
        self.due = 0

    def send(self, wire):
        wire.send("consumer_group_heartbeat", 1, **self.identity, **self.news)

    def receive(self, wire):
        _, reply = wire.receive("consumer_group_heartbeat", 1)
        assert not reply["error_code"], reply
        self.identity["member_epoch"], self.news = reply["member_epoch"], {}
        self.due = time.monotonic() + reply["heartbeat_interval"] / 1000
        if reply["assignment"]:
            self.owned = reply["assignment"]["topic_partitions"]
            self.news, self.due = {"topic_partitions": self.owned}, 0

    @property
    def count(self):
        return sum(len(each["partitions"]) for each in self.owned)


def settle(wires, members):
    def has_settled():
        due = [each for each in members if each.due <= time.monotonic()]
        for at in range(0, len(due), len(wires)):
            for act in (Member.send, Member.receive):
                for member, wire in zip(due[at : at + len(wires)], wires, strict=False):
                    act(member, wire)
        epochs = {each.identity["member_epoch"] for each in members}
        return len(epochs) == 1 and all(each.count == 2 and not each.news for each in members)

    eventually(has_settled, 300)


def settling_cost(stage, contender, count):
    with contextlib.ExitStack() as stack:
        process = stack.enter_context(contender.process(stage.directory()))
        broker, names = contender.running(process), iter(range(100))
        topic = stack.enter_context(broker.topic(2 * count))
        wires = [stack.enter_context(Wire(broker.address)) for _ in range(CONNECTIONS)]

        def run():
            group = f"group{next(names)}"
            wires[0].call("find_coordinator", 3, key=group)
            eventually(lambda: not wires[0].call("offset_fetch", 7, group_id=group)["error_code"])
            members = [Member(group, f"member{each}", topic.name) for each in range(count)]
            await_quiet()
            with Meter(broker.pids) as meter:
                settle(wires, members)
            return meter

        return stage.repeat(run, times=3)


def groups(stage):
    count, medians = stage.scaled(1000), []
    for contender in (KAFKA, CORDWOOD_DEFAULTS):
        meters = settling_cost(stage, contender, count)
        cpu = [each.broker_cpu_seconds for each in meters]
        medians.append(statistics.median(cpu))
        seconds = summary([each.seconds for each in meters])
        print(f"{count} members settle on {contender.name}: {summary(cpu)} CPU s, in {seconds} s")
    print(f"Cordwood's CPU time over Kafka's: {medians[1] / max(medians[0], 0.01):.2f}")


def idle_fetch(stage):
    fetches = stage.scaled(5000)
    with CORDWOOD_DEFAULTS.process(stage.directory()) as process:
        broker = CORDWOOD_DEFAULTS.running(process)

        def cost(topic, partitions):
            asked = [{"partition": each, "partition_max_bytes": 1 << 20} for each in range(partitions)]
            with Wire(broker.address) as wire:
                opened = wire.call(
                    "fetch", 12, session_epoch=0, topics=[{"topic": topic, "partitions": asked}]
                )
                waiting = {"session_id": opened["session_id"], "min_bytes": 1, "max_wait": 1}
                with Meter(broker.pids) as meter:
                    for epoch in range(1, fetches + 1):
                        reply = wire.call("fetch", 12, session_epoch=epoch, **waiting)
                        assert not (reply["error_code"] or reply["responses"])
            return meter.broker_cpu_seconds / fetches * 1e6

        with broker.topic(wide := max(stage.scaled(1000), 10)) as topic:
            await_quiet()
            few, many = zip(
                *stage.repeat(lambda: [cost(topic.name, each) for each in (10, wide)], 3, 0), strict=True
            )
    ratio = statistics.median(many) / max(statistics.median(few), 1)
    print(f"Idle fetch, CPU µs: {summary(few)} over 10 partitions, {summary(many)} over {wide}: {ratio:.2f}")


if __name__ == "__main__":
    run_parts(__doc__, {"groups": groups, "idle-fetch": idle_fetch})
