"""Fields that the routes of records, groups and transactions have in common."""

from cordwood.controller.topics import check_name
from cordwood.coordinator.machine import Partition, ProducerIdAndEpoch
from cordwood.http.bodies import INT64, Fields
from cordwood.protocol import wire
from cordwood_client.errors import InvalidRequest

PRODUCER = ("producer_id", "producer_epoch")


def producer_in(fields: Fields) -> ProducerIdAndEpoch:
    return ProducerIdAndEpoch(
        fields.number("producer_id", within=range(INT64.stop)),
        fields.number("producer_epoch", within=range(1 << 15)),
    )


def transactional_id_in(fields: Fields) -> str | None:
    name = fields.get("transactional_id", str, None)
    if name is not None and not wire.fits_string(name):
        raise InvalidRequest(f"transactional_id must be text of at most {wire.MAX_STRING_BYTES:,} bytes.")
    return name


def partition_in(entry: Fields) -> Partition:
    return entry.get("topic", str), entry.number("partition")


def checked_partition_in(entry: Fields) -> Partition:
    """For a reply that repeats the name, which must then be text that can be sent."""
    check_name(entry.get("topic", str))
    return partition_in(entry)


def partitions_in(fields: Fields) -> list[Partition]:
    items = fields.get("partitions", list)
    return [partition_in(Fields(item, ("topic", "partition"), "a partition")) for item in items]
