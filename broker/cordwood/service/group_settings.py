"""Describing and altering the settings of groups. A group need not exist to have some."""

from typing import Any

from cordwood.config import ConfigDescription
from cordwood.config.groups import GroupConfig, check_group, describe_group, resolve_group
from cordwood.metadata import keys
from cordwood.metadata.store import Changes
from cordwood.metadata.tables import Table
from cordwood.node.node import Node
from cordwood.service.access import AclOperation, Principal, Resource, authorize, may_see, require_sign_in
from cordwood.service.access.acls import MAX_NAME_LENGTH
from cordwood.service.settings import Edit, edited
from cordwood_client.errors import InvalidRequest

MAX_GROUPS = 10_000


class GroupSettings:
    def __init__(self, node: Node) -> None:
        self._node, self._metadata = node, node.metadata
        self._overrides: dict[str, dict[str, str]] = {}
        self._table = Table(node.metadata, keys.GROUPS, MAX_GROUPS, self._note)

    def of(self, group_id: str) -> GroupConfig:
        return resolve_group(self._overrides.get(group_id, {}), self._metadata.broker_config)

    async def names(self, principal: Principal) -> list[str]:
        """Of the groups that have settings of their own."""
        require_sign_in(principal)
        await self._node.refresh()
        return sorted(each for each in self._overrides if may_see(principal, Resource.group(each)))

    async def describe(self, principal: Principal, group_id: str) -> list[ConfigDescription]:
        authorize(principal, AclOperation.DESCRIBE_CONFIGS, Resource.group(group_id))
        _check_name(group_id)
        await self._node.refresh()
        return describe_group(self._overrides.get(group_id, {}), self._metadata.layers)

    async def alter(
        self, principal: Principal, group_id: str, edit: Edit, *, validate_only: bool = False
    ) -> dict[str, str]:
        authorize(principal, AclOperation.ALTER_CONFIGS, Resource.group(group_id))
        _check_name(group_id)
        results = []

        def decide() -> Changes:
            wanted = edited(self._overrides.get(group_id, {}), edit, topic=True)
            results.append(values := check_group(wanted, self._metadata.broker_config))
            rows = self._table.changing({self._table.key(group_id): [group_id, values] if values else None})
            return {} if validate_only else rows

        await self._node.amend(decide)
        return results[-1]

    def _note(self, old: Any, new: Any) -> None:
        self._overrides.pop((new or old)[0], None)
        self._overrides.update([new] if new else [])


def _check_name(group_id: str) -> None:
    if not 0 < len(group_id) <= MAX_NAME_LENGTH:
        raise InvalidRequest(
            f"Name a group, in up to {MAX_NAME_LENGTH:,} characters. The defaults are the broker's."
        )
