"""HTTP calls to etcd's JSON gateway, each with a deadline, moving on to the next member when one fails.

The gateway sends 64-bit numbers as strings and leaves out whatever is zero or false.
"""

import asyncio
import base64
import json
from collections.abc import AsyncGenerator
from contextlib import AbstractAsyncContextManager
from http import HTTPStatus
from typing import Any

import aiohttp

from cordwood.config import BrokerConfig
from cordwood.metadata.etcd.errors import EtcdFull, EtcdRefused, EtcdUnavailable
from cordwood.platform import Environment
from cordwood.platform.tasks import RETRY_SECONDS
from cordwood.platform.tls import client_context

# Without it, a member that has lost its quorum keeps a watch open and silent.
_REQUIRE_LEADER = {"Grpc-Metadata-hasleader": "true"}
_CONNECT_SECONDS = 1
_SIGN_IN_SECONDS = 5  # etcd hashes the password slowly, on purpose.

# Their codes differ between releases of etcd, and are shared with other errors. Their words are stable.
_STALE_TOKEN = ("invalid auth token", "revision of auth store is old")
_TOO_LARGE = "Make the change smaller, or raise its --max-request-bytes."
_REMEDIES = {
    "invalid user ID or password": "Check cordwood.etcd.username and cordwood.etcd.password.",
    "user name is empty": "Set cordwood.etcd.username and cordwood.etcd.password.",
    "authentication is not enabled": "Enable it, or remove cordwood.etcd.username and its password.",
    "permission denied": "Let the broker's user read and write the keys under cordwood.etcd.prefix.",
    "certificate verify failed": "Name its authority in cordwood.etcd.truststore.location.",
    "has a common name": "Put one without in cordwood.etcd.keystore.location.",
    "no JSON gateway": (
        "Use etcd 3.4 or later, and its client URL. If it is started with --config-file, put "
        "`enable-grpc-gateway: true` in that file."
    ),
    "request is too large": _TOO_LARGE,
    "larger than max": _TOO_LARGE,
    "too many operations": "Start it with --max-txn-ops=128 or more, which is its default.",
}
_FULL = "database space exceeded"
_FULL_REMEDY = (
    "It has reached its quota. Run `etcdctl compact` with its current revision, then `etcdctl defrag "
    "--cluster` and `etcdctl alarm disarm`. If it is still full, raise its --quota-backend-bytes."
)


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def decoded(text: str) -> str:
    return base64.b64decode(text).decode()


