"""Work that blocks, and every way in which a thread waits for another."""

import asyncio
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import Future
from typing import Protocol, TypeVar, TypeVarTuple

from cordwood.platform.syncer import Syncer

T = TypeVar("T")
Arguments = TypeVarTuple("Arguments")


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
