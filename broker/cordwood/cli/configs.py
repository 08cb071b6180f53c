"""`cordwood configs`, which can also rehearse a topic's change on Apache Kafka."""

from cordwood.cli.live_kafka import either_admin
from cordwood_client.tools import configs


def main(argv: list[str]) -> int:
    return configs.main(argv, either_admin)
