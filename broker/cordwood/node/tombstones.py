"""Writes a tombstone for each of some keys, to every partition where consumers may have seen that key."""

import asyncio
from collections.abc import Collection, Iterator, Sequence
from functools import partial

from cordwood.cleaner import PartitionId
from cordwood.metadata.cache import TopicMetadata
from cordwood.node.node import Node
from cordwood.peers.calls import WRITE_TOMBSTONES, TombstonesRequest
from cordwood.records import Eraser, HashedKeys, admit, decode_batches, encode_batch
from cordwood.records.values import DIGEST_BYTES
from cordwood.replica.replica import Replica
from cordwood.storage import LogView
from cordwood_client.errors import CordwoodError, LeaderNotAvailable, RequestTimedOut, error_named
from cordwood_client.key_hash import partition_for_key

_BATCH_BYTES = 16 << 10
_RECORD_OVERHEAD_BYTES = 16
_COMMIT_SECONDS = 30


class Tombstones:
    def __init__(self, node: Node) -> None:
        self._node = node
        node.peers.serve(WRITE_TOMBSTONES, self._write_here)

    async def write(self, topics: Sequence[TopicMetadata], keys: list[bytes], *, by_hash: bool) -> int:
        """Return how many were written. With `by_hash` each key gets one even if it has no record left."""
        node, by_leader = self._node, dict[int, list[tuple[str, int]]]()
        try:
            for partition in (each for topic in topics for each in topic.partitions):
                if node.metadata.exists(partition):
                    if (leader := node.metadata.state(partition).leader) is None:
                        raise LeaderNotAvailable(f"{node.metadata.label(partition)} has no leader.")
                    by_leader.setdefault(leader, []).append(partition)
            calls = (
                node.peers.call_while_alive(leader, WRITE_TOMBSTONES, TombstonesRequest(keys, led, by_hash))
                for leader, led in by_leader.items()
            )
            return sum(await asyncio.gather(*calls))
        except CordwoodError as error:
            message = f"Nothing was erased, since not every tombstone could be written: {error}"
            raise error_named(error.name, f"{message} Try again, or erase without tombstones.") from None

    async def _write_here(self, request: TombstonesRequest) -> int:
        node, written = self._node, 0
        await node.refresh()
        salt = node.env.random.randbytes(DIGEST_BYTES)
        eraser = Eraser(await node.env.threads.run(HashedKeys.of, salt, request.keys))
        homes: dict[int, dict[int, set[bytes]]] = {}
        for partition in filter(node.metadata.exists, map(PartitionId._make, request.partitions)):
            count = len(node.metadata.topics_by_id[partition.topic_id].assignment)
            replica = node.replicas.leader(partition)
            if request.by_hash and count not in homes:
                homes[count] = await node.env.threads.run(_by_partition, request.keys, count)
            keys = homes.get(count, {}).get(partition.partition, set())
            if len(keys) < len(request.keys):
                keys = keys | await replica.examine(partial(_keys_held, eraser, request.keys))
            await self._append(replica, sorted(keys))
            written += len(keys)
        return written

    async def _append(self, replica: Replica, keys: Sequence[bytes]) -> None:
        now_ms, end_offset = self._node.clock.now_ms(), 0
        size = min(
            _BATCH_BYTES, replica.log.config.max_message_bytes // 2, replica.log.config.segment_bytes // 2
        )
        for run in _runs(keys, size):
            batch = encode_batch([(key, None, None, None) for key in run], now_ms=now_ms)
            end_offset = replica.append(
                admit(batch, replica.log.admission_rules, now_ms), needs_quorum=True
            ).next_offset
        if keys and (commit := replica.committed(end_offset)):
            try:
                await asyncio.wait_for(commit, _COMMIT_SECONDS)
            except TimeoutError:
                raise RequestTimedOut(
                    f"The replicas of {replica.log.name} did not copy them in time."
                ) from None


def _by_partition(keys: Collection[bytes], count: int) -> dict[int, set[bytes]]:
    homes: dict[int, set[bytes]] = {}
    for key in keys:
        homes.setdefault(partition_for_key(key, count), set()).add(key)
    return homes


def _keys_held(eraser: Eraser, keys: Collection[bytes], view: LogView) -> set[bytes]:
    wanted, found = set(keys), set[bytes]()
    for chunk in view.batches(0, view.end_offset):
        if eraser.erase(chunk.data).records_removed:
            found |= wanted.intersection(row[2] for row in decode_batches(chunk.data)[0])
    return found


def _runs(keys: Sequence[bytes], max_bytes: int) -> Iterator[list[bytes]]:
    run: list[bytes] = []
    size = 0
    for key in keys:
        if run and size + len(key) + _RECORD_OVERHEAD_BYTES > max_bytes:
            yield run
            run, size = [], 0
        run.append(key)
        size += len(key) + _RECORD_OVERHEAD_BYTES
    if run:
        yield run
