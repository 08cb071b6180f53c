"""The console consumer's stand-ins for the formatters that ship with Kafka."""

from collections.abc import Callable
from functools import partial

from cordwood_client.errors import InvalidConfig
from cordwood_client.model import Record
from cordwood_client.tools import coordinator_records as records
from cordwood_client.tools.arguments import notice
from cordwood_client.tools.deserializers import ships_with_kafka

Formatter = Callable[[Record], bytes]


def formatter_for(java_class: str) -> Formatter | None:
    """None for the default, which `--property` shapes."""
    name = java_class.replace("$", ".").rpartition(".")[2].removesuffix("MessageFormatter")
    before_kafka_4 = java_class.startswith("kafka.coordinator.")
    if name in ("Default", "Logging"):
        return None
    if name == "NoOp":
        return lambda _: b""
    if name in ("Offsets", "GroupMetadata", "TransactionLog"):
        return _coordinator_formatter(name, before_kafka_4)
    if not ships_with_kafka(java_class):
        raise InvalidConfig(f"Cannot load the Java class {java_class}. Use --property to shape the output.")
    notice(f"Note: {java_class} has no effect in Cordwood; records are printed as they are stored.")
    return None


def _coordinator_formatter(name: str, before_kafka_4: bool) -> Formatter:
    def as_json(kind: records.Kind, ending: str, record: Record) -> bytes:
        if (decoded := records.decode(kind, record.key, record.value)) is None:
            return b""
        value = decoded.value and {"version": decoded.version, "data": decoded.value}
        return (
            records.as_json({"key": {"type": kind.type, "data": decoded.key}, "value": value}) + ending
        ).encode()

    def offset_as_text(record: Record) -> bytes:
        if (decoded := records.decode(records.OFFSET, record.key, record.value)) is None:
            return b""
        text = "NULL"
        if value := decoded.value:
            epoch, expiry = value.get("leaderEpoch", -1), value.get("expireTimestamp", -1)
            text = (
                f"OffsetAndMetadata(offset={value['offset']}, "
                f"leaderEpoch=Optional{'.empty' if epoch < 0 else f'[{epoch}]'}, "
                f"metadata={value['metadata']}, commitTimestamp={value['commitTimestamp']}, "
                f"expireTimestamp={'None' if expiry < 0 else f'Some({expiry})'})"
            )
        return f"[{','.join(map(str, decoded.key.values()))}]::{text}\n".encode()

    if before_kafka_4 and name == "Offsets":
        return offset_as_text
    if before_kafka_4:
        notice(f"Note: {name}MessageFormatter prints JSON, as it does since Kafka 4.")
    kinds = {"Offsets": records.OFFSET, "GroupMetadata": records.GROUP, "TransactionLog": records.TRANSACTION}
    return partial(as_json, kinds[name], "\n" if before_kafka_4 else "")  # Kafka 4 ends no line.
