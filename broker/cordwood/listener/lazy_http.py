"""The HTTP door, built while Kafka's clients are already served, since its import would delay the start."""

import asyncio
import importlib
import logging

from cordwood.config import Endpoint
from cordwood.kafka.versions import advertised_apis
from cordwood.listener.admission import Door
from cordwood.service import Service

logger = logging.getLogger(__name__)

_HEAD_START_SECONDS = 0.1
"""For the Kafka clients that were waiting for the start."""


def import_http() -> None:
    for name in ("cordwood.http", "cordwood.web"):
        importlib.import_module(name)


class LazyHttpDoor:
    def __init__(self, service: Service, endpoint: Endpoint) -> None:
        self._service = service
        self._endpoint = endpoint
        self._door: Door | None = None
        self._opening: asyncio.Task[None] | None = None
        self._timer: asyncio.TimerHandle | None = None
        self._waiting: list[tuple[asyncio.Transport, bytes]] = []

    def open_soon(self) -> None:
        """Left to the first client, the import would make it wait, and compete with a busy event loop."""
        self._timer = asyncio.get_running_loop().call_later(_HEAD_START_SECONDS, self._begin)

    def admit(self, transport: asyncio.Transport, first_bytes: bytes) -> None:
        if self._door:
            self._door.admit(transport, first_bytes)
            return
        transport.pause_reading()
        self._waiting.append((transport, first_bytes))
        self._begin()

    async def close(self) -> None:
        if self._timer:
            self._timer.cancel()
        if self._opening:
            await self._opening
        if self._door:
            await self._door.close()

    def _begin(self) -> None:
        if not (self._door or self._opening):
            self._opening = asyncio.create_task(self._open())

    async def _open(self) -> None:
        try:
            await self._service.env.threads.run(import_http)
            from cordwood.http import HttpDoor
            from cordwood.http.context import principal_of
            from cordwood.http.versions import versions_route
            from cordwood.web import web_routes

            routes = [*web_routes(self._service, principal_of), versions_route(advertised_apis())]
            door = HttpDoor(self._service, self._endpoint, routes)
            await door.open()
            self._door = door
        except Exception:
            logger.exception("Cannot serve HTTP, and will try again for the next client")
        waiting, self._waiting, self._opening = self._waiting, [], None
        for transport, first_bytes in waiting:
            if self._door is None:
                transport.abort()
            elif not transport.is_closing():
                transport.resume_reading()
                self._door.admit(transport, first_bytes)
