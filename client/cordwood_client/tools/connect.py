"""Builds a tool's clients from its flags. The imports are late, so that `--help` need not load aiohttp."""

import argparse
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, NamedTuple, TypeAlias

from cordwood_client.settings import AdminSettings, ClientSettings
from cordwood_client.tools import foreign_properties
from cordwood_client.tools.arguments import bootstrap_servers, client_properties
from cordwood_client.tools.idle import note_idle_properties

if TYPE_CHECKING:
    from cordwood_client import Admin as AsyncioAdmin
    from cordwood_client.blocking import Admin, Consumer, Producer


Connect: TypeAlias = Callable[[argparse.Namespace], AbstractContextManager[Any]]
"""Gives an `Admin`, or what stands in for one where the cluster is Apache Kafka."""


class Target(NamedTuple):
    servers: str | None
    properties: dict[str, object]


def target(
    arguments: argparse.Namespace, kind: type[ClientSettings], properties: Mapping[str, object]
) -> Target:
    """People keep one file for all their clients, so a property that does not apply gets only a notice."""
    kept, idle = foreign_properties.select(kind, properties)
    note_idle_properties(idle, kind.kind)
    servers = bootstrap_servers(arguments)
    if servers is not None:
        kept.pop("bootstrap.servers", None)  # As in Kafka, the flag wins.
    return Target(servers, kept)


def admin(arguments: argparse.Namespace) -> "Admin":
    return admin_beside(target(arguments, AdminSettings, client_properties(arguments)))


def asyncio_admin(arguments: argparse.Namespace) -> "AsyncioAdmin":
    from cordwood_client import Admin

    return Admin(*target(arguments, AdminSettings, client_properties(arguments)))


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
