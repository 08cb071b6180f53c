"""The APIs of SCRAM credentials."""

from collections import Counter

from cordwood.kafka.api import Call, error_fields, handles, outcome_of
from cordwood.protocol.codec import Message
from cordwood.service.access import CLUSTER, AclOperation, authorize
from cordwood.service.access.scram import DIGESTS, Credential, from_salted
from cordwood_client.errors import CordwoodError, DuplicateResource, ResourceNotFound

_MECHANISMS = dict(enumerate(DIGESTS, 1))
_NUMBERS = {name: number for number, name in _MECHANISMS.items()}


@handles("describe_user_scram_credentials", key=50, versions=(0, 0))
async def describe_user_scram_credentials(call: Call, request: Message) -> Message:
    try:
        users = await call.service.users.describe(call.principal)
    except CordwoodError as error:
        return error_fields(error)

    def described(name: str, mentions: int) -> Message:
        if mentions > 1:
            return error_fields(DuplicateResource("A request may name a user only once."))
        if name not in users:
            return error_fields(ResourceNotFound(f"User {name[:200]!r} has no credential in the cluster."))
        infos = [{"mechanism": _NUMBERS[each], "iterations": count} for each, count in users[name].items()]
        return {"credential_infos": infos}

    names = Counter([each["name"] for each in request["users"] or ()] or list(users))
    return {"results": [{"user": name, **described(name, count)} for name, count in names.items()]}


@handles("alter_user_scram_credentials", key=51, versions=(0, 0))
async def alter_user_scram_credentials(call: Call, request: Message) -> Message:
    by_user: dict[str, list[Message]] = {}
    for each in (*request["deletions"], *request["upsertions"]):
        by_user.setdefault(each["name"], []).append(each)

    async def alter(name: str, asked: list[Message]) -> None:
        authorize(call.principal, AclOperation.ALTER, CLUSTER)
        changes = {_MECHANISMS.get(each["mechanism"], ""): _credential(each) for each in asked}
        if len(changes) < len(asked) or len({"salt" in each for each in asked}) > 1:
            raise DuplicateResource("A user credential cannot be altered twice in the same request")
        await call.service.users.alter(call.principal, name, changes)

    users = call.service.yielding(by_user.items())
    return {
        "results": [{"user": name, **await outcome_of(alter(name, asked))} async for name, asked in users]
    }


def _credential(asked: Message) -> Credential | None:
    if "salt" not in asked or (mechanism := _MECHANISMS.get(asked["mechanism"])) is None:
        return None
    return from_salted(mechanism, asked["salted_password"], asked["salt"], asked["iterations"])
