"""Describing and altering the settings of topics, brokers and groups."""

import re
from collections import Counter
from collections.abc import Callable
from dataclasses import replace

from cordwood.config import ConfigChange, ConfigDescription, ConfigSource, Operation, apply_changes
from cordwood.kafka.api import Call, error_fields, handles
from cordwood.protocol.codec import Message
from cordwood.service.access import CLUSTER, AclOperation, is_authorized
from cordwood.service.settings import Edit
from cordwood_client.errors import (
    ClusterAuthorizationFailed,
    CordwoodError,
    InvalidRequest,
    UnsupportedVersion,
)

_TOPIC, _BROKER, _GROUP = 2, 4, 32
_KNOWN_KINDS = {_TOPIC, _BROKER, 8, 16, _GROUP}
"""Also loggers and client metrics, of which there are none."""
_MIN_ISR = "min.insync.replicas"
_FOR_ALL = ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG
_TYPES = {"boolean": 1, "string": 2, "int": 3, "long": 5, "double": 6, "list": 7, "password": 9}
_BROKER_ID = re.compile(r"-?[0-9]{1,10}")


@handles("describe_configs", key=32, versions=(1, 4))
async def describe_configs(call: Call, request: Message) -> Message:
    results = []
    synonyms, documented = request["include_synonyms"], request.get("include_documentation", False)
    async for (kind, name), resource in call.service.yielding(_distinct(request).items()):
        try:
            entries = await _described(call, kind, name)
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


@handles("list_config_resources", key=74, versions=(0, 1))
async def list_config_resources(call: Call, request: Message) -> Message:
    """Version 0 asks only for client metrics."""
    service, kinds = call.service, set(request.get("resource_types", [16])) or _KNOWN_KINDS
    if not is_authorized(call.principal, AclOperation.DESCRIBE_CONFIGS, CLUSTER):
        return {"error_code": ClusterAuthorizationFailed.code}
    if not kinds <= _KNOWN_KINDS:
        return {"error_code": UnsupportedVersion.code}
    names = {
        _GROUP: await service.groups.settings.names(call.principal),
        _BROKER: list(map(str, service.topics.cluster(call.session.listener).brokers)),
        _TOPIC: [each.topic.name for each in service.topics.all(call.principal)],
    }
    found = [(kind, name) for kind in names if kind in kinds for name in names[kind]]
    return {"config_resources": [{"resource_type": kind, "resource_name": name} for kind, name in found]}


async def _described(call: Call, kind: int, name: str) -> list[ConfigDescription]:
    service = call.service
    if kind == _GROUP:
        return await service.groups.settings.describe(call.principal, name)
    if kind == _TOPIC:
        return await service.settings.describe_topic(call.principal, name)
    entries = await service.settings.describe_broker(call.principal, node_id := _broker_id(kind, name))
    if node_id is None and not any(each.name == _MIN_ISR for each in entries):
        own = await service.settings.describe_broker(call.principal, service.config.node_id)
        shown = (_with_cluster_default(each) for each in own if each.name == _MIN_ISR)
        for entry in shown:
            [synonym] = (each for each in entry.synonyms if each.source is _FOR_ALL)
            entries.append(replace(entry, value=synonym.value, source=_FOR_ALL, synonyms=(synonym,)))
    return entries


def _with_cluster_default(entry: ConfigDescription) -> ConfigDescription:
    """A new Kafka cluster stores this setting as a default for all brokers, and clients expect that."""
    if entry.name != _MIN_ISR or any(each.source is _FOR_ALL for each in entry.synonyms):
        return entry
    above = [each for each in entry.synonyms if each.source < _FOR_ALL]
    below = entry.synonyms[len(above) :]
    synonyms = (*above, replace(below[0], source=_FOR_ALL), *below)
    return replace(entry, source=synonyms[0].source, synonyms=synonyms)


def entry_fields(entry: ConfigDescription, *, synonyms: bool = False, documented: bool = False) -> Message:
    entry = _with_cluster_default(entry)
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
            elif kind == _GROUP:
                await call.service.groups.settings.alter(
                    call.principal, name, edit, validate_only=validate_only
                )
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
        raise InvalidRequest(
            f"Unsupported resource type: {kind}. Only topics, brokers and groups have settings."
        )
    if name and not _BROKER_ID.fullmatch(name):
        raise InvalidRequest(f"Broker id must be an integer, but it is: {name[:40]}")
    return int(name) if name else None
