"""Work that runs beside requests and must outlive any one failure."""

import asyncio
import contextlib
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from cordwood_client.errors import CordwoodError

logger = logging.getLogger(__name__)

RETRY_SECONDS = 0.25


class BackgroundTasks:
    """Holds running tasks, logs the ones that fail, and cancels the rest at the end."""

    def __init__(self) -> None:
        self._running: dict[asyncio.Task[None], None] = {}

    def start(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = asyncio.create_task(work)
        self._running[task] = None
        task.add_done_callback(self._finished)
        return task

    async def cancel(self) -> None:
        while self._running:
            for task in self._running:
                # aiohttp can take a cancellation for its own timeout, if both come at once, and undo it.
                if not task.cancelling():
                    task.cancel()
            await asyncio.wait(self._running, timeout=RETRY_SECONDS)

    def _finished(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        if not task.cancelled() and task.exception():
            logger.error("A background task failed", exc_info=task.exception())


class Reconciler:
    """Runs `work` after each `request`, never twice at once, and again after a pause if it fails."""

    def __init__(self, name: str, work: Callable[[], Awaitable[None]]) -> None:
        self._name = name
        self._work = work
        self._wanted = asyncio.Event()
        self._waiting: list[asyncio.Future[None]] = []

    def request(self) -> None:
        self._wanted.set()

    async def done(self) -> None:
        """Request a run, and wait until it has ended, however it did."""
        self._waiting.append(future := asyncio.get_running_loop().create_future())
        self.request()
        await future

    async def run(self, period: Callable[[], float | None] = lambda: None) -> None:
        """`period` gives the longest pause between runs, in seconds."""
        complaint = None
        while True:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(RETRY_SECONDS if complaint else period()):
                    await self._wanted.wait()
            self._wanted.clear()
            waiting, self._waiting = self._waiting, []
            try:
                await self._work()
                complaint = None
            except Exception as error:
                if complaint != str(error):
                    expected = isinstance(error, CordwoodError | OSError)
                    logger.warning(
                        "%s failed, and will be retried: %s", self._name, error, exc_info=not expected
                    )
                complaint = str(error) or repr(error)
            finally:
                for future in waiting:
                    if not future.done():
                        future.set_result(None)
