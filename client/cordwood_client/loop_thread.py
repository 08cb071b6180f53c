"""An event loop on a thread of its own, on which a blocking client runs its asyncio twin."""

import asyncio
import concurrent.futures
import logging
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from cordwood_client.errors import CordwoodError
from cordwood_client.local_errors import IllegalState

T = TypeVar("T")

logger = logging.getLogger(__name__)


class LoopThread:
    """The thread starts on first use. `close` is the last thing that it runs."""

    def __init__(self, close: Callable[[], Coroutine[Any, Any, None]]) -> None:
        self._close = close
        self._lock = threading.RLock()  # The garbage collector may call `stop` at any point.
        self._running: tuple[asyncio.AbstractEventLoop, threading.Thread] | None = None
        self.stopped = False

    def run(self, coroutine: Coroutine[Any, Any, T]) -> T:
        """Wait for a coroutine's result. Ctrl-C cancels it."""
        with self._lock:
            if self.stopped or self._on_loop():
                coroutine.close()
                raise IllegalState(
                    "This client is closed. Make a new one."
                    if self.stopped
                    else "A callback cannot wait for its own client. Hand the work to another thread."
                )
            future = asyncio.run_coroutine_threadsafe(coroutine, self._started())
        try:
            return future.result()
        except concurrent.futures.CancelledError:
            raise IllegalState("The client was closed while this call was waiting.") from None
        finally:
            future.cancel()

    def stop(self) -> None:
        """Close the client if that is still to do, and end the thread."""
        with self._lock:
            if self.stopped:
                return
            self.stopped = True
        if self._running is not None:
            loop, thread = self._running
            loop.call_soon_threadsafe(loop.stop)
            if not self._on_loop():
                thread.join()

    def _on_loop(self) -> bool:
        return self._running is not None and self._running[1] is threading.current_thread()

    def _started(self) -> asyncio.AbstractEventLoop:
        if self._running is None:
            loop = asyncio.new_event_loop()
            # A daemon, or a client that was never closed would keep its program from exiting.
            thread = threading.Thread(target=self._serve, args=(loop,), name="cordwood-client", daemon=True)
            self._running = loop, thread
            thread.start()
        return self._running[0]

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        with asyncio.Runner(loop_factory=lambda: loop) as runner:
            runner.get_loop().run_forever()
            try:
                runner.run(self._close())
            except CordwoodError as error:
                logger.error("Some records were not delivered. %s", error)
