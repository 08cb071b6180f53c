"""Work that blocks, and every way in which a thread waits for another."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Protocol, TypeVar, TypeVarTuple

from cordwood.platform.syncer import Syncer

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")

_AHEAD = 2


class Threads(Protocol):
    def run(self, job: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        """Run a job off the event loop. It goes on to its end even if its caller is cancelled."""

    def start(self, name: str, target: Callable[[], None]) -> threading.Thread: ...
    def condition(self) -> threading.Condition: ...
    def syncer(self) -> Syncer: ...

    def sleep(self, seconds: float) -> None:
        """Not on the event loop."""

    def result(self, future: Future[T]) -> T:
        """Wait for it. Not on the event loop."""

    def ahead(self, items: Iterator[T]) -> Iterator[T]:
        """The same items, of which another core may make the next few meanwhile. Not on the event loop."""


class SystemThreads:
    def run(self, job: Callable[[*Arguments], T], *arguments: *Arguments) -> Awaitable[T]:
        return asyncio.to_thread(job, *arguments)

    def start(self, name: str, target: Callable[[], None]) -> threading.Thread:
        thread = threading.Thread(target=target, name=name, daemon=True)
        thread.start()
        return thread

    def condition(self) -> threading.Condition:
        return threading.Condition()

    def syncer(self) -> Syncer:
        return Syncer()

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds)

    def result(self, future: Future[T]) -> T:
        return future.result()

    def ahead(self, items: Iterator[T]) -> Iterator[T]:
        yield from islice(items, _AHEAD)  # Most are short, and not worth a thread.
        with ThreadPoolExecutor(1, "cordwood-read-ahead") as pool:
            coming = deque(pool.submit(list, islice(items, 1)) for _ in range(_AHEAD))
            while made := coming.popleft().result():
                coming.append(pool.submit(list, islice(items, 1)))
                yield from made
