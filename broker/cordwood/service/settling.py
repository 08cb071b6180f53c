"""Lets acknowledged writes become committed, for operations that must take them into account."""

import asyncio
from collections.abc import Iterable

from cordwood.cluster import Replica


async def await_commits(replicas: Iterable[Replica], seconds: float) -> None:
    """The high watermark trails a write that was answered with acks=1. Gives up quietly after `seconds`."""
    commits = [each.committed(each.log.end_offset) for each in replicas if each.leadership]
    if waiting := [commit for commit in commits if commit]:
        await asyncio.wait(waiting, timeout=seconds)
