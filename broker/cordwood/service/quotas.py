"""Limits on how fast users and clients write and read (KIP-13, KIP-55). Each broker counts on its own."""

import asyncio
import logging
import math
from collections.abc import Mapping
from typing import Any, TypeAlias

from cordwood.metadata import keys
from cordwood.metadata.store import Changes
from cordwood.metadata.tables import Table
from cordwood.node.node import Node
from cordwood.service.access import CLUSTER, AclOperation, Principal, authorize
from cordwood.service.access.acls import MAX_NAME_LENGTH
from cordwood_client.errors import InvalidRequest, ThrottlingQuotaExceeded

logger = logging.getLogger(__name__)

Entity: TypeAlias = Mapping[str, str | None]
"""A user, a client id or both. None stands for each one that has no quota of its own."""

PRODUCE, CONSUME = "producer_byte_rate", "consumer_byte_rate"
USER, CLIENT_ID = "user", "client-id"
MAX_QUOTAS = 10_000
BURST_SECONDS = 1
_MAX_THROTTLE_MS = 2**31 - 1
_MAX_WAIT_SECONDS = 5
_MAX_BUCKETS = 100_000
_Identity: TypeAlias = tuple[tuple[str, str | None], ...]


class Quotas:
    def __init__(self, node: Node) -> None:
        self._node, self._monotonic = node, node.env.clock.monotonic
        self.rates: dict[_Identity, Mapping[str, float]] = {}
        """Empty on most brokers, which can then skip the counting."""
        self.throttled_seconds = dict.fromkeys((PRODUCE, CONSUME), 0.0)
        self._paid_at: dict[tuple[object, ...], float] = {}
        """For each bucket, when all that went through it would have at its rate."""
        self._table = Table(node.metadata, keys.QUOTAS, MAX_QUOTAS, self._note)

    async def describe(self, principal: Principal) -> list[tuple[Entity, Mapping[str, float]]]:
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, CLUSTER)
        await self._node.refresh()
        return [(dict(identity), rates) for identity, rates in sorted(self.rates.items(), key=str)]

    async def alter(
        self,
        principal: Principal,
        entity: Entity,
        changes: Mapping[str, float | None],
        *,
        validate_only: bool = False,
    ) -> None:
        """None removes a quota."""
        authorize(principal, AclOperation.ALTER_CONFIGS, CLUSTER)
        _check(entity, changes)
        identity = sorted(map(list, entity.items()), reverse=True)

        def decide() -> Changes:
            _, stored = self._table.get(identity) or (identity, {})
            rates = {name: int(rate) for name, rate in {**stored, **changes}.items() if rate is not None}
            rows = self._table.changing({self._table.key(identity): [identity, rates] if rates else None})
            return {} if validate_only else rows

        await self._node.amend(decide)
        if not validate_only:
            logger.info("Altered the quotas of %r: %r, for %s", entity, changes, principal.description)

    def rate_of(self, principal: Principal, quota: str) -> float:
        found = self._find(principal, quota)
        return found[1] if found else math.inf

    def charge(self, principal: Principal, quota: str, size_bytes: int) -> int:
        """Returns for how many milliseconds the client must now pause."""
        if not (found := self._find(principal, quota)):
            return 0
        (bucket, rate), now = found, self._monotonic()
        # The least recently used goes first, so that ever new client ids cannot fill the memory.
        paid_at = self._paid_at[bucket] = max(self._paid_at.pop(bucket, now), now) + size_bytes / rate
        if len(self._paid_at) > _MAX_BUCKETS:
            del self._paid_at[next(iter(self._paid_at))]
        seconds = max(0, paid_at - now - BURST_SECONDS)
        self.throttled_seconds[quota] += min(seconds, size_bytes / rate)
        return min(round(seconds * 1000), _MAX_THROTTLE_MS)

    async def await_turn(self, principal: Principal, quota: str) -> None:
        """For a client that cannot be told to pause."""
        if wait_ms := self.charge(principal, quota, 0):
            await asyncio.sleep(min(wait_ms / 1000, _MAX_WAIT_SECONDS))
        if wait_ms > _MAX_WAIT_SECONDS * 1000:
            rate = self.rate_of(principal, quota)
            raise ThrottlingQuotaExceeded(
                f"This client is over its {quota} of {rate:,.0f}. Slow down, and retry."
            )

    def _find(self, principal: Principal, quota: str) -> tuple[tuple[object, ...], float] | None:
        """The most specific rate, and the bucket of those who share it."""
        own = {USER: principal.account and principal.account.name, CLIENT_ID: principal.client_id or ""}
        for user in (((USER, own[USER]),), ((USER, None),), ()):
            for client in (((CLIENT_ID, own[CLIENT_ID]),), ((CLIENT_ID, None),), ()):
                if rate := self.rates.get(identity := (*user, *client), {}).get(quota):
                    return (quota, rate, *((kind, hash(own[kind])) for kind, _ in identity)), rate
        return None

    def _note(self, old: Any, new: Any) -> None:
        identity = tuple((kind, name) for kind, name in (new or old)[0])
        self.rates.pop(identity, None)
        if new:
            self.rates[identity] = new[1]


def _check(entity: Entity, changes: Mapping[str, float | None]) -> None:
    if not entity or not entity.keys() <= {USER, CLIENT_ID}:
        raise InvalidRequest(
            f"A quota is for a {USER}, a {CLIENT_ID} or both. Cordwood has none for addresses."
        )
    if not all(name is None or 0 < len(name) <= MAX_NAME_LENGTH for name in entity.values()):
        raise InvalidRequest(f"A {USER} or {CLIENT_ID} has 1 to {MAX_NAME_LENGTH:,} characters.")
    for name, rate in changes.items():
        if name not in (PRODUCE, CONSUME):
            raise InvalidRequest(
                f"Invalid configuration key {name[:80]}. Cordwood has {PRODUCE} and {CONSUME}."
            )
        if rate is not None and not (1 <= rate < 2**63 and rate == int(rate)):
            raise InvalidRequest(f"{name} must be a whole number of bytes a second, and greater than 0.")
