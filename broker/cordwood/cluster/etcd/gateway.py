"""HTTP calls to etcd's JSON gateway, each with a deadline, moving on to the next member when one fails.

The gateway sends 64-bit numbers as strings and leaves out whatever is zero or false.
"""

import asyncio
import base64
import json
import time
from collections.abc import AsyncGenerator, Sequence
from typing import Any

import aiohttp

from cordwood.cluster.background import RETRY_SECONDS
from cordwood_client.errors import RequestTimedOut

# Without it, a member that has lost its quorum keeps a watch open and silent.
_REQUIRE_LEADER = {"Grpc-Metadata-hasleader": "true"}
_CONNECT_SECONDS = 1


class EtcdUnavailable(RequestTimedOut):
    """What was sent may still take effect."""


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def decoded(text: str) -> str:
    return base64.b64decode(text).decode()


class Gateway:
    def __init__(self, endpoints: Sequence[str]) -> None:
        self.endpoints = [endpoint.rstrip("/") for endpoint in endpoints]
        self._current = 0
        self._session = aiohttp.ClientSession(
            headers=_REQUIRE_LEADER, connector=aiohttp.TCPConnector(limit=0)
        )

    async def call(self, path: str, body: dict[str, Any], seconds: float, *, repeatable: bool = False) -> Any:
        """A call that may have arrived is sent to another member only if it is `repeatable`."""
        for untried in reversed(range(len(self.endpoints))):
            at = self._current
            try:
                timeout = aiohttp.ClientTimeout(total=seconds, connect=_CONNECT_SECONDS)
                async with self._session.post(self._url(at, path), json=body, timeout=timeout) as response:
                    return _result(await response.read())
            except (aiohttp.ClientError, OSError, ValueError) as error:
                failure = self._failed(at, error)
                if not untried or not (repeatable or isinstance(error, aiohttp.ClientConnectorError)):
                    raise failure from None
        raise AssertionError("there is at least one endpoint")

    async def insist(self, path: str, body: dict[str, Any], seconds: float) -> Any:
        """Repeat a harmless call for `seconds`, which is long enough for etcd to elect a leader."""
        deadline = time.monotonic() + seconds
        while True:
            try:
                return await self.call(path, body, seconds, repeatable=True)
            except EtcdUnavailable:
                if time.monotonic() + RETRY_SECONDS >= deadline:
                    raise
            await asyncio.sleep(RETRY_SECONDS)

    async def stream(self, path: str, body: dict[str, Any]) -> AsyncGenerator[Any, None]:
        at = self._current
        try:
            timeout = aiohttp.ClientTimeout(total=None, connect=_CONNECT_SECONDS)
            async with self._session.post(self._url(at, path), json=body, timeout=timeout) as response:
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

    def _url(self, at: int, path: str) -> str:
        return f"{self.endpoints[at]}/v3/{path}"

    def _failed(self, at: int, error: Exception) -> EtcdUnavailable:
        if self._current == at:
            self._current = (at + 1) % len(self.endpoints)
        why = (
            "cannot connect"
            if isinstance(error, aiohttp.ClientConnectorError)
            else str(error) or "no answer in time"
        )
        return EtcdUnavailable(
            f"Cannot use etcd at {', '.join(self.endpoints)} ({why}). "
            "Check that most of its members are running."
        )


def _result(data: bytes | bytearray) -> Any:
    try:
        body = json.loads(data)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        raise ValueError("the reply is not from etcd's JSON gateway")
    if "error" in body or "code" in body:
        error = body["error"] if isinstance(body.get("error"), dict) else body
        raise ValueError(error.get("message") or f"error {error.get('code') or error.get('grpc_code')}")
    return body.get("result", body)
