"""Describing and altering the settings of topics and brokers."""

import re
from collections import Counter
from collections.abc import Callable

from cordwood.config import ConfigChange, ConfigDescription, Operation, apply_changes
from cordwood.kafka.api import Call, error_fields, handles
from cordwood.protocol.codec import Message
from cordwood.service.settings import Edit
from cordwood_client.errors import CordwoodError, InvalidRequest

_TOPIC, _BROKER = 2, 4
_TYPES = {"boolean": 1, "string": 2, "int": 3, "long": 5, "double": 6, "list": 7, "password": 9}
_BROKER_ID = re.compile(r"-?[0-9]{1,10}")


@handles("describe_configs", key=32, versions=(1, 4))
async def describe_configs(call: Call, request: Message) -> Message:
    settings, results = call.service.settings, []
    synonyms, documented = request["include_synonyms"], request.get("include_documentation", False)
    async for (kind, name), resource in call.service.yielding(_distinct(request).items()):
        try:
            entries = await (
                settings.describe_topic(call.principal, name)
                if kind == _TOPIC
                else settings.describe_broker(call.principal, _broker_id(kind, name))
            )
            keys = set(resource["configuration_keys"] or ())
            fields: Message = {
                "configs": [
                    entry_fields(entry, synonyms=synonyms, documented=documented)
                    for entry in entries
                    if not keys or entry.name in keys
                ]
            }
        except CordwoodError as error:
            fields = error_fields(error)
        results.append({"resource_type": kind, "resource_name": name, **fields})
    return {"results": results}


@handles("alter_configs", key=33, versions=(0, 2))
async def alter_configs(call: Call, request: Message) -> Message:
    return await _alter(call, request, _replacement)


@handles("incremental_alter_configs", key=44, versions=(0, 1))
async def incremental_alter_configs(call: Call, request: Message) -> Message:
    return await _alter(call, request, _changes)


def entry_fields(entry: ConfigDescription, *, synonyms: bool = False, documented: bool = False) -> Message:
    return {
        "name": entry.name,
        "value": entry.value,
        "read_only": entry.read_only,
        "config_source": entry.source,
        "is_sensitive": entry.sensitive,
        "config_type": _TYPES[entry.type],
        "synonyms": [
            {"name": each.name, "value": each.value, "source": each.source}
            for each in entry.synonyms
            if synonyms
        ],
        "documentation": entry.documentation if documented else None,
    }


async def _alter(call: Call, request: Message, edit_of: Callable[[list[Message]], Edit]) -> Message:
    settings, validate_only, responses = call.service.settings, request["validate_only"], []
    mentions = Counter(map(_identity, request["resources"]))
    async for (kind, name), resource in call.service.yielding(_distinct(request).items()):
        fields = {}
        try:
            if mentions[kind, name] > 1:
                raise InvalidRequest("Each resource must appear at most once.")
            edit = edit_of(resource["configs"])
            if kind == _TOPIC:
                await settings.alter_topic(call.principal, name, edit, validate_only=validate_only)
            else:
                await settings.alter_broker(
                    call.principal, _broker_id(kind, name), edit, validate_only=validate_only
                )
        except CordwoodError as error:
            fields = error_fields(error)
        responses.append({"resource_type": kind, "resource_name": name, **fields})
    return {"responses": responses}


def _replacement(configs: list[Message]) -> Edit:
    # Taken as changes to nothing, so that repeated keys and null values are refused by the same rules.
    return apply_changes(
        {}, [ConfigChange(each["name"], Operation.SET, each["value"]) for each in configs], topic=True
    )


def _changes(configs: list[Message]) -> Edit:
    try:
        return [
            ConfigChange(each["name"], Operation(each["config_operation"]), each["value"]) for each in configs
        ]
    except ValueError:
        raise InvalidRequest("Unknown config operation. Use SET, DELETE, APPEND or SUBTRACT.") from None


def _identity(resource: Message) -> tuple[int, str]:
    return resource["resource_type"], resource["resource_name"]


def _distinct(request: Message) -> dict[tuple[int, str], Message]:
    return {_identity(resource): resource for resource in request["resources"]}


def _broker_id(kind: int, name: str) -> int | None:
    """None stands for the defaults of all brokers."""
    if kind != _BROKER:
        raise InvalidRequest(f"Unsupported resource type: {kind}. Only topics and brokers have settings.")
    if name and not _BROKER_ID.fullmatch(name):
        raise InvalidRequest(f"Broker id must be an integer, but it is: {name[:40]}")
    return int(name) if name else None
