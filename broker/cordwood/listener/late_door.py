"""The HTTP door, built when its first client comes. Importing it takes half as long as all the rest."""

import asyncio
import importlib
import logging

from cordwood.config import Endpoint
from cordwood.listener.admission import Door
from cordwood.service import Service

logger = logging.getLogger(__name__)


def import_http() -> None:
    for name in ("cordwood.http", "cordwood.web"):
        importlib.import_module(name)


class LateHttpDoor:
    def __init__(self, service: Service, endpoint: Endpoint) -> None:
        self._service = service
        self._endpoint = endpoint
        self._door: Door | None = None
        self._opening: asyncio.Task[None] | None = None
        self._waiting: list[tuple[asyncio.Transport, bytes]] = []

    def admit(self, transport: asyncio.Transport, first_bytes: bytes) -> None:
        if self._door:
            self._door.admit(transport, first_bytes)
            return
        transport.pause_reading()
        self._waiting.append((transport, first_bytes))
        self._opening = self._opening or asyncio.create_task(self._open())

    async def close(self) -> None:
        if self._opening:
            await self._opening
        if self._door:
            await self._door.close()

    async def _open(self) -> None:
        try:
            await asyncio.to_thread(import_http)  # Kafka's clients are served meanwhile.
            from cordwood.http import HttpDoor
            from cordwood.web import web_routes

            door = HttpDoor(self._service, self._endpoint, web_routes(self._service))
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
