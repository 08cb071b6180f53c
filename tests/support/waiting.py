"""Bounded waits for a condition. The bounds are generous: they catch hangs, and measure nothing."""

import asyncio
import inspect
import time

PATIENCE_SECONDS = 60


def eventually(probe, seconds=PATIENCE_SECONDS):
    """Call `probe` until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        time.sleep(0.05)
    return result


async def until(probe, seconds=PATIENCE_SECONDS):
    """The same for a coroutine, with a probe that may be one too."""
    deadline = time.monotonic() + seconds
    while True:
        result = probe()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        await asyncio.sleep(0.02)
