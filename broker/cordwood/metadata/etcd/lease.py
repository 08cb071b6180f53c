"""A broker's lease. It serves only to notice death: safety always rests on compare-and-swap."""

import asyncio
import logging
import math
from collections.abc import Callable

from cordwood.config import BrokerConfig
from cordwood.metadata.etcd.errors import EtcdUnavailable
from cordwood.metadata.etcd.gateway import Gateway
from cordwood.platform import Clock

logger = logging.getLogger(__name__)

_MARGIN_SECONDS = 0.5


class Lease:
    def __init__(self, gateway: Gateway, config: BrokerConfig, clock: Clock) -> None:
        self._clock = clock
        self.id: str | None = None
        self._gateway = gateway
        self._seconds = math.ceil(config.broker_session_timeout_ms / 1000)
        self._heartbeat_seconds = config.broker_heartbeat_interval_ms / 1000
        self._valid_until = 0.0

    @property
    def is_valid(self) -> bool:
        return self._clock.monotonic() < self._valid_until

    async def renew(self) -> None:
        """Extend the lease, or take a new one if etcd has dropped it."""
        # Short enough that another member can be tried before the lease runs out.
        seconds = self._seconds / 3
        sent = self._clock.monotonic()
        reply = {}
        if self.id is not None:
            reply = await self._gateway.call("lease/keepalive", {"ID": self.id}, seconds, repeatable=True)
        if int(reply.get("TTL", 0)) <= 0:
            if self.id is not None:
                logger.warning("This broker's lease in etcd ran out. It will join the cluster again")
            self.id, self._valid_until, sent = None, 0.0, self._clock.monotonic()
            reply = await self._gateway.call("lease/grant", {"TTL": self._seconds}, seconds, repeatable=True)
            self.id = reply["ID"]
        # Counted from before the request. etcd may have granted more time than was asked for.
        self._valid_until = sent + int(reply["TTL"]) - _MARGIN_SECONDS

    async def keep(self, on_regained: Callable[[], None]) -> None:
        troubled = False
        while True:
            await asyncio.sleep(self._heartbeat_seconds)
            before = self.id if self.is_valid else None
            try:
                await self.renew()
            except EtcdUnavailable as error:
                if not troubled:
                    logger.warning("%s", error)
                troubled = True
                continue
            if troubled:
                logger.info("etcd answers again")
            troubled = False
            if before != self.id:
                on_regained()

    async def seconds_granted(self, lease_id: str) -> int:
        """Of any broker's lease. 0 if it has run out."""
        reply = await self._gateway.call("lease/timetolive", {"ID": lease_id}, self._seconds, repeatable=True)
        return int(reply.get("grantedTTL", 0))

    async def revoke(self) -> None:
        if self.is_valid:
            self._valid_until = 0.0
            await self._gateway.call("lease/revoke", {"ID": self.id}, self._seconds / 3)
