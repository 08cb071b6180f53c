"""The one place that makes HTTP requests. Whatever goes wrong comes out as a typed error."""

import asyncio
import io
import logging
import os
import socket
import ssl
import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple
from urllib.parse import quote

import aiohttp
import msgpack
from yarl import URL

from cordwood_client.errors import (
    BrokerNotAvailable,
    CordwoodError,
    InvalidConfig,
    InvalidRequest,
    InvalidTopic,
    NetworkError,
    RequestTimedOut,
    error_named,
)
from cordwood_client.local_errors import IllegalState
from cordwood_client.model import Reply, TopicPartition
from cordwood_client.settings import INT_MAX, ClientSettings
from cordwood_client.transport.addresses import Address
from cordwood_client.transport.security import Security
from cordwood_client.version import VERSION

logger = logging.getLogger(__name__)

PROBE_TIMEOUT_MS = 5000
"""The bound on connecting and on requests that cost the broker nothing, so that a hung one is passed over."""
WHILE_ALIVE = INT_MAX
"""The timeout of a request that may take any time, as long as its broker answers others."""
_PROBE_INTERVAL_SECONDS = 1
_MSGPACK = "application/msgpack"
_CONNECTIONS_PER_BROKER = 64


class Request(NamedTuple):
    method: str
    path: str
    body: Mapping[str, object] | None = None
    timeout_ms: float | None = None
    """None stands for `request.timeout.ms`."""
    unpack: Callable[[bytes], Any] = partial(msgpack.unpackb, use_list=False)


def topic_path(topic: str) -> str:
    # The broker judges names. These alone would change the route on the way there.
    if topic in ("", ".", ".."):
        raise InvalidTopic(f"Topic name is invalid: {topic!r} is not allowed. Choose another name.")
    return "/v1/topics/" + quote(topic, safe="", errors="replace")


def partition_path(partition: TopicPartition) -> str:
    return f"{topic_path(partition.topic)}/partitions/{partition.partition}"


def error_in(entry: Reply) -> CordwoodError | None:
    """The failure that a reply, or one entry of it, reports."""
    return error_named(entry["error"], entry["message"]) if "error" in entry else None


class Transport:
    def __init__(self, settings: ClientSettings) -> None:
        self._settings = settings
        self._security = Security(settings)
        self._session: aiohttp.ClientSession | None = None
        self._closed = False
        self._answering: set[Address] = set()
        self.in_doubt: set[Address] = set()
        """Addresses whose last request got no answer."""
        self.refusing: set[Address] = set()
        """Those among them that did not even accept a connection."""

    async def send(self, address: Address, request: Request) -> Reply:
        """Make one request. BrokerNotAvailable means that it was certainly not sent."""
        try:
            if address in self.in_doubt:
                await self.identify(address)
            if request.timeout_ms == WHILE_ALIVE:
                return await self._exchange_while_alive(address, request)
            return await self._exchange(address, request)
        except BrokerNotAvailable as error:
            if address in self._answering:
                self._answering.discard(address)
                logger.warning("%s Trying again.", error)
            raise

    async def identify(self, address: Address) -> int:
        """Ask for the id of the broker at an address.

        A proxy or a port mapping accepts connections while its broker is down, so a request sent through it
        might have arrived, for all that the sender can tell. Asking this first removes the doubt.
        """
        timeout_ms = min(PROBE_TIMEOUT_MS, self._settings.request_timeout_ms)
        try:
            reply = await self._exchange(address, Request("GET", "/v1/health", timeout_ms=timeout_ms))
        except (NetworkError, RequestTimedOut) as error:
            raise BrokerNotAvailable(str(error)) from None
        return int(reply["node_id"])

    async def _exchange_while_alive(self, address: Address, request: Request) -> Reply:
        exchange = asyncio.create_task(self._exchange(address, request))
        probes = asyncio.create_task(self._probe_until_silent(address))
        try:
            await asyncio.wait((exchange, probes), return_when=asyncio.FIRST_COMPLETED)
            return (exchange if exchange.done() else probes).result()
        finally:
            exchange.cancel()
            probes.cancel()
            await asyncio.gather(exchange, probes, return_exceptions=True)

    async def _probe_until_silent(self, address: Address) -> Reply:
        sent_at = time.monotonic()
        while True:
            await asyncio.sleep(_PROBE_INTERVAL_SECONDS)
            waited_ms = (time.monotonic() - sent_at) * 1000
            try:
                health = await self._exchange(address, Request("GET", "/v1/health"))
                # After a power cut nothing closes the request's connection.
                if health.get("uptime_ms", waited_ms) < waited_ms:
                    raise NetworkError(f"The broker at {address} has restarted since it was asked.")
            except (BrokerNotAvailable, NetworkError, RequestTimedOut) as error:
                # Never BrokerNotAvailable, after which the request would be sent again.
                raise RequestTimedOut(f"{error} What it had begun of the request may still end.") from None

    async def _exchange(self, address: Address, request: Request) -> Reply:
        timeout_ms = request.timeout_ms or self._settings.request_timeout_ms
        timeout = aiohttp.ClientTimeout(total=timeout_ms / 1000, sock_connect=PROBE_TIMEOUT_MS / 1000)
        url = URL(self._security.origin(address) + request.path, encoded=True)
        self.refusing.discard(address)
        try:
            async with self._open_session().request(
                request.method, url, data=_encode(request.body), timeout=timeout, allow_redirects=False
            ) as response:
                payload = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            self.in_doubt.add(address)
            failure = _link_error(address, error, timeout_ms)
            if isinstance(failure, BrokerNotAvailable):
                self.refusing.add(address)
            raise failure from None
        self.in_doubt.discard(address)
        reply = _decode(address, request, response, payload)
        self._answering.add(address)
        if error_reply := error_in(reply):
            raise error_reply
        return reply

    def _open_session(self) -> aiohttp.ClientSession:
        if self._closed:
            raise IllegalState(f"This {self._settings.kind} is closed. Make a new one.")
        if self._session is None:
            agent = f"cordwood-client/{VERSION} {quote(self._settings.client_id, errors='replace')}"
            self._session = aiohttp.ClientSession(
                connector=aiohttp.TCPConnector(
                    limit=0, limit_per_host=_CONNECTIONS_PER_BROKER, ssl=self._security.tls or True
                ),
                cookie_jar=aiohttp.DummyCookieJar(),
                headers={
                    "Accept": _MSGPACK,
                    "Content-Type": _MSGPACK,
                    "User-Agent": agent.strip(),
                    **self._security.headers,
                },
                read_bufsize=1 << 20,
            )
        return self._session

    async def close(self) -> None:
        self._closed = True
        if self._session is not None:
            await self._session.close()