class Gateway:
    def __init__(self, config: BrokerConfig, env: Environment) -> None:
        self._env = env
        self._endpoints = [endpoint.rstrip("/") for endpoint in config.etcd_endpoints]
        self._current = 0
        self._config = config
        self._token: str | None = None
        self._signing_in = asyncio.Lock()
        tls = None
        if any(endpoint.startswith("https:") for endpoint in self._endpoints):
            tls = client_context(
                config.etcd_keystore_location, config.ssl_key_password, config.etcd_truststore_location
            )
        self._session = aiohttp.ClientSession(headers=_REQUIRE_LEADER, connector=env.network.connector(tls))

    async def call(self, path: str, body: dict[str, Any], seconds: float, *, repeatable: bool = False) -> Any:
        """A call that may have arrived is sent to another member only if it is `repeatable`."""
        for untried in reversed(range(len(self._endpoints))):
            at = self._current
            try:
                return await self._post_signed_in(at, path, body, seconds)
            except (aiohttp.ClientError, OSError, ValueError) as error:
                failure = self._failed(at, error)
                if not untried or not (repeatable or isinstance(error, aiohttp.ClientConnectorError)):
                    raise failure from None
        raise AssertionError("there is at least one endpoint")

    async def insist(self, path: str, body: dict[str, Any], seconds: float) -> Any:
        """Repeat a harmless call for `seconds`, which is long enough for etcd to elect a leader."""
        deadline = self._env.clock.monotonic() + seconds
        while True:
            try:
                return await self.call(path, body, seconds, repeatable=True)
            except EtcdUnavailable as error:
                if isinstance(error, EtcdRefused) or self._env.clock.monotonic() + RETRY_SECONDS >= deadline:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def stream(self, path: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        """It uses the token of the last call. The next call replaces one that has run out."""
        at = self._current
        try:
            async with self._request(at, path, body, None, self._token) as response:
                # Split here, since aiohttp's readline gives up on long lines.
                pending = bytearray()
                async for data in response.content.iter_any():
                    pending += data
                    if b"\n" in data:
                        *lines, pending = pending.split(b"\n")
                        for line in lines:
                            yield _result(line)
                _result(pending or b"{}")
                raise ValueError("the stream ended")
        except (aiohttp.ClientError, OSError, ValueError) as error:
            raise self._failed(at, error) from None

    async def close(self) -> None:
        await self._session.close()

    async def _post_signed_in(self, at: int, path: str, body: dict[str, Any], seconds: float) -> Any:
        if not self._config.etcd_username:
            return await self._post(at, path, body, seconds, None)
        token = self._token or await self._sign_in(at, None)
        try:
            return await self._post(at, path, body, seconds, token)
        except ValueError as error:
            if not any(words in str(error) for words in _STALE_TOKEN):
                raise
        # etcd did nothing with that call, so even a write may be repeated.
        return await self._post(at, path, body, seconds, await self._sign_in(at, token))

    async def _sign_in(self, at: int, stale: str | None) -> str | None:
        async with self._signing_in:
            if self._token == stale:
                user = {"name": self._config.etcd_username, "password": self._config.etcd_password}
                self._token = (await self._post(at, "auth/authenticate", user, _SIGN_IN_SECONDS, None))[
                    "token"
                ]
            return self._token

    async def _post(self, at: int, path: str, body: dict[str, Any], seconds: float, token: str | None) -> Any:
        async with self._request(at, path, body, seconds, token) as response:
            data = await response.read()
            if response.status == HTTPStatus.NOT_FOUND and not data.startswith(b"{"):
                raise ValueError("there is no JSON gateway at /v3")
            return _result(data)

    def _request(
        self, at: int, path: str, body: dict[str, Any], seconds: float | None, token: str | None
    ) -> AbstractAsyncContextManager[aiohttp.ClientResponse]:
        return self._session.post(
            f"{self._endpoints[at]}/v3/{path}",
            json=body,
            headers={"Authorization": token} if token else None,
            timeout=aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS),
            allow_redirects=False,
        )

    def _failed(self, at: int, error: Exception) -> EtcdUnavailable:
        if self._current == at:
            self._current = (at + 1) % len(self._endpoints)
        why = str(error) or "no answer in time"
        if isinstance(error, aiohttp.ClientConnectorCertificateError):
            why = str(error.certificate_error)
        elif isinstance(error, aiohttp.ClientConnectorError) and not isinstance(
            error, aiohttp.ClientSSLError
        ):
            why = "cannot connect"
        text = f"Cannot use etcd at {', '.join(self._endpoints)} ({why})."
        if _FULL in why:
            return EtcdFull(f"{text} {_FULL_REMEDY}")
        if remedy := next((remedy for words, remedy in _REMEDIES.items() if words in why), None):
            return EtcdRefused(f"{text} {remedy}")
        return EtcdUnavailable(f"{text} Check that most of its members are running.")


def _result(data: bytes | bytearray) -> Any:
    try:
        body = json.loads(data)
    except ValueError:
        body = None
    if body is None and data.startswith(b"CommonName"):
        raise ValueError("its gateway takes no client certificate that has a common name")
    if not isinstance(body, dict):
        raise ValueError("the reply is not from etcd's JSON gateway")
    if "error" in body or "code" in body:
        error = body["error"] if isinstance(body.get("error"), dict) else body
        raise ValueError(error.get("message") or f"error {error.get('code') or error.get('grpc_code')}")
    return body.get("result", body)
