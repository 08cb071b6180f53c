"""The threads that wait for the disk. A standard executor spends more on a job's future than a sync does."""

import threading
from collections.abc import Callable
from queue import SimpleQueue

_THREADS = 16


class SyncPool:
    def __init__(self) -> None:
        self._jobs: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0

    def start(self, job: Callable[[], None]) -> None:
        """Run a job that does not raise. Call this, and later `note_finished`, on the event loop."""
        self._unfinished += 1
        if len(self._threads) < min(self._unfinished, _THREADS):
            thread = threading.Thread(target=self._work, name="cordwood-sync", daemon=True)
            thread.start()
            self._threads.append(thread)
        self._jobs.put(job)

    def note_finished(self) -> None:
        self._unfinished -= 1

    def close(self) -> None:
        """Block until the jobs that were started have ended."""
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job  # An idle thread must not keep a deleted log's files open.
