"""The reply to any request that is refused as a whole, worked out from the layout of its reply."""

from collections.abc import Iterator, Sequence

from cordwood.protocol.codec import Field, Message

# For an array of a reply: those of the request that it answers, if not the one of its own name.
_ANSWERS = {
    "responses": ("topic_data", "topics", "topic_names", "resources"),
    "results": ("resources", "topics", "groups_names", "creations", "users", "deletions", "upsertions"),
    "partition_responses": ("partition_data",),
    "partitions": ("partition_indexes",),
    "coordinators": ("coordinator_keys",),
    "groups": ("group_ids",),
    "filter_results": ("filters",),
    "results_by_topic_v3_and_below": ("v3_and_below_topics",),
    "results_by_transaction": ("transactions",),
    "topic_results": ("topics",),
    "results_by_partition": ("partitions",),
    "transaction_states": ("transactional_ids",),
    "replica_election_results": ("topic_partitions",),
    "partition_result": ("partitions",),
}
_SAME_MEANING = (("name", "topic", "user"), ("index", "partition", "partition_index", "partition_id"))
_ECHOED = (
    "topic_id",
    "group_id",
    "member_id",
    "group_instance_id",
    "transactional_id",
    "producer_id",
    "entity",
)
_RESOURCE = ("resource_type", "resource_name")
_UNKNOWN = (
    "offset",
    "watermark",
    "append_time",
    "timestamp",
    "epoch",
    "node_id",
    "port",
    "generation_id",
    "producer_id",
)


def error_reply(fields: Sequence[Field], request: Message, code: int, text: str) -> Message:
    """Each topic, partition or group of the request gets the error, and so does the whole."""
    reply: Message = {}
    for field in fields:
        name, inner = field.name, field.type
        if name.endswith("error_code") and field.tag is None:
            reply[name] = code
        elif name == "error_message":
            reply[name] = text
        elif isinstance(inner, list) and field.is_array and _has_error(inner):
            reply[name] = [error_reply(inner, each, code, text) for each in _asked(name, inner, request)]
        elif found := [request[each] for each in _sources(name) if each in request]:
            reply[name] = found[0]
        elif name.endswith(_UNKNOWN) and field.tag is None:
            reply[name] = -1
    return reply


def _has_error(fields: Sequence[Field]) -> bool:
    return any(
        each.name.endswith("error_code") or (isinstance(each.type, list) and _has_error(each.type))
        for each in fields
    )


def _sources(name: str) -> Sequence[str]:
    own = (name,) if name in (*_ECHOED, *_RESOURCE, "key") else ()
    return next((each for each in _SAME_MEANING if name in each), own)


def _asked(name: str, inner: Sequence[Field], request: Message) -> Iterator[Message]:
    """An item that is only a name or a number becomes the first field that can hold it."""
    for source in (name,) if name in request else _ANSWERS.get(name, ()):
        for item in request.get(source) or ():
            kind = "string" if isinstance(item, str) else "int32"
            plain = (each.name for each in inner if each.type == kind and each.name != "error_message")
            yield item if isinstance(item, dict) else {next(plain, ""): item}
