"""Lets background work have something done inside the user's poll, on the user's thread.

The start of a poll is the only moment at which all that was handed out is known to be processed. So that is
where partitions are given up, where offsets are taken for an automatic commit, and where callbacks run.
"""

import asyncio
import inspect
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial


class PollQueue:
    """`wake` interrupts a poll that is waiting."""

    def __init__(self, wake: Callable[[], None]) -> None:
        self._wake = wake
        self._asked: deque[tuple[Callable[[], object], Callable[[], object]]] = deque()
        self._unfinished: deque[tuple[Awaitable[object], Callable[[], object]]] = deque()
        self._polled_at = time.monotonic()
        self._waiting_polls = 0

    def __bool__(self) -> bool:
        return bool(self._asked or self._unfinished)

    @property
    def seconds_since_poll(self) -> float:
        return 0 if self._waiting_polls else time.monotonic() - self._polled_at

    async def take(self, call: Callable[[], object]) -> None:
        """Wait until a poll has made this call. What it raises comes out of that poll."""
        done = asyncio.Event()
        self._asked.append((call, partial(asyncio.get_running_loop().call_soon_threadsafe, done.set)))
        self._wake()
        await done.wait()

    def grant(self) -> None:
        """Note a poll, and make the call that is due. Safe on any thread."""
        self._polled_at = time.monotonic()
        if not self._asked:
            return
        call, finish = self._asked.popleft()
        result = None
        try:
            result = call()
        finally:
            if inspect.isawaitable(result):
                self._unfinished.append((result, finish))
            else:
                with suppress(RuntimeError):  # The call closed the consumer, and so its loop.
                    finish()

    async def finish(self) -> None:
        """Run a callback that turned out to be a coroutine."""
        while self._unfinished:
            result, finish = self._unfinished.popleft()
            try:
                await result
            finally:
                finish()

    @contextmanager
    def polling(self) -> Iterator[None]:
        self._waiting_polls += 1
        try:
            yield
        finally:
            self._waiting_polls -= 1
            self._polled_at = time.monotonic()
