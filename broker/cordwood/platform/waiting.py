"""Waiting for the first of many things to change."""

import asyncio
from collections.abc import Callable


class Watchers:
    """Callbacks to run after a change, in the order in which they were added."""

    __slots__ = ("_callbacks",)

    def __init__(self) -> None:
        self._callbacks: dict[Callable[[], None], None] = {}

    def __len__(self) -> int:
        return len(self._callbacks)

    def add(self, callback: Callable[[], None]) -> None:
        self._callbacks[callback] = None

    def discard(self, callback: Callable[[], None]) -> None:
        self._callbacks.pop(callback, None)

    def notify(self) -> None:
        if self._callbacks:
            for callback in tuple(self._callbacks):
                callback()


class Waiter:
    """Start watching before looking, and no change between the look and the wait is missed."""

    __slots__ = ("_future", "_watched", "_woken")

    def __init__(self) -> None:
        self._woken = False
        self._future: asyncio.Future[None] | None = None
        self._watched: list[tuple[Watchers, Callable[[], None]]] = []

    def __enter__(self) -> "Waiter":
        return self

    def __exit__(self, *_: object) -> None:
        for watchers, watcher in self._watched:
            watchers.discard(watcher)

    def watch(self, watchers: Watchers, watcher: Callable[[], None] | None = None) -> None:
        """`watcher` is called in place of `wake`, and may call it."""
        watcher = watcher or self.wake
        watchers.add(watcher)
        self._watched.append((watchers, watcher))

    def reset(self) -> None:
        """Forget that it was woken, to wait again."""
        self._woken = False

    def wake(self) -> None:
        self._woken = True
        if self._future and not self._future.done():
            self._future.set_result(None)

    async def wait(self, seconds: float | None) -> None:
        if self._woken:
            await asyncio.sleep(0)
            return
        loop = asyncio.get_running_loop()
        self._future = loop.create_future()
        # The event loop counts in whole milliseconds, and would otherwise wake just too early.
        timer = None if seconds is None else loop.call_later(seconds + 0.001, self.wake)
        try:
            await self._future
        finally:
            if timer:
                timer.cancel()
