"""Lets acknowledged writes become committed, for operations that must take them into account."""

import asyncio
from collections.abc import Iterable

from cordwood.replica.replica import Replica


async def await_commits(replicas: Iterable[Replica], seconds: float) -> None:
    """The high watermark trails a write that was answered with acks=1. Gives up quietly after `seconds`."""
    behind = (each for each in replicas if each.leadership and each.log.high_watermark < each.log.end_offset)
    await asyncio.gather(*(each.await_commit(each.log.end_offset, seconds) for each in behind))
