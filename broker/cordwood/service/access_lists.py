"""Listing, adding and removing the entries of the access lists."""

import asyncio
import logging
from collections.abc import Collection
from functools import partial

from cordwood.metadata import keys
from cordwood.metadata.tables import Table
from cordwood.node.node import Node
from cordwood.service.access import CLUSTER, AclOperation, Principal, authorize
from cordwood.service.access.acls import AccessLists, check_acl, check_filter, selects
from cordwood_client.acl import Acl, AclFilter
from cordwood_client.errors import SecurityDisabled

logger = logging.getLogger(__name__)

MAX_ACLS = 50_000
_PER_COMMIT = 100
_PER_TURN = 2000


class Acls:
    def __init__(self, node: Node) -> None:
        config = node.static_config
        self._node = node
        self.lists = AccessLists(config) if config.authorizer_class_name else None
        self._table = Table(node.metadata, keys.ACLS, MAX_ACLS, self._note)
        if self._table.rows and not self.lists:
            logger.warning(
                "The cluster has access lists, but without authorizer.class.name they bind nobody here"
            )

    async def describe(self, principal: Principal, wanted: AclFilter) -> list[Acl]:
        self.require(principal, AclOperation.DESCRIBE)
        await self._node.refresh()
        return await self._select(wanted)

    async def create(self, principal: Principal, acls: Collection[Acl]) -> None:
        self.require(principal, AclOperation.ALTER)
        for acl in acls:
            check_acl(acl)
        await self._store(principal, list(acls), keep=True)

    async def delete(self, principal: Principal, wanted: AclFilter) -> list[Acl]:
        self.require(principal, AclOperation.ALTER)
        await self._node.metadata.store.catch_up()
        await self._store(principal, found := await self._select(wanted), keep=False)
        return found

    def require(self, principal: Principal, operation: AclOperation) -> None:
        authorize(principal, operation, CLUSTER)
        if not self.lists:
            raise SecurityDisabled(
                "No Authorizer is configured on the broker. Start every broker with "
                "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer."
            )

    async def _select(self, wanted: AclFilter) -> list[Acl]:
        check_filter(wanted)
        rows, found = list(self._table.rows.values()), list[Acl]()
        for at in range(0, len(rows), _PER_TURN):
            found += filter(partial(selects, wanted), map(Acl._make, rows[at : at + _PER_TURN]))
            await asyncio.sleep(0)
        return sorted(found)

    async def _store(self, principal: Principal, acls: list[Acl], *, keep: bool) -> None:
        # A failure midway must not leave more allowed than before or after.
        acls = sorted(acls, key=lambda each: (each.permission == "ALLOW") == keep)
        for at in range(0, len(acls), _PER_COMMIT):
            turn = acls[at : at + _PER_COMMIT]
            rows = {self._table.key(each): list(each) if keep else None for each in turn}
            await self._node.amend(partial(self._table.changing, rows))
            for acl in turn:
                logger.info("%s %r, for %s", "Added" if keep else "Removed", acl, principal.description)

    def _note(self, old: list[str] | None, new: list[str] | None) -> None:
        if self.lists:
            self.lists.replace(*(Acl._make(each) if each else None for each in (old, new)))
