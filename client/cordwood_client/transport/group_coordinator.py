"""Requests about one group's offsets and members."""

from collections.abc import Collection, Mapping

from cordwood_client.errors import OffsetOutOfRange, UnstableOffsetCommit
from cordwood_client.model import Reply, TopicPartition
from cordwood_client.transport.cluster import Cluster
from cordwood_client.transport.coordinator import Body, CoordinatorLink
from cordwood_client.transport.http import error_in

Offsets = Mapping[TopicPartition, int] | Mapping[tuple[str, int], int]


class GroupCoordinatorLink(CoordinatorLink):
    def __init__(self, cluster: Cluster, group_id: str) -> None:
        super().__init__(cluster, "groups", group_id)
        self.group_id = group_id

    async def committed(self, stable: Collection[TopicPartition] = ()) -> dict[TopicPartition, int]:
        """Waits for any open transaction that may yet set the offset of a partition in `stable`."""

        async def attempt() -> dict[TopicPartition, int]:
            reply = await self.send("GET", "/offsets")
            for partition in map(partition_in, reply["unstable"]):
                if partition in stable:
                    raise UnstableOffsetCommit(
                        f"An open transaction holds the offset of group {self.group_id!r} in {partition}. "
                        "Wait until it ends or times out."
                    )
            return {partition_in(each): each["offset"] for each in reply["offsets"]}

        return await self._cluster.retry(attempt)

    async def commit(self, offsets: Offsets, caller: Body, timeout_ms: float | None = None) -> None:
        """Keeps trying for about `timeout_ms`; by default for `default.api.timeout.ms`."""
        if negative := [offset for offset in offsets.values() if offset < 0]:
            raise OffsetOutOfRange(f"Cannot commit the offset {negative[0]}: offsets start at 0.")
        entries = [
            {"topic": topic, "partition": index, "offset": at} for (topic, index), at in offsets.items()
        ]
        body = {**caller, "offsets": entries}
        each_ms = timeout_ms and min(timeout_ms, self._cluster.request_timeout_ms)
        raise_first_refusal(
            await self._cluster.retry(lambda: self.send("POST", "/offsets", body, each_ms), timeout_ms)
        )


def partition_in(entry: Reply) -> TopicPartition:
    return TopicPartition(entry["topic"], entry["partition"])


def raise_first_refusal(reply: Reply) -> None:
    for entry in reply["partitions"]:
        if refusal := error_in(entry):
            raise refusal
