"""The part of `Admin` for a broker that was started with --allow-faults. Each broker has its own faults."""

from abc import ABC
from typing import Any
from urllib.parse import urlencode

from cordwood_client.admin.insight import InsightOperations
from cordwood_client.transport.http import Request


class FaultOperations(InsightOperations, ABC):
    async def add_fault(self, broker_id: int, kind: str, /, **fields: str | int | None) -> dict[str, Any]:
        """The fields are `api`, `error`, `duration_ms`, `times`, `topic` and `id`."""
        reply = await self._call(Request("POST", "/v1/faults", {"kind": kind, **fields}), broker_id)
        return dict(reply["fault"])

    async def list_faults(self, broker_id: int) -> list[dict[str, Any]]:
        """Each with how often it has `struck`."""
        return list((await self._call(Request("GET", "/v1/faults"), broker_id))["faults"])

    async def clear_faults(self, broker_id: int, fault_id: str | None = None) -> list[dict[str, Any]]:
        """Without an id: all of them, and the requests seen. Returns them as `list_faults` does."""
        query = "" if fault_id is None else f"?{urlencode({'id': fault_id}, errors='replace')}"
        return list((await self._call(Request("DELETE", f"/v1/faults{query}"), broker_id))["faults"])

    async def list_requests(self, broker_id: int) -> list[dict[str, Any]]:
        return list((await self._call(Request("GET", "/v1/requests"), broker_id))["requests"])
