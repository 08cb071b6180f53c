"""`cordwood broker-api-versions`: list the Kafka APIs that each broker serves."""

import argparse

from cordwood_client.tools import connect
from cordwood_client.tools.arguments import Parser
from cordwood_client.tools.reports import add_json_option, print_json
from cordwood_client.tools.runner import run


def main(argv: list[str]) -> int:
    parser = Parser("broker-api-versions", "List the Kafka APIs that each broker serves, and their versions.")
    parser.add_connection_options()
    add_json_option(parser)
    arguments = parser.parse(argv)
    return run(lambda: _describe(arguments))


def _describe(arguments: argparse.Namespace) -> None:
    with connect.admin(arguments) as admin:
        replies = [(broker, admin.api_versions(broker.id)) for broker in admin.brokers()]
    if arguments.json:
        print_json({"brokers": [{"id": broker.id, **reply} for broker, reply in replies]})
        return
    for broker, reply in replies:
        lines = []
        for api in reply["apis"]:
            low, high = api["min_version"], api["max_version"]
            lines.append(
                f"\t{api['name']}({api['api_key']}): {f'{low} to ' * (low < high)}{high} [usable: {high}]"
            )
        print(
            f"{broker.host}:{broker.port} (id: {broker.id} rack: null isFenced: false) -> (",
            ",\n".join(lines),
            ")",
            sep="\n",
        )
