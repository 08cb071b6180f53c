"""The door for people and for Prometheus: the page at `/`, and `/metrics`. Neither changes anything."""

import asyncio
import importlib
from functools import partial
from pathlib import Path

from aiohttp import web

from cordwood.service import Service

_STATIC = Path(__file__).with_name("static")
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; "
        "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-cache",
}
_METRICS_TYPE = "text/plain; version=0.0.4; charset=utf-8"


def web_routes(service: Service) -> list[web.AbstractRouteDef]:
    """What lies under `/page/` serves the page alone, and may change in any release."""
    assets = [path.name for path in _STATIC.glob("*") if path.suffix in (".css", ".js")]
    return [
        web.get("/", partial(_file, service, "index.html")),
        *(web.get(f"/page/{name}", partial(_file, service, name)) for name in assets),
        web.get("/page/overview", partial(_overview, service)),
        web.get("/metrics", partial(_metrics, service, asyncio.Lock())),
    ]


async def _file(service: Service, name: str, _: web.Request) -> web.Response:
    path = _STATIC / name
    body = await service.env.threads.run(path.read_bytes)
    return web.Response(body=body, content_type=_TYPES[path.suffix], charset="utf-8", headers=_HEADERS)


async def _overview(service: Service, _: web.Request) -> web.Response:
    return web.json_response(await service.monitor.overview(), headers=_HEADERS)


async def _metrics(service: Service, turn: asyncio.Lock, _: web.Request) -> web.Response:
    # In turns, so that many scrapers cannot take up the threads that reads need.
    async with turn:
        metrics = await service.env.threads.run(importlib.import_module, "cordwood.web.metrics")
        body = await metrics.scrape(service)
    return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})
