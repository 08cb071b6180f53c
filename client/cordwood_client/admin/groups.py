"""The part of `Admin` that deals with consumer groups."""

from collections.abc import Iterable

from cordwood_client.client import Client
from cordwood_client.model import Broker, Group, GroupListing, GroupMember, TopicPartition, from_fields
from cordwood_client.transport.group_coordinator import (
    GroupCoordinatorLink,
    Offsets,
    partition_in,
    raise_first_refusal,
)
from cordwood_client.transport.http import Request


class GroupAdmin(Client):
    async def list_groups(self) -> list[GroupListing]:
        """Every group of the cluster, by id."""
        reply = await self._cluster.retry(lambda: self._cluster.send_to_any(Request("GET", "/v1/groups")))
        return [from_fields(GroupListing, entry) for entry in reply["groups"]]

    async def describe_group(self, group_id: str) -> Group:
        reply = await GroupCoordinatorLink(self._cluster, group_id).call("GET", "")
        members = tuple(
            from_fields(
                GroupMember,
                {
                    **entry,
                    **{
                        name: tuple(map(partition_in, entry[name]))
                        for name in ("partitions", "target")
                        if name in entry
                    },
                },
            )
            for entry in reply["members"]
        )
        coordinator = from_fields(Broker, reply["coordinator"])
        return from_fields(Group, {**reply, "coordinator": coordinator, "members": members})

    async def delete_group(self, group_id: str) -> None:
        """Delete a group that has no members, with its offsets."""
        await GroupCoordinatorLink(self._cluster, group_id).call("DELETE", "")

    async def group_offsets(self, group_id: str) -> dict[TopicPartition, int]:
        """What the group has committed. Empty if there is no such group."""
        return await GroupCoordinatorLink(self._cluster, group_id).committed()

    async def alter_group_offsets(self, group_id: str, offsets: Offsets) -> None:
        """Commit offsets for a group that has no members, creating it if need be."""
        await GroupCoordinatorLink(self._cluster, group_id).commit(offsets, {})

    async def delete_group_offsets(self, group_id: str, partitions: Iterable[tuple[str, int]]) -> None:
        """Forget the group's offsets in these partitions, of topics that it is not subscribed to."""
        body = {"partitions": [TopicPartition(*each)._asdict() for each in partitions]}
        raise_first_refusal(
            await GroupCoordinatorLink(self._cluster, group_id).call("POST", "/offsets/delete", body)
        )
