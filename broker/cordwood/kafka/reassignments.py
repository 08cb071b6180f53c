"""Moving replicas (KIP-455)."""

from collections.abc import Iterable
from itertools import groupby

from cordwood.coordinator.machine import Partition
from cordwood.kafka.api import Call, error_fields, handles
from cordwood.protocol.codec import Message
from cordwood_client.errors import CordwoodError


@handles("alter_partition_reassignments", key=45, versions=(0, 1))
async def alter_partition_reassignments(call: Call, request: Message) -> Message:
    may_resize = request.get("allow_replication_factor_change", True)
    targets = {
        (topic["name"], each["partition_index"]): each["replicas"]
        for topic in request["topics"]
        for each in topic["partitions"]
    }
    try:
        outcomes = await call.service.brokers.reassign(call.principal, targets, may_resize=may_resize)
    except CordwoodError as error:
        return error_fields(error)
    responses = _by_topic(
        (each, error_fields(failure) if failure else {}) for each, failure in outcomes.items()
    )
    return {"allow_replication_factor_change": may_resize, "responses": responses}


@handles("list_partition_reassignments", key=46, versions=(0, 0))
async def list_partition_reassignments(call: Call, request: Message) -> Message:
    try:
        states = await call.service.brokers.reassignments(call.principal)
    except CordwoodError as error:
        return error_fields(error)
    asked = {(each["name"], index) for each in request["topics"] or () for index in each["partition_indexes"]}
    rows = (
        (
            each,
            {
                "replicas": state.replicas,
                "adding_replicas": state.adding,
                "removing_replicas": state.removing,
            },
        )
        for each, state in states.items()
        if request["topics"] is None or each in asked
    )
    return {"topics": _by_topic(rows)}


def _by_topic(rows: Iterable[tuple[Partition, Message]]) -> list[Message]:
    return [
        {"name": name, "partitions": [{"partition_index": index, **fields} for (_, index), fields in run]}
        for name, run in groupby(rows, key=lambda row: row[0][0])
    ]
