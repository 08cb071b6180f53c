"""Electing leaders by hand (KIP-460)."""

from cordwood.kafka.api import Call, error_fields, handles
from cordwood.protocol.codec import Message
from cordwood_client.errors import CordwoodError, InvalidRequest

_PREFERRED, _UNCLEAN = 0, 1


@handles("elect_leaders", key=43, versions=(0, 2))
async def elect_leaders(call: Call, request: Message) -> Message:
    asked, kind, code = request["topic_partitions"], request.get("election_type", _PREFERRED), 0
    named = (
        None if asked is None else [(each["topic"], index) for each in asked for index in each["partitions"]]
    )
    try:
        if kind not in (_PREFERRED, _UNCLEAN):
            raise InvalidRequest(f"Unknown election type {kind}. Ask for a preferred or an unclean one.")
        outcomes = await call.service.topics.elect(call.principal, named, unclean=kind == _UNCLEAN)
    except CordwoodError as error:
        outcomes, code = dict.fromkeys(named or (), error), error.code
    by_topic: dict[str, list[Message]] = {}
    for (topic, index), failure in outcomes.items():
        by_topic.setdefault(topic, []).append(
            {"partition_id": index, **(error_fields(failure) if failure else {})}
        )
    results = [{"topic": topic, "partition_result": each} for topic, each in by_topic.items()]
    return {"error_code": code, "replica_election_results": results}
