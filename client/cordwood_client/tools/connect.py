"""Builds a tool's clients from its flags. The imports are late, so that `--help` need not load aiohttp."""

import argparse
from collections.abc import Mapping
from typing import TYPE_CHECKING, NamedTuple

from cordwood_client.settings import KINDS, AdminSettings, ClientSettings
from cordwood_client.tools.arguments import bootstrap_servers, client_properties, notice

if TYPE_CHECKING:
    from cordwood_client.blocking import Admin, Consumer, Producer

_JAVA_ONLY = frozenset(
    {
        "check.crcs",
        "client.dns.lookup",
        "connections.max.idle.ms",
        "enable.metrics.push",
        "key.deserializer",
        "key.serializer",
        "metadata.max.idle.ms",
        "metric.reporters",
        "receive.buffer.bytes",
        "reconnect.backoff.max.ms",
        "reconnect.backoff.ms",
        "send.buffer.bytes",
        "socket.connection.setup.timeout.max.ms",
        "socket.connection.setup.timeout.ms",
        "value.deserializer",
        "value.serializer",
    }
)
"""Properties of Kafka's Java client that change nothing that a tool here does."""


class Target(NamedTuple):
    servers: str | None
    properties: dict[str, object]


def target(
    arguments: argparse.Namespace, kind: type[ClientSettings], properties: Mapping[str, object]
) -> Target:
    """People keep one file for all tools, so a known property that does not apply gets only a notice."""
    foreign = _JAVA_ONLY.union(*(other.names() for other in KINDS)).difference(kind.names())
    if unused := sorted(foreign.intersection(properties)):
        notice(f"Note: these properties do not apply to this {kind.kind}: {', '.join(unused)}.")
    kept = {name: value for name, value in properties.items() if name not in foreign}
    servers = bootstrap_servers(arguments)
    if servers is not None:
        kept.pop("bootstrap.servers", None)  # As in Kafka, the flag wins.
    return Target(servers, kept)


def admin(arguments: argparse.Namespace) -> "Admin":
    return admin_beside(target(arguments, AdminSettings, client_properties(arguments)))


def admin_beside(other: Target) -> "Admin":
    """An admin client that connects as a tool's producer or consumer does."""
    from cordwood_client.blocking import Admin

    shared = other.properties.keys() & AdminSettings.names()
    return Admin(other.servers, {name: other.properties[name] for name in shared})


def producer(to: Target) -> "Producer":
    from cordwood_client.blocking import Producer

    return Producer(*to)


def consumer(of: Target) -> "Consumer":
    from cordwood_client.blocking import Consumer

    return Consumer(*of)
