"""Lets the tools that only ask, and `apply`, work on Apache Kafka too."""

import argparse
import asyncio
import contextlib
from typing import TYPE_CHECKING

from cordwood_client.errors import CordwoodError, InvalidConfig
from cordwood_client.settings import AdminSettings
from cordwood_client.tools import connect, foreign_properties
from cordwood_client.tools.arguments import bootstrap_servers, client_properties
from cordwood_client.transport.addresses import default_bootstrap_servers, parse_addresses

if TYPE_CHECKING:
    from cordwood.cli.live_kafka.admin import KafkaAdmin
    from cordwood_client.blocking import Admin


def either_admin(arguments: argparse.Namespace) -> "Admin | KafkaAdmin":
    """For whichever answers at the address that the flags give."""
    properties = client_properties(arguments)
    servers = (
        bootstrap_servers(arguments) or properties.get("bootstrap.servers") or default_bootstrap_servers()
    )
    arguments.zookeeper = None  # It is now in --bootstrap-server, and the user has been told.
    if (doubt := asyncio.run(_why_not_cordwood(servers, properties))) is None:
        return connect.admin(arguments)
    try:
        from cordwood.cli.live_kafka.admin import KafkaAdmin
    except ModuleNotFoundError:
        raise InvalidConfig(
            f"{doubt} If that is Apache Kafka, first run: pip install 'cordwood[kafka]'"
        ) from None
    try:
        return KafkaAdmin(servers, properties, arguments.command_config)
    except CordwoodError as error:
        raise type(error)(f"{doubt} Nor could it be used as Apache Kafka: {error}") from None


async def _why_not_cordwood(servers: str, properties: dict[str, str]) -> CordwoodError | None:
    """None also if nothing listens there, which the usual client reports."""
    from cordwood_client.transport.http import Transport

    failures: list[CordwoodError] = []
    try:
        usable, _ = foreign_properties.select(AdminSettings, properties)
        transport = Transport(AdminSettings.from_properties(usable))
    except InvalidConfig as error:  # Kafka may take these. A Cordwood broker still answers without them.
        transport, failures = Transport(AdminSettings.from_properties({})), [error]
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(transport.close)
        for address in parse_addresses(servers):
            try:
                await transport.identify(address)
                return None
            except CordwoodError as error:
                failures += [] if address in transport.refusing else [error]
    return next(iter(failures), None)
