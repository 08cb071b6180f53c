"""Looking offsets up, and deleting records up to one."""

from collections import Counter
from collections.abc import Awaitable, Callable

from cordwood.kafka.api import Call, handles
from cordwood.kafka.fetch import READ_COMMITTED
from cordwood.protocol.codec import Message
from cordwood.service.fetch import Mark
from cordwood_client.errors import (
    CordwoodError,
    InvalidRequest,
    LeaderNotAvailable,
    OffsetNotAvailable,
    UnsupportedVersion,
)

_EARLIEST_LOCAL = -4
_LATEST_TIERED, _EARLIEST_PENDING_UPLOAD = _TIERED = -5, -6
_MARK_SINCE = {
    Mark.LATEST: 0,
    Mark.EARLIEST: 0,
    Mark.MAX_TIMESTAMP: 7,
    _EARLIEST_LOCAL: 8,
    _LATEST_TIERED: 9,
    _EARLIEST_PENDING_UPLOAD: 11,
}
_OFFSET_NOT_AVAILABLE_SINCE = 5


@handles("list_offsets", key=2, versions=(1, 11))
async def list_offsets(call: Call, request: Message) -> Message:
    """A new leader gives no offset until its high watermark is current (KIP-207)."""
    mentions = Counter(
        (topic["name"], each["partition_index"])
        for topic in request["topics"]
        for each in topic["partitions"]
    )

    async def look_up(topic: str, asked: Message) -> Message:
        index, when = asked["partition_index"], asked["timestamp"]
        if mentions[topic, index] > 1:
            return {"error_code": InvalidRequest.code}
        if when < 0 and (when not in _MARK_SINCE or call.version < _MARK_SINCE[when]):
            return {"error_code": UnsupportedVersion.code}
        try:
            # Every record is local, so the marks of tiered storage need only the usual checks.
            found = await call.service.reads.offset_at(
                call.principal,
                topic,
                index,
                Mark.EARLIEST if when in (_EARLIEST_LOCAL, *_TIERED) else when,
                read_committed=request.get("isolation_level") == READ_COMMITTED,
                leader_epoch=asked.get("current_leader_epoch", -1),
            )
        except OffsetNotAvailable as error:
            return {
                "error_code": error.code
                if call.version >= _OFFSET_NOT_AVAILABLE_SINCE
                else LeaderNotAvailable.code
            }
        return found._asdict() if found and when not in _TIERED else {}

    return await _each_partition(call, request, "name", "partition_index", look_up)


@handles("offset_for_leader_epoch", key=23, versions=(2, 4))
async def offset_for_leader_epoch(call: Call, request: Message) -> Message:
    """Lets a consumer detect that the log was truncated under it (KIP-320)."""

    async def look_up(topic: str, asked: Message) -> Message:
        epoch, end_offset = call.service.reads.end_of_epoch(
            call.principal, topic, asked["partition"], asked["leader_epoch"], asked["current_leader_epoch"]
        )
        return {"leader_epoch": epoch, "end_offset": end_offset}

    return await _each_partition(call, request, "topic", "partition", look_up)


@handles("delete_records", key=21, versions=(0, 2))
async def delete_records(call: Call, request: Message) -> Message:
    async def delete(topic: str, asked: Message) -> Message:
        removals = call.service.removals
        try:
            return {
                "low_watermark": await removals.delete_records(
                    call.principal, topic, asked["partition_index"], asked["offset"]
                )
            }
        except CordwoodError as error:
            return {"low_watermark": -1, "error_code": error.code}

    return await _each_partition(call, request, "name", "partition_index", delete)


async def _each_partition(
    call: Call, request: Message, name: str, index: str, answer: Callable[[str, Message], Awaitable[Message]]
) -> Message:
    """A reply in the shape of its request. `name` and `index` are this API's words for those fields."""
    topics = []
    async for topic in call.service.yielding(request["topics"]):
        await call.service.topics.await_open((topic[name], each[index]) for each in topic["partitions"])
        partitions = []
        async for asked in call.service.yielding(topic["partitions"]):
            try:
                fields = await answer(topic[name], asked)
            except CordwoodError as error:
                fields = {"error_code": error.code}
            partitions.append({index: asked[index], **fields})
        topics.append({name: topic[name], "partitions": partitions})
    return {"topics": topics}
