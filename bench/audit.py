"""`cordwood explain` and `plan` over 1,000 topics, on Cordwood and on Kafka, from launch to exit."""

import argparse
import json
import subprocess
import time

from confluent_kafka import ConsumerGroupTopicPartitions, Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from harness.brokers import CORDWOOD_DEFAULTS, KAFKA
from harness.stage import Stage
from support.broker import CORDWOOD
from support.waiting import eventually

_HOUR_MS = 3_600_000
_RECORDS = 20


def timed(address, *arguments):
    began = time.perf_counter()
    command = [CORDWOOD, *arguments, "--bootstrap-server", address, "--json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode in (0, 3), result.stderr
    return json.loads(result.stdout), time.perf_counter() - began


def measure(stage):
    address, path = stage.broker.address, stage.directory() / "topics.toml"
    names, now_ms = [f"t{number}" for number in range(stage.scaled(1000))], int(time.time() * 1000)
    path.write_text("".join(f'[topics.{each}]\nconfig."retention.ms" = "1d"\n' for each in names))
    _, creating = timed(address, "apply", path)
    producer, admin = Producer({"bootstrap.servers": address}), AdminClient({"bootstrap.servers": address})
    for name in names:
        for age in range(_RECORDS, 0, -1):
            producer.produce(name, b"v", timestamp=now_ms - age * _HOUR_MS)
    assert producer.flush(120) == 0
    for group, offset in (("slow", 0), ("steady", 10), ("quick", _RECORDS)):
        asked = [ConsumerGroupTopicPartitions(group, [TopicPartition(each, 0, offset) for each in names])]
        eventually(
            lambda asked=asked, group=group: not admin.alter_consumer_group_offsets(asked)[group].exception()
        )
    audit, auditing = timed(address, "explain")
    assert len(audit["groups"]) == 3 * len(names)
    plan, comparing = timed(address, "plan", path)
    assert plan["changes"] == []
    path.write_text(path.read_text().replace("1d", "1h"))
    _, rehearsing = timed(address, "plan", path)
    print(
        f"{stage.contender.name}, {len(names):,} topics: explain {auditing:.1f} s; plan "
        f"{comparing:.1f} s, and "
        f"{rehearsing:.1f} s if each has a shorter retention; apply creates them in {creating:.1f} s",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    for contender in (CORDWOOD_DEFAULTS, KAFKA):
        with Stage(contender, parser.parse_args().quick) as running:
            measure(running)
