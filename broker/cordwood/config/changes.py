"""Incremental changes to a set of overrides."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum

from cordwood.config.table import BROKER, TOPIC
from cordwood.config.values import Type, quoted, render
from cordwood_client.errors import InvalidConfig, InvalidRequest


class Operation(IntEnum):
    SET = 0
    DELETE = 1
    APPEND = 2
    SUBTRACT = 3


@dataclass(frozen=True, slots=True)
class ConfigChange:
    key: str
    operation: Operation
    value: str | None = None


def apply_changes(
    current: Mapping[str, str], changes: Sequence[ConfigChange], *, topic: bool
) -> dict[str, str]:
    """The overrides that would result. They have yet to pass `check_topic` or `check_broker`."""
    if len({change.key for change in changes}) < len(changes):
        raise InvalidRequest("Error due to duplicate config keys. Name each key once.")
    if nulls := [c.key for c in changes if c.value is None and c.operation != Operation.DELETE]:
        raise InvalidRequest(
            f"Null value not supported for : {quoted(', '.join(nulls))}. Give a value, or delete the key."
        )
    result = dict(current)
    for change in changes:
        if change.value is None or change.operation == Operation.DELETE:
            result.pop(change.key, None)
        elif change.operation == Operation.SET:
            result[change.key] = change.value
        else:
            items, operand = _items(change, current, topic), change.value.split(",")
            if change.operation == Operation.APPEND:
                result[change.key] = ",".join(dict.fromkeys([*items, *operand]))
            else:
                result[change.key] = ",".join(item for item in items if item not in operand)
    return result


def _items(change: ConfigChange, current: Mapping[str, str], topic: bool) -> list[str]:
    row = (TOPIC if topic else BROKER).get(change.key)
    if row is None or row.type is not Type.LIST:
        verb, key = Operation(change.operation).name, quoted(change.key)
        complaint = (
            f"Can't {verb} to key {key} because its type is not LIST"
            if topic
            else f"Config value {verb.lower()} is not allowed for config key: {key}"
        )
        raise InvalidConfig(f"{complaint}. Set the whole value instead.")
    # As in Kafka, a list starts from the built-in default, and not from the value that the broker supplies.
    return [item for item in current.get(change.key, render(row.default or ())).split(",") if item]
