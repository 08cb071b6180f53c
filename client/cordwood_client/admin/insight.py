"""The part of the admin client that asks why, when and what if. docs/explain.md describes the replies."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Iterable
from datetime import timedelta
from typing import Any
from urllib.parse import urlencode

from cordwood_client.client import Client
from cordwood_client.model import Reply
from cordwood_client.settings import Properties
from cordwood_client.transport.http import WHILE_ALIVE, Request, topic_path
from cordwood_client.units import parse_duration_ms

logger = logging.getLogger(__name__)


class InsightOperations(Client, ABC):
    async def explain(
        self,
        topic: str,
        partition: int | None = None,
        *,
        offset: int | None = None,
        key: bytes | str | None = None,
        group: str | None = None,
    ) -> dict[str, Any]:
        """Why a topic's records, or those of one offset, key or group, are here or gone, and until when."""
        raw_key = key.encode(errors="surrogateescape") if isinstance(key, str) else key
        key_hex = None if raw_key is None else raw_key.hex()
        query = _query(partition=partition, offset=offset, key_hex=key_hex, group=group)
        return await self._report("GET", f"{topic_path(topic)}/explain{query}")

    async def audit(self, group: str | None = None) -> dict[str, Any]:
        """The usual mistakes in all topics, and how close each group, or that one, is to losing data."""
        return await self._report("GET", f"/v1/explain{_query(group=group)}")

    async def dry_run_topic_config(
        self,
        topic: str,
        config: Properties | None = None,
        *,
        delete: Iterable[str] = (),
        append: Properties | None = None,
        subtract: Properties | None = None,
        quick: bool = False,
    ) -> dict[str, Any]:
        """What `alter_topic_config` would remove. Nothing changes.

        With `quick` the reply is empty if the settings alone show that nothing can go, and its `records_lost`
        is None if counting takes over 3 seconds.
        """
        body = config_changes(config, delete, append, subtract)
        return await self._report(
            "POST", f"{topic_path(topic)}/config/dry-run{_query(quick=quick or None)}", body
        )

    async def dry_run_broker_config(
        self,
        broker_id: int | None,
        config: Properties | None = None,
        *,
        delete: Iterable[str] = (),
        append: Properties | None = None,
        subtract: Properties | None = None,
        quick: bool = False,
    ) -> dict[str, Any]:
        """What `alter_broker_config` would remove, from all topics. Nothing changes."""
        body = config_changes(config, delete, append, subtract)
        return await self._report(
            "POST", f"{broker_config_path(broker_id)}/dry-run{_query(quick=quick or None)}", body, broker_id
        )

    async def history(self, topic: str | None = None, *, limit: int | None = None) -> dict[str, Any]:
        """The latest removals and changes of settings, oldest first, under `entries`."""
        return await self._report("GET", f"/v1/history{_query(topic=topic, limit=limit)}")

    async def clock(self) -> dict[str, Any]:
        """Broker time: `now_ms`, `offset_ms` and `simulated`."""
        return dict(await self._call(Request("GET", "/v1/clock")))

    async def advance_clock(self, duration: timedelta | str | int) -> dict[str, Any]:
        """Advance a simulated clock by `"7d"` or by milliseconds, and wait for all that comes due."""
        if isinstance(duration, timedelta):
            duration = round(duration / timedelta(milliseconds=1))
        duration_ms = parse_duration_ms(str(duration))
        body = {"duration_ms": max(-(1 << 62), min(duration_ms, 1 << 62))}
        # Sent once: after a lost reply, a second try would move the clock twice.
        reply = await self._cluster.send_to_any(Request("POST", "/v1/clock/advance", body, WHILE_ALIVE))
        for warning in reply.get("warnings", ()):
            logger.warning("%s", warning)
        return dict(reply)

    async def _report(
        self, method: str, path: str, body: Reply | None = None, broker_id: int | None = None
    ) -> dict[str, Any]:
        return dict(await self._call(Request(method, path, body, timeout_ms=WHILE_ALIVE), broker_id))

    @abstractmethod
    async def _call(self, request: Request, broker_id: int | None = None) -> Reply: ...


def config_changes(
    config: Properties | None, delete: Iterable[str], append: Properties | None, subtract: Properties | None
) -> dict[str, Any]:
    return {
        "set": dict(config or {}),
        "delete": [delete] if isinstance(delete, str) else list(delete),
        "append": dict(append or {}),
        "subtract": dict(subtract or {}),
    }


def broker_config_path(broker_id: int | None) -> str:
    return f"/v1/brokers/{'default' if broker_id is None else int(broker_id)}/config"


def _query(**fields: object) -> str:
    given = {name: value for name, value in fields.items() if value is not None}
    return f"?{urlencode(given, errors='replace')}" if given else ""
