"""Keeps a request with many items from holding the event loop."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

T = TypeVar("T")

_TURN_SECONDS = 0.002


async def paced(items: Iterable[T]) -> AsyncIterator[T]:
    """The items of a request, with pauses for other clients if there are many."""
    pause_at = time.monotonic() + _TURN_SECONDS
    for item in items:
        if time.monotonic() > pause_at:
            await asyncio.sleep(0)
            pause_at = time.monotonic() + _TURN_SECONDS
        yield item
