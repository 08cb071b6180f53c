"""The APIs of client quotas (KIP-546)."""

from cordwood.kafka.api import Call, error_fields, handles, outcome_of
from cordwood.protocol.codec import Message
from cordwood.service.quotas import CLIENT_ID, USER, Entity
from cordwood_client.errors import CordwoodError, InvalidRequest, UnsupportedVersion

_EXACT, _DEFAULT, _ANY = range(3)


@handles("describe_client_quotas", key=48, versions=(0, 1))
async def describe_client_quotas(call: Call, request: Message) -> Message:
    wanted = {each["entity_type"]: each for each in request["components"]}

    def is_selected(entity: Entity) -> bool:
        return (not request["strict"] or entity.keys() == wanted.keys()) and all(
            kind in entity and (each["match_type"] == _ANY or entity[kind] == each["match"])
            for kind, each in wanted.items()
        )

    try:
        quotas = await call.service.quotas.describe(call.principal)
        if not wanted.keys() <= {USER, CLIENT_ID, "ip"}:
            raise UnsupportedVersion(f"Unsupported entity type. Use {USER} or {CLIENT_ID}.")
        if len(wanted) < len(request["components"]) or not all(map(_is_valid, wanted.values())):
            raise InvalidRequest("Name each entity type once, with a name only for an exact match.")
    except CordwoodError as error:
        return {**error_fields(error), "entries": None}
    entries = [
        {
            "entity": [{"entity_type": kind, "entity_name": name} for kind, name in entity.items()],
            "values": [{"key": key, "value": rate} for key, rate in rates.items()],
        }
        for entity, rates in quotas
        if is_selected(entity)
    ]
    return {"entries": entries}


@handles("alter_client_quotas", key=49, versions=(0, 1))
async def alter_client_quotas(call: Call, request: Message) -> Message:
    async def alter(entry: Message) -> None:
        entity = {each["entity_type"]: each["entity_name"] for each in entry["entity"]}
        changes = {each["key"]: None if each["remove"] else each["value"] for each in entry["ops"]}
        if len(entity) < len(entry["entity"]) or len(changes) < len(entry["ops"]):
            raise InvalidRequest("Name each entity type, and each quota, only once.")
        await call.service.quotas.alter(
            call.principal, entity, changes, validate_only=request["validate_only"]
        )

    entries = call.service.yielding(request["entries"])
    return {
        "entries": [{"entity": each["entity"], **await outcome_of(alter(each))} async for each in entries]
    }


def _is_valid(component: Message) -> bool:
    kind = component["match_type"]
    return kind in (_EXACT, _DEFAULT, _ANY) and (component["match"] is not None) == (kind == _EXACT)
