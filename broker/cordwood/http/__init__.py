"""The HTTP door: it decodes, calls the service and encodes. docs/http.md is its reference."""

import asyncio
import logging
import re
from collections.abc import Iterable

from aiohttp import web
from aiohttp.http import HttpProcessingError

from cordwood.config import Endpoint
from cordwood.http import (
    access,
    backup,
    brokers,
    clock,
    erasure,
    faults,
    fetch,
    groups,
    insight,
    peers,
    produce,
    settings,
    topics,
    transactions,
    undo,
)
from cordwood.http.context import LISTENER, SERVICE
from cordwood.http.failures import as_error_bodies
from cordwood.http.guard import guard
from cordwood.http.sending import in_slices
from cordwood.service import Service

_ROUTES = tuple(
    module.routes
    for module in (
        produce,
        fetch,
        topics,
        brokers,
        backup,
        settings,
        groups,
        transactions,
        insight,
        erasure,
        undo,
        clock,
        access,
        faults,
    )
)
_CLOSING_SECONDS = 1


def _as_one_line(record: logging.LogRecord) -> bool:
    """aiohttp logs a traceback that quotes the request, and with it any password, for each malformed one."""
    if record.exc_info and isinstance(error := record.exc_info[1], HttpProcessingError):
        record.msg, record.args = "Refused a malformed HTTP request (%s)", (type(error).__name__,)
        record.exc_info, record.levelno, record.levelname = None, logging.WARNING, "WARNING"
    return True


_protocol_logger = logging.getLogger(f"{__name__}.protocol")
_protocol_logger.addFilter(_as_one_line)


class HttpDoor:
    def __init__(
        self, service: Service, listener: Endpoint, other_routes: Iterable[web.AbstractRouteDef]
    ) -> None:
        config = service.config
        self.app = web.Application(
            middlewares=[in_slices, as_error_bodies, guard(service, listener)],
            client_max_size=config.socket_request_max_bytes,
        )
        if service.faults:
            self.app.middlewares.append(faults.with_faults)
        self.app[SERVICE] = service
        self.app[LISTENER] = listener.name
        for_peers = peers.routes if config.etcd_endpoints and listener == config.peer_listener else ()
        for routes in (*_ROUTES, other_routes, for_peers):
            self.app.add_routes(map(_taking_any_name, routes))
        self._runner = web.AppRunner(
            self.app,
            access_log=None,
            shutdown_timeout=_CLOSING_SECONDS,
            keepalive_timeout=config.idle_seconds,
            auto_decompress=False,
            logger=_protocol_logger,
        )

    async def open(self) -> None:
        await self._runner.setup()

    def admit(self, transport: asyncio.Transport, first_bytes: bytes) -> None:
        assert self._runner.server is not None
        protocol = self._runner.server()
        transport.set_protocol(protocol)
        protocol.connection_made(transport)
        protocol.data_received(first_bytes)

    async def close(self) -> None:
        await self._runner.cleanup()


def _taking_any_name(route: web.AbstractRouteDef) -> web.AbstractRouteDef:
    """aiohttp's own pattern passes over names with braces, which would then get "no such route"."""
    assert isinstance(route, web.RouteDef)
    return web.route(
        route.method, re.sub(r"\{(\w+)\}", r"{\1:[^/]+}", route.path), route.handler, **route.kwargs
    )
