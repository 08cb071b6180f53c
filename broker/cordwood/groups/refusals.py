"""What groups of both protocols refuse in the same words."""

from cordwood_client.errors import FencedInstanceId, GroupMaxSizeReached, RebalanceInProgress, UnknownMemberId


def rebalancing(group_id: str) -> RebalanceInProgress:
    return RebalanceInProgress(f"Group {group_id!r} is rebalancing. Join again.")


def unknown(group_id: str, member_id: str) -> UnknownMemberId:
    return UnknownMemberId(
        f"Group {group_id!r} has no member {member_id[:200]!r}: it left or timed out. Join as a new one."
    )


def fenced(group_id: str, instance_id: str | None) -> FencedInstanceId:
    return FencedInstanceId(
        f"Another member of group {group_id!r} now has group.instance.id {instance_id!r}. "
        "Give each consumer its own."
    )


def outsider(group_id: str) -> UnknownMemberId:
    return UnknownMemberId(
        f"Group {group_id!r} has members, and only they may commit. Stop them first, or join it."
    )


def full(group_id: str, size: int, setting: str) -> GroupMaxSizeReached:
    return GroupMaxSizeReached(f"Group {group_id!r} has its {size} member(s). Raise the broker's {setting}.")
