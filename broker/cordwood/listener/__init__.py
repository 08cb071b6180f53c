"""A whole broker: its node, its service, and the listeners that let clients in."""

import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from pathlib import Path
from typing import NamedTuple

from cordwood.kafka import KafkaDoor
from cordwood.kafka.api import APIS
from cordwood.listener.admission import ConnectionLimiter
from cordwood.listener.lazy_http import LazyHttpDoor, import_http
from cordwood.listener.listener import Listener
from cordwood.metadata.cache import BrokerAddress
from cordwood.node.node import Node
from cordwood.node.rebuilding import Joining
from cordwood.platform import Environment
from cordwood.service import Service
from cordwood.service.access.users import read_users
from cordwood.service.faults import Faults, Tally


class RunningBroker(NamedTuple):
    node: Node
    service: Service
    addresses: list[BrokerAddress]
    """Where each listener is bound."""


@contextlib.asynccontextmanager
async def run_broker(
    static: Mapping[str, str],
    env: Environment,
    *,
    simulated_clock: bool = False,
    faults: Tally | None = None,
    passwords: Mapping[str, str] | None = None,
    joining: Joining | None = None,
    prepare: Callable[[Node, Service], Awaitable[None]] | None = None,
) -> AsyncIterator[RunningBroker]:
    """Serve with these checked settings until the block ends, then stop cleanly.

    With `faults`, which counts their strikes, they are allowed. `prepare` runs before any client is let in.
    """
    node = Node(static, env, simulated_clock=simulated_clock)
    config = node.static_config
    async with contextlib.AsyncExitStack() as stack:
        stack.push_async_callback(node.stop)
        if config.users_file:
            read_users(Path(config.users_file))  # To fail before anything is written.
        listeners = []
        for endpoint in config.listeners:
            listeners.append(listener := Listener(endpoint, config, env.network))
            stack.push_async_callback(listener.close)
        if config.etcd_endpoints:
            import_http()  # Other brokers call over HTTP, and a failover should not wait for this.
        await node.start({listener.endpoint.name: listener.advertised for listener in listeners}, joining)
        apis = (each.title for each in APIS.values())
        service = Service(node, Faults(node, apis, faults) if faults else None, passwords)
        if prepare:
            await prepare(node, service)
        node.tasks.start(service.accounts.keep_current(env.threads))
        stack.callback(service.stop_waiting)
        limiter = ConnectionLimiter(config.max_connections, env.clock)
        for listener in listeners:
            http = LazyHttpDoor(service, listener.endpoint)
            await listener.open(http, KafkaDoor(service, listener.endpoint.name), limiter)
            http.open_soon()
        stack.push_async_callback(node.hand_over)
        yield RunningBroker(node, service, [listener.address for listener in listeners])
