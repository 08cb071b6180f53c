"""Drops etcd's old revisions, which it would otherwise keep until its quota is spent."""

import asyncio
import contextlib
import logging

from cordwood.metadata.etcd.errors import EtcdRefused, EtcdUnavailable
from cordwood.metadata.etcd.gateway import Gateway, encoded

logger = logging.getLogger(__name__)

PERIOD_SECONDS = 60
"""Also the least age of what is dropped, so that a listing or a watch that lags is not cut short."""
WARNING_REVISIONS = 100_000
_CALL_SECONDS = 10
_EDGE = encoded("\0")  # The least key. As the end of a range it means no end.


class Compactor:
    """Compaction applies to all of etcd, so it is left to the operator wherever there are other users."""

    def __init__(self, gateway: Gateway, key: str, range_end: str) -> None:
        self._gateway = gateway
        self._own_key = key
        self._outside = (_EDGE, key), (range_end, _EDGE)
        self._compacted = self._previous = 0
        self._has_warned = False

    async def run(self) -> None:
        while True:
            with contextlib.suppress(EtcdUnavailable):  # Also if another broker has got there first.
                await self._compact()
            await asyncio.sleep(PERIOD_SECONDS)

    async def _compact(self) -> None:
        reply = await self._gateway.call("kv/range", {"key": self._own_key}, _CALL_SECONDS)
        target, self._previous = self._previous, int(reply["header"]["revision"])
        if target <= self._compacted:
            return
        self._compacted = target
        if await self._is_only_user():
            await self._gateway.call("kv/compaction", {"revision": target}, _CALL_SECONDS)
        elif target > WARNING_REVISIONS and not self._has_warned:
            old = {"key": self._own_key, "revision": target - WARNING_REVISIONS}
            await self._gateway.call("kv/range", old, _CALL_SECONDS)  # Fails if that has been dropped.
            self._has_warned = True
            logger.warning(
                "etcd keeps more than %d old revisions, and will fill up. Brokers compact it only if they "
                "can see that it holds no keys but theirs. Start it with --auto-compaction-retention=1h",
                WARNING_REVISIONS,
            )

    async def _is_only_user(self) -> bool:
        for key, range_end in self._outside:
            body = {"key": key, "range_end": range_end, "keys_only": True, "limit": 1}
            try:
                if (await self._gateway.call("kv/range", body, _CALL_SECONDS)).get("kvs"):
                    return False
            except EtcdRefused:
                return False
        return True
