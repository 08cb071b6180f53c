"""`cordwood explain`, which can also look at Apache Kafka."""

from cordwood.cli.live_kafka import either_admin
from cordwood_client.tools import explain


def main(argv: list[str]) -> int:
    return explain.main(argv, either_admin)
