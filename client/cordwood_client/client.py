"""What the producer, the consumer and the admin client share."""

import asyncio
from collections.abc import Coroutine, Iterable
from typing import Any, Self, TypeVar

from cordwood_client.errors import InvalidConfig
from cordwood_client.settings import ClientSettings
from cordwood_client.transport.addresses import default_bootstrap_servers, parse_addresses
from cordwood_client.transport.cluster import Cluster

T = TypeVar("T")
Servers = str | list[str] | tuple[str, ...] | None


class Client:
    """Connects on first use, and belongs to the event loop of that use."""

    def __init__(self, bootstrap_servers: Servers, settings: ClientSettings) -> None:
        if not isinstance(bootstrap_servers, str | list | tuple | None):
            raise InvalidConfig(
                f"The first argument is the address, and properties come second: "
                f'{type(self).__name__}("localhost:9092", {{...}}).'
            )
        if bootstrap_servers is None:
            bootstrap_servers = settings.bootstrap_servers or default_bootstrap_servers()
        addresses = parse_addresses(bootstrap_servers)
        if settings.bootstrap_servers and parse_addresses(settings.bootstrap_servers) != addresses:
            raise InvalidConfig(
                f"The address {bootstrap_servers} conflicts with "
                f"bootstrap.servers={settings.bootstrap_servers}. Give only one."
            )
        self._cluster = Cluster(addresses, settings)

    async def close(self) -> None:
        """Release the connections. Closing again does nothing."""
        await self._cluster.close()

    async def _abandon(self) -> None:
        """Close a client whose user never did, perhaps because their program failed."""
        await self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


async def cancel_and_wait(tasks: Iterable[asyncio.Task[Any]]) -> None:
    cancelled = [task for task in tasks if task.cancel()]
    if cancelled:
        await asyncio.wait(cancelled)


async def gather(coroutines: Iterable[Coroutine[Any, Any, T]]) -> list[T]:
    """Run these at once. The first failure is raised as it is, and stops the rest."""
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        return await asyncio.gather(*tasks)
    finally:
        await cancel_and_wait(tasks)
