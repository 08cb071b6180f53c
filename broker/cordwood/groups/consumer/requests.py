"""What a heartbeat must and must not say, whatever the state of its group."""

from cordwood.config.groups import GroupConfig
from cordwood.groups.consumer.assignors import offered
from cordwood.groups.messages import JOINING, LEAVING_FOR_NOW, HeartbeatRequest
from cordwood.protocol import wire
from cordwood_client.errors import InvalidRequest, UnsupportedAssignor


def check_heartbeat(group_id: str, request: HeartbeatRequest, config: GroupConfig) -> None:
    is_joining, names = (
        request.epoch == JOINING,
        offered(config.assignors) if request.assignor is not None else (),
    )
    texts = (
        group_id,
        request.member_id,
        request.client_id,
        request.instance_id,
        request.rack_id,
        request.regex,
    )
    for is_wrong, complaint in (
        (not group_id.strip(), "GroupId can't be empty."),
        (not request.member_id.strip(), "MemberId can't be empty."),
        ("" in (request.instance_id, request.rack_id), "InstanceId and RackId may be null, but not empty."),
        (request.epoch < LEAVING_FOR_NOW, "MemberEpoch is invalid."),
        (request.epoch == LEAVING_FOR_NOW and not request.instance_id, "InstanceId can't be null."),
        (
            is_joining and request.rebalance_timeout_ms < 0,
            "RebalanceTimeoutMs must be provided in first request.",
        ),
        (is_joining and request.owned != set(), "TopicPartitions must be empty when (re-)joining."),
        (
            is_joining and request.topics is None and request.regex is None,
            "Name topics or a pattern when joining.",
        ),
        (
            not all(map(wire.fits_string, filter(None, texts))),
            f"A name has over {wire.MAX_STRING_BYTES:,} bytes.",
        ),
    ):
        if is_wrong:
            raise InvalidRequest(complaint)
    if request.assignor is not None and request.assignor not in names:
        raise UnsupportedAssignor(
            f"ServerAssignor {request.assignor[:200]} is not supported. Use one of: {', '.join(names)}."
        )
