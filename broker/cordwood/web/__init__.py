"""The door for people and for Prometheus: the page at `/`, and `/metrics`. Neither changes anything."""

import asyncio
import importlib
from collections.abc import Callable
from functools import partial
from pathlib import Path

from aiohttp import web

from cordwood.service import Service
from cordwood.service.access import Principal
from cordwood.web import questions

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


def web_routes(
    service: Service, principal_of: Callable[[web.Request], Principal]
) -> list[web.AbstractRouteDef]:
    """What lies under `/page/` serves the page alone, and may change in any release."""
    turn = asyncio.Lock()

    async def answer(question: questions.Question, request: web.Request) -> web.Response:
        return web.json_response(await question(service, principal_of(request), request), headers=_HEADERS)

    async def metrics(request: web.Request) -> web.Response:
        # In turns, so that many scrapers cannot take up the threads that reads need.
        async with turn:
            module = await service.env.threads.run(importlib.import_module, "cordwood.web.metrics")
            body = await module.scrape(service, principal_of(request))
        return web.Response(body=body, headers={"Content-Type": _METRICS_TYPE})

    assets = [path.name for path in _STATIC.glob("*") if path.suffix in (".css", ".js")]
    return [
        web.get("/", partial(_file, service, "index.html")),
        *(web.get(f"/page/{name}", partial(_file, service, name)) for name in assets),
        *(web.get(f"/page/{name}", partial(answer, each)) for name, each in questions.BY_NAME.items()),
        web.get("/metrics", metrics),
    ]


async def _file(service: Service, name: str, _: web.Request) -> web.Response:
    path = _STATIC / name
    body = await service.env.threads.run(path.read_bytes)
    return web.Response(body=body, content_type=_TYPES[path.suffix], charset="utf-8", headers=_HEADERS)