def _encode(body: Mapping[str, object] | None) -> aiohttp.Payload | None:
    if body is None:
        return None
    try:
        data = msgpack.packb(body)
    except (TypeError, ValueError, OverflowError) as error:
        raise InvalidRequest(f"The request holds a value that cannot be sent: {error}.") from None
    if len(data) > aiohttp.payload.TOO_LARGE_BYTES_BODY:  # aiohttp warns unless it may write this in pieces.
        return aiohttp.BytesIOPayload(io.BytesIO(data), content_type=_MSGPACK)
    return aiohttp.BytesPayload(data, content_type=_MSGPACK)


def _decode(address: Address, request: Request, response: aiohttp.ClientResponse, payload: bytes) -> Reply:
    if response.content_type == _MSGPACK:
        try:
            reply = request.unpack(payload)
        except ValueError:
            raise NetworkError(f"The reply from {address} was garbled on the way.") from None
        if isinstance(reply, dict) and (response.ok or "error" in reply):
            return reply
    if response.status in (502, 503, 504):
        raise NetworkError(
            f"{address} turned the request away (HTTP {response.status}): "
            f"{payload[:120].decode(errors='replace').strip()!r}."
        )
    raise InvalidRequest(
        f"The server at {address} is not a Cordwood broker: it answered HTTP {response.status} "
        f"with {response.content_type}. Check the address."
    )


def _link_error(address: Address, error: Exception, timeout_ms: float) -> CordwoodError:
    if isinstance(error, aiohttp.ConnectionTimeoutError):
        return BrokerNotAvailable(f"Cannot reach a broker at {address}: connecting timed out.")
    if isinstance(error, aiohttp.ClientConnectorCertificateError):
        why = getattr(error.certificate_error, "verify_message", "it is not trusted").rstrip(".")
        return InvalidConfig(
            f"The certificate of {address} was refused: {why}. Check the address and ssl.truststore.location."
        )
    if isinstance(error, aiohttp.ClientConnectorError):
        cause = error.os_error
        if isinstance(cause, socket.gaierror):
            reason = "the host name is not known"
        elif isinstance(cause, ssl.SSLError | ConnectionResetError):
            reason = "the TLS handshake failed, so check security.protocol"
        else:
            reason = os.strerror(cause.errno).lower() if cause.errno else "connecting failed"
        return BrokerNotAvailable(f"Cannot reach a broker at {address}: {reason}.")
    if isinstance(error, TimeoutError):
        return RequestTimedOut(f"The broker at {address} did not answer within {timeout_ms:,.0f} ms.")
    return NetworkError(f"The connection to {address} broke before a Cordwood broker answered.")
