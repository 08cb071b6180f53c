"""A connection that notes each request and lets faults strike. Used only under --allow-faults."""

import asyncio
from collections.abc import Iterator
from contextlib import suppress

from cordwood.kafka import dispatch
from cordwood.kafka.api import Api, Call, Later, Reply, framed_reply, request_in
from cordwood.kafka.connection import Connection
from cordwood.kafka.dispatch import Started
from cordwood.kafka.error_replies import error_reply
from cordwood.kafka.frames import ReadSpace
from cordwood.kafka.metadata import cluster_fields
from cordwood.kafka.produce import PendingReply
from cordwood.kafka.session import Session
from cordwood.protocol.codec import Message
from cordwood.protocol.messages import layout_of
from cordwood.protocol.wire import BadRequest, Reader
from cordwood.service import Service
from cordwood.service.faults import Fault, Kind, SeenRequest, without_bytes
from cordwood_client.errors import UnknownTopicId

_MAX_KEPT_ITEMS = 200
_TOPIC_RESOURCE = 2
_GROUP_ERRORS_SINCE = 2
_BY_PARTITION_ALONE = ("fetch", "metadata")
"""Clients take an error of the whole reply for a broken session or cluster."""


class FaultyConnection(Connection):
    def __init__(
        self, transport: asyncio.Transport, service: Service, session: Session, space: ReadSpace
    ) -> None:
        super().__init__(transport, service, session, space)
        self._struck: dict[int | None, Fault] = {}
        """Those that will act on a reply, by its correlation id."""

    def _start(self, frame: memoryview) -> None:
        if self._hold or not self._is_refused(frame):  # A request that was held has been met before.
            super()._start(frame)

    def _is_refused(self, frame: memoryview) -> bool:
        service, session, reader = self._service, self._session, Reader(frame)
        if session.bare_tokens or service.faults is None:
            return False
        api, version, correlation_id = dispatch.read_header(reader, service, session)
        if version not in api.versions:
            return False
        try:
            call = Call(service, session, version, reader.nullable_string() or "")
            request = request_in(reader, layout_of(api.name, version))
        except BadRequest:
            return False
        kept = without_bytes(request) if reader.items <= _MAX_KEPT_ITEMS else {}
        assert isinstance(kept, dict)
        if api.name == "fetch" and request.get("session_epoch", 0) > 0:
            request["topics"] = _in_session(session, request["topics"])
        topics = sorted({*_topics_in(request, service)})
        user = session.account.name if session.account else None
        group = next(iter(request.get("groups") or [request]))
        group = group.get("group_id") if isinstance(group, dict) else group
        seen = SeenRequest(api.title, version, call.client_id, user, topics, group, kept)
        fault = service.faults.meet(seen, can_fail=bool(topics) or api.name not in _BY_PARTITION_ALONE)
        if fault and fault.kind == Kind.ERROR:
            self._start_gathered()
            refusal = _refusal(call, api, request, fault)
            self._answer(Started(correlation_id, refusal, api.start is None, only_waits=True))
        elif fault:
            self._struck[correlation_id] = fault
        return bool(fault and fault.kind == Kind.ERROR)

    def _answer(self, started: Started) -> None:
        async def late_or_never() -> Reply:
            assert fault
            ready = await _when_ready(reply)
            await asyncio.sleep((fault.duration_ms or 0) / 1000)
            if fault.kind == Kind.DROP_REPLY:
                self._send_queue.flush()
                self._transport.close()
            return ready

        if fault := self._struck.pop(started.correlation_id, None):
            reply, started.reply = started.reply, late_or_never
        super()._answer(started)


async def _when_ready(reply: Reply | Later | PendingReply) -> Reply:
    if not isinstance(reply, PendingReply):
        return reply if isinstance(reply, list) else await reply()
    while awaited := reply.awaited():
        timer = asyncio.get_running_loop().call_at(reply.deadline, reply.time_out)
        await asyncio.wait([awaited])
        timer.cancel()
    return reply.reply()


def _refusal(call: Call, api: Api, request: Message, fault: Fault) -> Reply:
    error, layout = fault.as_error(), layout_of(api.name, call.version)
    if request.get("acks") == 0:
        raise BadRequest(f"a write with acks=0 failed with {error.name}")
    reply = error_reply(layout.reply_fields, request, error.code, str(error))
    if api.name in _BY_PARTITION_ALONE:
        reply["error_code"] = 0
    elif api.name == "offset_fetch" and call.version >= _GROUP_ERRORS_SINCE:
        is_of_a_partition = "TOPIC" in error.name or error.name == "UNSTABLE_OFFSET_COMMIT"
        for group in reply.get("groups", [reply]):
            if is_of_a_partition:
                group["error_code"] = 0
            else:
                group["topics"] = []
    if api.name == "fetch":
        call.session.end_fetches()
    elif api.name == "metadata":
        reply |= cluster_fields(call, request, "node_id")
    return framed_reply(api.key, layout, reply)


def _in_session(session: Session, named: list[Message]) -> list[Message]:
    """A fetch in a session also asks for the partitions that it does not name again."""
    indexes: dict[str, set[int]] = {}
    for topic, index in session.fetches.partitions if session.fetches else ():
        indexes.setdefault(topic, set()).add(index)
    for each in named:
        asked = (partition["partition"] for partition in each["partitions"])
        indexes.setdefault(each.get("topic") or each.get("topic_id") or "", set()).update(asked)
    field = "topic_id" if session.fetches and session.fetches.by_id else "topic"
    return [
        {field: topic, "partitions": [{"partition": index} for index in sorted(each)]}
        for topic, each in indexes.items()
    ]


def _topics_in(value: object, service: Service, where: str = "") -> Iterator[str]:
    is_topic = "topic" in where and "forgotten" not in where
    if isinstance(value, list):
        for each in value:
            yield from _topics_in(each, service, where)
    elif isinstance(value, str) and is_topic:
        yield value
    elif isinstance(value, dict) and is_topic:
        with suppress(UnknownTopicId):
            yield (
                value.get("name") or value.get("topic") or service.topics.name_of(value.get("topic_id") or "")
            )
    elif isinstance(value, dict):
        if value.get("resource_type") == _TOPIC_RESOURCE:
            yield value["resource_name"]
        for name, each in value.items():
            yield from _topics_in(each, service, name) if isinstance(each, list) else ()
