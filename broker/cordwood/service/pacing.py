"""Keeps a request with many items from holding the event loop."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from cordwood.platform import Clock

T = TypeVar("T")

_TURN_SECONDS = 0.002


async def paced(items: Iterable[T], clock: Clock) -> AsyncIterator[T]:
    pause_at = clock.monotonic() + _TURN_SECONDS
    for item in items:
        if clock.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = clock.monotonic() + _TURN_SECONDS
        yield item
