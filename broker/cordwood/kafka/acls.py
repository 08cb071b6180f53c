"""The APIs of access lists."""

from collections.abc import Sequence
from itertools import groupby

from cordwood.kafka.api import Call, error_fields, handles, outcome_of
from cordwood.protocol.codec import Message
from cordwood.service.access import AclOperation
from cordwood.service.access.acls import check_acl
from cordwood_client.acl import OPERATIONS, PATTERN_TYPES, PERMISSIONS, RESOURCE_TYPES, Acl, AclFilter
from cordwood_client.errors import CordwoodError


@handles("describe_acls", key=29, versions=(1, 3))
async def describe_acls(call: Call, request: Message) -> Message:
    try:
        found = await call.service.acls.describe(call.principal, _filter(request))
    except CordwoodError as error:
        return error_fields(error)
    patterns = (list(map(_fields, run)) for _, run in groupby(sorted(found, key=_pattern), _pattern))
    return {"resources": [{**acls[0], "acls": acls} for acls in patterns]}


@handles("create_acls", key=30, versions=(1, 3))
async def create_acls(call: Call, request: Message) -> Message:
    acls = [
        Acl._make(_filter({**each, "pattern_type": each["resource_pattern_type"]}))
        for each in request["creations"]
    ]
    refused: dict[Acl, Message] = {}
    async for acl in call.service.yielding(acls):
        try:
            call.service.acls.require(call.principal, AclOperation.ALTER)
            check_acl(acl)
        except CordwoodError as error:
            refused[acl] = error_fields(error)
    stored = await outcome_of(
        call.service.acls.create(call.principal, [each for each in acls if each not in refused])
    )
    return {"results": [refused.get(each, stored) for each in acls]}


@handles("delete_acls", key=31, versions=(1, 3))
async def delete_acls(call: Call, request: Message) -> Message:
    results = []
    async for each in call.service.yielding(request["filters"]):
        try:
            deleted = await call.service.acls.delete(call.principal, _filter(each))
            results.append({"matching_acls": list(map(_fields, deleted))})
        except CordwoodError as error:
            results.append(error_fields(error))
    return {"filter_results": results}


def _filter(request: Message) -> AclFilter:
    fields = {name.removesuffix("_filter"): value for name, value in request.items()}

    def word(words: Sequence[str], name: str) -> str:
        return words[fields[name] if 0 <= fields[name] < len(words) else 0]

    return AclFilter(
        fields["principal"],
        word(OPERATIONS, "operation"),
        word(RESOURCE_TYPES, "resource_type"),
        fields["resource_name"],
        word(PATTERN_TYPES, "pattern_type"),
        word(PERMISSIONS, "permission_type"),
        fields["host"],
    )


def _pattern(acl: Acl) -> tuple[str, str, str]:
    return acl.resource_type, acl.name, acl.pattern_type


def _fields(acl: Acl) -> Message:
    return {
        "resource_type": RESOURCE_TYPES.index(acl.resource_type),
        "resource_name": acl.name,
        "pattern_type": PATTERN_TYPES.index(acl.pattern_type),
        "principal": acl.principal,
        "host": acl.host,
        "operation": OPERATIONS.index(acl.operation),
        "permission_type": PERMISSIONS.index(acl.permission),
    }
