"""A group's state and members, through any broker. Clients ask the coordinator; a page cannot."""

from typing import Any

from cordwood.groups.consumer_protocol import CONSUMER, assigned_partitions
from cordwood.groups.messages import ConsumerGroupView
from cordwood.metadata.cache import OFFSETS_TOPIC
from cordwood.node.node import Node
from cordwood.peers.calls import DESCRIBE_GROUP
from cordwood.service.access import ANONYMOUS, AclOperation, Principal, Resource, authorize, may_see
from cordwood.service.groups import Groups
from cordwood_client.errors import CoordinatorNotAvailable, GroupIdNotFound

_PEER_SECONDS = 2


class Members:
    def __init__(self, node: Node, groups: Groups) -> None:
        self._node, self._groups = node, groups
        node.peers.serve(DESCRIBE_GROUP, self._describe_here)

    async def of_group(self, principal: Principal, group_id: str) -> dict[str, Any]:
        authorize(principal, AclOperation.DESCRIBE, Resource.group(group_id))
        metadata = self._node.metadata
        if OFFSETS_TOPIC not in metadata.topics:  # Asking for its coordinator would create that.
            raise GroupIdNotFound("There are no groups yet.")
        index = await self._groups.partition_of(group_id)
        if (coordinator := metadata.state(metadata.partition(OFFSETS_TOPIC, index)).leader) is None:
            raise CoordinatorNotAvailable(
                "The group has no coordinator. Check that the brokers and etcd run."
            )
        found = await self._node.peers.call(coordinator, DESCRIBE_GROUP, group_id, seconds=_PEER_SECONDS)
        for member in found["members"]:
            member["partitions"] = [
                each for each in member["partitions"] if may_see(principal, Resource.topic(each[0]))
            ]
        return found

    async def _describe_here(self, group_id: str) -> dict[str, Any]:
        view = await self._groups.describe(ANONYMOUS, group_id)
        if isinstance(view, ConsumerGroupView):
            assigned = [list(self._groups.by_name(each.assignment)) for each in view.members]
        else:
            is_readable = view.protocol_type == CONSUMER
            assigned = [assigned_partitions(each.assignment if is_readable else b"") for each in view.members]
        names = ("member_id", "instance_id", "client_id", "client_host")
        members = [
            {**{name: getattr(member, name) for name in names}, "partitions": partitions}
            for member, partitions in zip(view.members, assigned, strict=True)
        ]
        return {"state": view.state, "members": members}
