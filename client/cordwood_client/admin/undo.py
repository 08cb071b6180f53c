"""The part of the admin client that takes changes back. docs/undo.md has the replies."""

from abc import ABC
from typing import Any
from urllib.parse import urlencode

from cordwood_client.admin.insight import InsightOperations
from cordwood_client.errors import InvalidRequest


class UndoOperations(InsightOperations, ABC):
    async def list_undoable(self, topic: str | None = None) -> dict[str, Any]:
        """What can be undone and until when, the latest first, under `changes`."""
        query = "" if topic is None else f"?{urlencode({'topic': topic}, errors='replace')}"
        return await self._report("GET", f"/v1/undo{query}")

    async def undo(self, topic: str | None = None) -> dict[str, Any]:
        """Take back the latest change of settings, delete-records or deletion: of that topic, or of any."""
        listed = await self.list_undoable(topic)
        if not listed["changes"]:
            raise InvalidRequest(listed["text"])
        # It is named, so that a retry after a lost reply cannot take back the one before it too.
        return await self._report("POST", "/v1/undo", {"topic": topic, "id": listed["changes"][0]["id"]})

    async def discard_undoable(self, topic: str | None = None) -> dict[str, Any]:
        """Give up all that can be undone, so that what it keeps leaves the disk."""
        return await self._report("POST", "/v1/undo/discard", {"topic": topic})
