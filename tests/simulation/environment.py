"""The `Environment` of a simulated broker: its clocks, its disk, its threads and its sockets."""

import asyncio
import contextlib
from random import Random

from cordwood.platform import Environment
from simulation.network import Connector
from simulation.scheduler import Condition, Mutex, Thread, Waiters, current_thread, on_event_loop
from support.memory_fs import MemoryFileSystem

START_MS = 1_800_000_000_000
"""The wall time at which every run begins."""


class Clock:
    def __init__(self, scheduler):
        self._scheduler = scheduler
        self.skew_ms = 0

    def monotonic(self):
        return self._scheduler.now

    def now_ms(self):
        return START_MS + int(self._scheduler.now * 1000) + self.skew_ms


class Disk(MemoryFileSystem):
    """A sync takes time, in which other threads run and the power may fail. No other call does."""

    sync_seconds = None
    """A function that gives the length of the next sync."""

    def mutex(self, *, reentrant=False):
        return Mutex(reentrant=reentrant)

    def call(self, kind, path, **options):
        call = super().call(kind, path, **options)
        return self._slowly(call) if kind.startswith("sync") else call

    @contextlib.contextmanager
    def _slowly(self, call):
        # It takes effect halfway, so what is written during a sync may or may not be covered by it.
        seconds = self.sync_seconds() / 2
        current_thread().suspend(seconds)
        with call:
            yield
        current_thread().suspend(seconds)


class Threads:
    def __init__(self, process, random):
        self._process = process
        self._random = random

    def start(self, name, target):
        # Now and then a thread gets the core much later than usual.
        mean_seconds = 0.02 if self._random.random() < 0.05 else 0.0001
        return Thread(self._process, target, self._random.expovariate(1 / mean_seconds))

    def run(self, job, *arguments):
        loop = self._process.loop
        future = loop.create_future()

        def settle(setter, outcome):
            if not future.cancelled():
                setter(outcome)

        def work():
            try:
                loop.call_soon(settle, future.set_result, job(*arguments))
            except Exception as error:
                loop.call_soon(settle, future.set_exception, error)

        self.start("worker", work)
        return future

    def condition(self):
        return Condition()

    def syncer(self):
        return _Syncer(self)

    def ahead(self, items):
        return items

    def sleep(self, seconds):
        current_thread().suspend(seconds)

    def result(self, future):
        assert not on_event_loop()
        waiters = Waiters()
        future.add_done_callback(lambda _: waiters.wake_all())
        if not future.done():
            waiters.wait()
        return future.result()


class _Syncer:
    def __init__(self, threads):
        self._threads = threads
        self._under_way = {}

    def run(self, job, done):
        def finish(future):
            del self._under_way[future]
            done(future.exception())

        self._under_way[future := self._threads.run(job)] = None
        future.add_done_callback(finish)

    def sync(self, sync, done):
        self.run(sync.carry_out, done)

    async def close(self):
        while self._under_way:
            await asyncio.wait([next(iter(self._under_way))])


class _Sockets:
    def __init__(self, network, process):
        self._network, self._process = network, process

    def bind(self, host, port):
        return _ServerSocket(self._network, self._process, port)

    def connector(self, tls):
        return Connector(self._network)


class _ServerSocket:
    def __init__(self, network, process, port):
        self._network, self._process = network, process
        self.address = "127.0.0.1", port

    async def serve(self, accept, tls, idle_seconds):
        self._network.listen(self._process, self.address[1], accept)

    def close(self):
        self._network.stop_listening(self._process, self.address[1])


def environment(process, clock, disk, network, random):
    own = Random(random.getrandbits(64))
    return Environment(clock, disk, Threads(process, random), own, _Sockets(network, process))
