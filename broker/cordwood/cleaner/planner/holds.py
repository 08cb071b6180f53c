"""What a pause or a hold keeps, and when the holding groups let go of the rest."""

from cordwood.cleaner.planner.ages import offset_before, thinned, time_at
from cordwood.config import NEVER, TopicConfig
from cordwood.storage import Hold

_MAX_READ_TIMES = 200


def held_from(hold: Hold, config: TopicConfig, *, against_size: bool = False) -> int:
    """No limit removes this offset or a later one."""
    if config.removal_paused:
        return 0
    if not config.retention_hold_groups or (against_size and config.hold_gives_way):
        return NEVER
    return hold.offset if hold.is_known and hold.groups == config.retention_hold_groups else 0


def consumed_before(hold: Hold, config: TopicConfig, now_ms: int) -> int:
    """What precedes it was read by all at least `cordwood.retention.consumed.ms` ago."""
    limit_ms = config.retention_consumed_ms
    return 0 if limit_ms is None else offset_before(hold.read, now_ms - limit_ms + 1)


def consumed_ms(hold: Hold, config: TopicConfig, offset: int) -> int | None:
    """When that setting lets `offset` go. None if it is not set, or somebody has yet to read that far."""
    read_ms, limit_ms = time_at(hold.read, offset), config.retention_consumed_ms
    if read_ms is None or limit_ms is None or offset >= held_from(hold, config):
        return None
    return read_ms + limit_ms


def hold_at(before: Hold, config: TopicConfig, offset: int, slowest: str, at_ms: int, start: int) -> Hold:
    """The groups had all committed up to `offset` by `at_ms`. It may be lower than before, after a reset."""
    groups = config.retention_hold_groups
    read = before.read if before.groups == groups else ()
    earlier = tuple(each for each in read if each[0] < offset)
    known_ms = time_at(read, offset - 1)
    at_ms = max([at_ms, *(each[1] for each in earlier[-1:])]) if known_ms is None else known_ms
    if config.retention_consumed_ms is None:
        earlier = ()
    return Hold(groups, True, offset, slowest, thinned((*earlier, (offset, at_ms)), start, _MAX_READ_TIMES))
