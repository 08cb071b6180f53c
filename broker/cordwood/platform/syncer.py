"""The threads that wait for the disk on behalf of the event loop.

A standard executor spends more on a job's future than a sync takes. A Python thread also has to win the GIL
three times for each sync, so plain syncs go to threads that never take it, through a pair of pipes.
"""

import asyncio
import contextlib
import os
import threading
from collections import deque
from collections.abc import Callable
from queue import SimpleQueue
from struct import Struct
from typing import NamedTuple, TypeAlias

from cordwood.platform.descriptors import Descriptor
from cordwood.platform.filesystem import File, LocalFile
from cordwood.platform.metering import unmetered

try:
    from cordwood.platform._sync_loop import serve
except ImportError:
    serve = None  # type: ignore[assignment]

Done: TypeAlias = Callable[[Exception | None], None]
"""Called on the event loop, with what the job raised."""

_THREADS = 16
_ORDER = Struct("=iiii32s")
_RESULT = Struct("=ii")
_NO_MARK = -1


class SyncJob(NamedTuple):
    """Sync `file`, and only then overwrite the start of `mark_file`, which may fail unnoticed."""

    file: File
    mark_file: File | None = None
    mark: bytes = b""

    def carry_out(self) -> None:
        self.file.sync()
        if self.mark_file:
            with contextlib.suppress(OSError):
                self.mark_file.write(0, self.mark)


class Syncer:
    """For use on one event loop."""

    def __init__(self) -> None:
        self._in_python = _PythonThreads()
        self._compiled: _CompiledThreads | None = _CompiledThreads() if serve is not None else None

    def run(self, job: Callable[[], None], done: Done) -> None:
        self._in_python.run(job, done)

    def sync(self, sync: SyncJob, done: Done) -> None:
        file, mark_file = (
            unmetered(sync.file),
            sync.mark_file and unmetered(sync.mark_file),
        )  # It never grows.
        if self._compiled and type(file) is type(mark_file or file) is LocalFile:
            self._compiled.sync(SyncJob(file, mark_file, sync.mark), done)
        else:
            self.run(sync.carry_out, done)

    async def close(self) -> None:
        """Wait until the jobs that were started have ended."""
        compiled, self._compiled = self._compiled, None
        if compiled:
            await compiled.close()
        await asyncio.to_thread(self._in_python.close)


def _start_thread(target: Callable[..., None], *arguments: int) -> threading.Thread:
    thread = threading.Thread(target=target, args=arguments, name="cordwood-sync", daemon=True)
    thread.start()
    return thread


class _PythonThreads:
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[tuple[Callable[[], None], Done] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self._unfinished = 0

    def run(self, job: Callable[[], None], done: Done) -> None:
        self._unfinished += 1
        if len(self._threads) < min(self._unfinished, _THREADS):
            self._threads.append(_start_thread(self._work))
        self._jobs.put((job, done))

    def close(self) -> None:
        for _ in self._threads:
            self._jobs.put(None)
        for thread in self._threads:
            thread.join()

    def _work(self) -> None:
        while work := self._jobs.get():
            self._carry_out(*work)
            del work  # An idle thread must not keep a deleted log in memory.

    def _carry_out(self, job: Callable[[], None], done: Done) -> None:
        try:
            job()
        except Exception as error:
            self._loop.call_soon_threadsafe(self._finished, done, error)
        else:
            self._loop.call_soon_threadsafe(self._finished, done, None)

    def _finished(self, done: Done, error: Exception | None) -> None:
        self._unfinished -= 1
        done(error)


class _CompiledThreads:
    """There is at most one order for each thread, so neither pipe can fill."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._orders_out, self._orders_in = os.pipe()
        self._results_out, self._results_in = os.pipe()
        self._loop.add_reader(self._results_out, self._collect)
        self._threads: list[threading.Thread] = []
        self._free_tickets: list[int] = []
        self._under_way: dict[int, tuple[Descriptor, Descriptor | None, Done]] = {}
        self._waiting: deque[tuple[SyncJob, Done]] = deque()
        self._unsent = b""
        self._idle: asyncio.Future[None] | None = None

    def sync(self, sync: SyncJob, done: Done) -> None:
        if not self._free_tickets:
            if len(self._threads) == _THREADS:
                self._waiting.append((sync, done))
                return
            self._threads.append(_start_thread(serve, self._orders_out, self._results_in))
            self._free_tickets.append(len(self._threads))
        file, mark_file, mark = sync
        assert isinstance(file, LocalFile)
        try:
            number = file.descriptor.hold()
        except OSError as error:
            self._loop.call_soon(done, error)
            return
        mark_number, held = _NO_MARK, None
        if isinstance(mark_file, LocalFile):
            with contextlib.suppress(OSError):
                mark_number, held = mark_file.descriptor.hold(), mark_file.descriptor
        self._under_way[ticket := self._free_tickets.pop()] = file.descriptor, held, done
        if not self._unsent:
            # Woken now, a thread would take the core from this turn's requests.
            self._loop.call_soon(self._send)
        self._unsent += _ORDER.pack(ticket, number, mark_number, len(mark), mark)

    async def close(self) -> None:
        if self._under_way:
            self._idle = self._loop.create_future()
            await self._idle
        self._loop.remove_reader(self._results_out)
        os.close(self._orders_in)
        for thread in self._threads:
            thread.join()
        for end in (self._orders_out, self._results_out, self._results_in):
            os.close(end)

    def _send(self) -> None:
        orders, self._unsent = self._unsent, b""
        os.write(self._orders_in, orders)

    def _collect(self) -> None:
        for ticket, error in _RESULT.iter_unpack(os.read(self._results_out, _THREADS * _RESULT.size)):
            file, mark_file, done = self._under_way.pop(ticket)
            file.release()
            if mark_file:
                mark_file.release()
            self._free_tickets.append(ticket)
            while self._waiting and self._free_tickets:
                self.sync(*self._waiting.popleft())
            self._loop.call_soon(done, OSError(error, os.strerror(error)) if error else None)
        if self._idle and not (self._under_way or self._idle.done()):
            self._idle.set_result(None)
