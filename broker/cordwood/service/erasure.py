"""Erasing every record of some keys, on request. Each broker carries a stored erasure out by itself."""

import asyncio
import contextlib
import hmac
import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from msgspec import structs

from cordwood import forecast
from cordwood.cleaner import PartitionId
from cordwood.cleaner.entries import Cause, EntryKind, HistoryEntry, worst_affected
from cordwood.cleaner.erasure import records_by_topic
from cordwood.forecast import Reply
from cordwood.forecast.receipts import Searched
from cordwood.metadata import history, keys
from cordwood.metadata.cache import TopicMetadata
from cordwood.metadata.erasures import Erasure
from cordwood.metadata.store import Changes
from cordwood.node.node import Node
from cordwood.node.tombstones import Tombstones
from cordwood.node.topics import require_unpaused
from cordwood.peers.calls import LOG_ENDS, SEARCH
from cordwood.records import Eraser, HashedKeys
from cordwood.records.values import DIGEST_BYTES
from cordwood.service.access import CLUSTER, AclOperation, Principal, Resource, authorize
from cordwood_client.errors import (
    BrokerNotAvailable,
    CordwoodError,
    InvalidRequest,
    InvalidTopic,
    LeaderNotAvailable,
    PolicyViolation,
)

logger = logging.getLogger(__name__)

MAX_KEYS = 25_000
"""Their digests, and the ends of 20,000 partitions, fit in one value of etcd."""
MAX_PENDING = 256
_PEER_SECONDS = 2
_RETRY_SECONDS = 0.25
_ELECTION_SECONDS = 5


class ErasureRequest(NamedTuple):
    topic: str | None
    """None for all but the internal ones."""
    keys: Collection[bytes]
    tombstone: bool = False
    verify: bool = False


