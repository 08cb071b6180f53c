"""docs/kafka.md lists what the broker advertises."""

import re
from pathlib import Path

from cordwood.kafka.api import APIS
from support.kafka import KAFKA_VERSION

MANUAL = (Path(__file__).parents[3] / "docs" / "kafka.md").read_text()


def test_the_table_of_apis_is_what_the_broker_advertises(wire):
    rows = re.findall(r"^\| (\w+) \| (\d+) \| (\d+)(?:-(\d+))? \|", MANUAL, re.MULTILINE)
    listed = [(name, int(key), int(oldest), int(newest or oldest)) for name, key, oldest, newest in rows]
    advertised = [
        (APIS[each["api_key"]].title, *each.values()) for each in wire.call("api_versions", 4)["api_keys"]
    ]
    assert sorted(listed) == sorted(advertised)


def test_the_release_named_is_the_one_compared():
    assert f"Apache Kafka {KAFKA_VERSION}" in MANUAL
