"""Reads a whole log back, to find damage before a reader or an election does."""

import asyncio
import logging
from functools import partial

from cordwood.replica.replica import Replica
from cordwood.storage import DamagedLog, LogView
from cordwood_client.errors import StorageError

logger = logging.getLogger(__name__)

STEP_BYTES = 64 << 20
_STEPS_PER_SECOND = 8


async def is_sound(replica: Replica, bytes_per_second: int | None = None) -> bool:
    """Damage marks the replica, which is then copied afresh if another is in sync."""
    step_bytes = (
        min(STEP_BYTES, bytes_per_second // _STEPS_PER_SECOND + 1) if bytes_per_second else STEP_BYTES
    )
    end_offset = replica.log.end_offset  # Or a log that grows faster than it is read would never be done.
    try:
        offset: int | None = 0
        while offset is not None:
            offset, size = await replica.examine(partial(_check, offset, end_offset, step_bytes))
            if bytes_per_second:
                await asyncio.sleep(size / bytes_per_second)
    except DamagedLog as error:
        logger.error("%s", error)
    except StorageError:
        if not replica.log.failure:
            raise
    else:
        return True
    return False


def _check(offset: int, end_offset: int, step_bytes: int, view: LogView) -> tuple[int | None, int]:
    """Where to go on, if anywhere, and how much was read."""
    size = 0
    for chunk in view.batches(max(offset, view.kept_from), end_offset, min(step_bytes, 1 << 20)):
        size += len(chunk.data)
        if size >= step_bytes:
            return chunk.next_offset, size
    return None, size