class Erasures:
    def __init__(self, node: Node) -> None:
        self._node = node
        self._metadata = node.metadata
        self._tombstones = Tombstones(node)
        node.peers.serve(LOG_ENDS, self._ends_here)

    async def dry_run(self, principal: Principal, asked: ErasureRequest) -> Reply:
        topics, hashed = await self._check(principal, asked)
        everything = Eraser(hashed)
        ends = {
            each.id: [(everything.leader_epoch, everything.end_offset)] * len(each.assignment)
            for each in topics
        }
        found = await self._search(Erasure(hashed, ends, asked.topic), topics)
        return forecast.erasure_dry_run(len(set(asked.keys)), found, tombstone=asked.tombstone)

    async def erase(self, principal: Principal, asked: ErasureRequest) -> Reply:
        """Return once every broker that runs has erased the keys, or has failed to."""
        topics, hashed = await self._check(principal, asked)
        readable = [each for each in topics if not each.former_name]
        node, wanted = self._node, sorted(set(asked.keys))
        erasure = Erasure(hashed, await self._log_ends(topics), asked.topic)
        # First, since afterwards nothing would tell which partitions had which keys.
        tombstones = (
            await self._tombstones.write(readable, wanted, by_hash=bool(asked.topic))
            if asked.tombstone
            else None
        )
        # The salt goes into the receipt alone, so the history cannot be used to guess a key.
        salt, name, now_ms = node.env.random.randbytes(DIGEST_BYTES), node.env.new_id(), node.clock.now_ms()
        digest = hmac.digest(salt, b"\n".join(key.hex().encode() for key in wanted), "sha256").hex()
        entry = HistoryEntry(
            EntryKind.ERASURE.value,
            now_ms,
            now_ms,
            asked.topic,
            reason=Cause.ERASURE.value,
            client=principal.description,
            keys=len(wanted),
            digest=digest,
            complete=False,
        )
        erasure = await self._store(name, erasure, topics, entry)
        logger.info(
            "Erasing %d key(s) with digest %s, at the request of %r", len(wanted), digest, entry.client
        )
        entry, unfinished = await self._await_brokers(name, erasure, entry)
        found = await self._search(erasure, topics) if asked.verify else None
        return forecast.erasure_receipt(entry, salt, unfinished, tombstones, found)

    async def _check(
        self, principal: Principal, asked: ErasureRequest
    ) -> tuple[list[TopicMetadata], HashedKeys]:
        node, metadata = self._node, self._metadata
        if asked.topic is None:
            authorize(principal, AclOperation.ALTER, CLUSTER)
            await metadata.store.catch_up()
            topics = [
                each
                for _, each in sorted((metadata.topics | metadata.deleted_topics).items())
                if not each.internal
            ]
        else:
            authorize(principal, AclOperation.DELETE, Resource.topic(asked.topic))
            await metadata.store.catch_up()
            topics = metadata.formerly(asked.topic)
            if asked.topic in metadata.topics or not topics:
                topics.insert(0, metadata.topic(asked.topic))
        for topic in topics:
            for operation in (AclOperation.DELETE, *([AclOperation.WRITE] if asked.tombstone else [])):
                authorize(principal, operation, Resource.topic(topic.former_name or topic.name))
            if not topic.former_name:
                require_unpaused(topic.name, metadata.config(topic.id))
            if topic.internal:
                raise InvalidTopic(
                    f"{topic.name} holds the broker's own state, so nothing is erased from it."
                )
        if not 0 < len(set(asked.keys)) <= MAX_KEYS:
            raise InvalidRequest(
                f"An erasure takes 1 to {MAX_KEYS:,} keys. Split them up. Nothing was erased."
            )
        metadata.require_upgraded("Erasing")
        return topics, await node.env.threads.run(
            HashedKeys.of, node.env.random.randbytes(DIGEST_BYTES), asked.keys
        )

    def _holders(self, topics: Sequence[TopicMetadata]) -> list[int]:
        """With all that run, since any may have set a folder aside."""
        metadata = self._metadata
        existing = filter(None, (metadata.topics_by_id.get(each.id) for each in topics))
        return sorted(set(metadata.running_nodes).union(*map(metadata.holders, existing)))

    async def _store(
        self, name: str, erasure: Erasure, topics: Sequence[TopicMetadata], entry: HistoryEntry
    ) -> Erasure:
        metadata, stored = self._metadata, []

        def decide() -> Changes:
            if len(metadata.erasures) >= MAX_PENDING:
                raise PolicyViolation(
                    f"{MAX_PENDING} erasures still wait for a broker that is away or failing. Start or "
                    "repair it first. Nothing was erased."
                )
            ((key, noted),) = history.note_change(metadata.store, entry).items()
            stored.append(replace(erasure, nodes=self._holders(topics), history_key=key))
            return {keys.erasure(name): stored[-1].stored(), key: {**noted, "erasure": name}}

        await self._node.amend(decide)
        return stored[-1]

    async def _await_brokers(
        self, name: str, erasure: Erasure, entry: HistoryEntry
    ) -> tuple[HistoryEntry, dict[int, str | None]]:
        """The entry as it then stands, and each broker that has not finished, with any failure."""
        metadata, store = self._metadata, self._metadata.store

        def reports() -> dict[int, Mapping[str, Any]]:
            return {node: store.get(keys.erased(name, node), {}) for node in erasure.nodes}

        def has_ended() -> bool:
            if name not in metadata.erasures or not store.has_lease:
                return True
            unfinished = {node: report for node, report in reports().items() if not report.get("done")}
            at_work = [
                node for node, report in unfinished.items() if not report and node in metadata.running_nodes
            ]
            return bool(unfinished) and not at_work

        while not has_ended():
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(1):  # No change tells that the lease has lapsed.
                    await metadata.until(has_ended)
        if name not in metadata.erasures:
            return HistoryEntry.of(store.get(erasure.history_key)), {}
        records = records_by_topic(report.get("records", {}) for report in reports().values())
        unfinished = {
            node: report.get("failure") for node, report in reports().items() if not report.get("done")
        }
        return structs.replace(entry, records=records.total(), erased=worst_affected(records)), unfinished

    async def _log_ends(self, topics: Sequence[TopicMetadata]) -> dict[str, list[tuple[int, int]]]:
        """Where each partition ends now. What is written later is not erased."""
        metadata, clock = self._metadata, self._node.clock
        deadline = (
            clock.monotonic() + metadata.broker_config.broker_session_timeout_ms / 1000 + _ELECTION_SECONDS
        )
        ends: dict[PartitionId, tuple[int, int]] = {}
        while missing := [each for topic in topics for each in topic.partitions if each not in ends]:
            if clock.monotonic() > deadline:
                raise LeaderNotAvailable(
                    f"The leaders of {len(missing)} partition(s) do not answer, so nothing was erased. Retry."
                )
            states = {each: metadata.state(each) for each in missing if metadata.exists(each)}
            # Without a leader nothing is written until the next epoch.
            ends |= {
                each: (states[each].epoch + 1, 0) if each in states else (0, 0)
                for each in missing
                if each not in states or states[each].leader is None
            }
            leaders = sorted({state.leader for state in states.values() if state.leader is not None})
            ids = [topic.id for topic in topics]
            for replies in await asyncio.gather(*(self._ends_on(node, ids) for node in leaders)):
                for topic_id, index, epoch, offset in replies:
                    if (partition := PartitionId(topic_id, index)) in states and epoch >= states[
                        partition
                    ].epoch:
                        ends[partition] = epoch, offset
            if not ends.keys() >= set(missing):
                await asyncio.sleep(_RETRY_SECONDS)
        return {topic.id: [ends[each] for each in topic.partitions] for topic in topics}

    async def _ends_on(self, node_id: int, topic_ids: list[str]) -> list[tuple[str, int, int, int]]:
        with contextlib.suppress(CordwoodError):
            return await self._node.peers.call(node_id, LOG_ENDS, topic_ids, seconds=_PEER_SECONDS)
        return []

    async def _ends_here(self, topic_ids: list[str]) -> list[tuple[str, int, int, int]]:
        wanted = set(topic_ids)
        return [
            (*partition, replica.leadership.epoch, replica.log.end_offset)
            for partition, replica in self._node.replicas.held.items()
            if replica.leadership and partition.topic_id in wanted
        ]

    async def _search(self, erasure: Erasure, topics: Sequence[TopicMetadata]) -> Searched:
        searched, stored = Searched(), erasure.stored()

        async def ask(node_id: int) -> None:
            try:
                if node_id not in self._metadata.running_nodes:
                    raise BrokerNotAvailable("It is not running.")
                result = await self._node.peers.call_while_alive(node_id, SEARCH, stored)
            except CordwoodError as error:
                searched.failures[node_id] = str(error)
            else:
                searched.in_logs.append(result.in_logs)
                searched.set_aside.append(result.set_aside)
                if result.failures:
                    searched.failures[node_id] = result.failures[0]

        await asyncio.gather(*map(ask, self._holders(topics)))
        return searched
