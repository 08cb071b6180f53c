"""`explain` on a 1 GB partition, against a plain read of its files, and what it costs another client."""

import argparse
import statistics
import threading
import time

from cordwood_client.blocking import Admin, Producer
from harness.brokers import CORDWOOD_DEFAULTS
from harness.stage import Stage

TOPIC = "large"
KEYS = 1_000_000
VALUE = bytes(100)
BYTES_PER_RECORD = 120


class Bystander(threading.Thread):
    """Another client, which notes its slowest answer."""

    def __init__(self, address):
        super().__init__()
        self.address, self.slowest, self.done = address, 0.0, threading.Event()

    def run(self):
        with Admin(self.address) as admin:
            admin.offset(TOPIC, 0, "latest")
            while not self.done.wait(0.002):
                self.slowest = max(self.slowest, timed(lambda: admin.offset(TOPIC, 0, "latest")))


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def read_plainly(folder):
    for segment in folder.glob("*.log"):
        with segment.open("rb", buffering=0) as file:
            while file.read(1 << 20):
                pass


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    with Stage(CORDWOOD_DEFAULTS, parser.parse_args().quick) as stage:
        process = stage.enter_context(stage.contender.process(stage.directory()))
        admin = stage.enter_context(Admin(process.address))
        records, keys = stage.scaled(10**9 // BYTES_PER_RECORD), stage.scaled(KEYS)
        admin.create_topic(TOPIC)
        with Producer(process.address, {"linger.ms": 50}) as producer:
            for number in range(records):
                producer.send(TOPIC, VALUE, key=b"key-%07d" % (number % keys))
        reading = statistics.median(
            stage.repeat(lambda: timed(lambda: read_plainly(process.data_dir / f"{TOPIC}-0")), 3)
        )
        print(f"{admin.explain(TOPIC)['size_bytes']:,} bytes, {records:,} records; medians")
        print(f"{'Plain read':<24}{reading:7.3f} s")

        def measure(label, goal, **question):
            bystander = Bystander(process.address)
            bystander.start()
            seconds = statistics.median(
                stage.repeat(lambda: timed(lambda: admin.explain(TOPIC, **question)), 3)
            )
            bystander.done.set()
            bystander.join()
            print(
                f"{label:<24}{seconds:7.3f} s  {seconds / reading:5.2f} of a plain read; goal: {goal} s; "
                f"another client waited at most {bystander.slowest * 1000:.0f} ms"
            )

        # The lag keeps the whole log dirty, which is the slowest case.
        compact = {"cleanup.policy": "compact", "min.compaction.lag.ms": 86_400_000}
        for policy, config in (("delete", {}), ("compact", compact)):
            admin.alter_topic_config(TOPIC, config)
            measure(f"{policy}: topic", 1)
            measure(f"{policy}: offset", 1, offset=records // 2)
            measure(f"{policy}: key", 5, key="key-0000007")


if __name__ == "__main__":
    main()
