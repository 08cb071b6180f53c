"""The part of `Admin` that deals with access lists, users and quotas. docs/access.md has the rules."""

from abc import ABC
from collections.abc import Iterable, Mapping
from urllib.parse import urlencode

from cordwood_client.acl import Acl, AclFilter
from cordwood_client.admin.insight import InsightOperations
from cordwood_client.model import Reply
from cordwood_client.transport.coordinator import path_of
from cordwood_client.transport.http import Request

Entity = Mapping[str, str | None]
"""A `user`, a `client-id` or both. None is the default of its kind."""

_ALL = AclFilter()


class AccessOperations(InsightOperations, ABC):
    async def list_acls(self, wanted: AclFilter = _ALL) -> list[Acl]:
        given = {name: value for name, value in wanted._asdict().items() if value is not None}
        return _acls(await self._call(Request("GET", f"/v1/acls?{urlencode(given, errors='replace')}")))

    async def create_acls(self, acls: Iterable[Acl]) -> None:
        await self._call(Request("POST", "/v1/acls", {"acls": [each._asdict() for each in acls]}))

    async def delete_acls(self, wanted: AclFilter) -> list[Acl]:
        """Returns those that were removed."""
        return _acls(await self._call(Request("POST", "/v1/acls/delete", {"filter": wanted._asdict()})))

    async def list_users(self) -> dict[str, dict[str, int]]:
        """Those that the cluster keeps, with the iterations of each of their SCRAM mechanisms."""
        return dict((await self._call(Request("GET", "/v1/users")))["users"])

    async def set_password(
        self,
        user: str,
        password: str,
        mechanisms: Iterable[str] = ("SCRAM-SHA-256", "SCRAM-SHA-512"),
        iterations: int | None = None,
    ) -> None:
        """Adds the user if need be. The broker keeps only salted hashes."""
        body = {"set": {each: {"password": password, "iterations": iterations} for each in mechanisms}}
        await self._call(Request("PATCH", path_of("users", user), body))

    async def delete_user(self, user: str, mechanisms: Iterable[str] | None = None) -> None:
        """Or only some of the user's credentials."""
        if mechanisms is None:
            mechanisms = (await self.list_users()).get(user, ["SCRAM-SHA-256"])
        await self._call(Request("PATCH", path_of("users", user), {"delete": list(mechanisms)}))

    async def list_quotas(self) -> list[tuple[dict[str, str | None], dict[str, int]]]:
        reply = await self._call(Request("GET", "/v1/quotas"))
        return [(dict(each["entity"]), dict(each["rates"])) for each in reply["quotas"]]

    async def alter_quotas(
        self, entity: Entity, rates: Mapping[str, float] | None = None, *, delete: Iterable[str] = ()
    ) -> None:
        """The rates are `producer_byte_rate` and `consumer_byte_rate`."""
        body = {"entity": dict(entity), "set": dict(rates or {}), "delete": list(delete)}
        await self._call(Request("PATCH", "/v1/quotas", body))


def _acls(reply: Reply) -> list[Acl]:
    return [Acl._make(each[name] for name in Acl._fields) for each in reply["acls"]]
