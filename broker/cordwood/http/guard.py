"""Decides whether a request gets in at all: where it comes from, and who signs it."""

import asyncio
import base64
import ipaddress
import logging
import socket
from urllib.parse import urlsplit

from aiohttp import web
from aiohttp.typedefs import Handler, Middleware

from cordwood.config import BrokerConfig, Endpoint
from cordwood.http.context import ACCOUNT
from cordwood.http.peers import peer_call
from cordwood.http.topics import health, ready
from cordwood.service import Service
from cordwood.service.access import Account
from cordwood_client.errors import ClusterAuthorizationFailed, SaslAuthenticationFailed

logger = logging.getLogger(__name__)

FAILED_SIGN_IN_SECONDS = 0.1
_WITHOUT_USER = (health, ready, peer_call)  # The last checks the cluster's own secret.
_PRIVATE_SUFFIXES = (".localhost", ".local", ".internal", ".svc")
_REMEMBERED_HOSTS = 64


def guard(service: Service, listener: Endpoint) -> Middleware:
    names = _own_names(service.config)
    passed: set[str] = set()

    @web.middleware
    async def check(request: web.Request, handler: Handler) -> web.StreamResponse:
        headers = request.headers
        host = headers.get("Host", "")
        # A browser names the page behind every request that can change something.
        origin = headers.get("Origin")
        if origin is not None and origin.partition("://")[2].lower() != host.lower():
            raise ClusterAuthorizationFailed("A web page from another origin may not use this broker.")
        if listener.needs_sign_in:
            if request.match_info.handler not in _WITHOUT_USER:
                request[ACCOUNT] = await _signed_in(service, request)
            return await handler(request)
        if host not in passed and request.match_info.handler is not peer_call:
            _check_host(host, names)
            if len(passed) < _REMEMBERED_HOSTS:
                passed.add(host)
        request[ACCOUNT] = service.accounts.without_sign_in(request.get_extra_info("peercert"))
        return await handler(request)

    return check


def _own_names(config: BrokerConfig) -> set[str]:
    endpoints = (*config.listeners, *config.advertised_listeners)
    names = (socket.gethostname(), *config.http_allowed_hosts, *(endpoint.host for endpoint in endpoints))
    return {name.lower() for name in names}


def _check_host(header: str, names: set[str]) -> None:
    """Refuse public names: a page can point its own at this machine, and is then of the same origin."""
    try:
        name = (urlsplit(f"//{header}").hostname or "").rstrip(".")
    except ValueError:
        name = header
    if (
        "." not in name
        or name in names
        or "*" in names
        or name.endswith(_PRIVATE_SUFFIXES)
        or _is_address(name)
    ):
        return
    raise ClusterAuthorizationFailed(
        f"This broker does not answer to the name {name[:200]!r}. If it should, add the name to "
        "cordwood.http.allowed.hosts."
    )


def _is_address(name: str) -> bool:
    try:
        ipaddress.ip_address(name)
    except ValueError:
        return False
    return True


async def _signed_in(service: Service, request: web.Request) -> Account:
    scheme, _, encoded = request.headers.get("Authorization", "").partition(" ")
    try:
        name, password = base64.b64decode(encoded, validate=True).decode().split(":", 1)
    except ValueError:
        scheme = ""
    if scheme.lower() != "basic":
        raise SaslAuthenticationFailed(
            "This listener needs sign-in. Set security.protocol, sasl.username and sasl.password, "
            "or use HTTP basic authentication."
        )
    try:
        return await service.accounts.sign_in(name, password)
    except SaslAuthenticationFailed:
        # The name stays out of the log too: people type passwords there.
        logger.warning("A sign-in from %s failed", request.remote)
        await asyncio.sleep(FAILED_SIGN_IN_SECONDS)
        raise
