"""Virtual time, and processes whose event loops and threads take turns in one real thread."""

import asyncio
import heapq
import itertools
from collections import deque

import greenlet

TURN_SECONDS = 20e-6
"""What one turn of an event loop takes, so that a loop that never rests still lets time pass."""


class Scheduler:
    def __init__(self):
        self.now = 0.0
        self.current = None
        """The process that is running."""
        self._events = []
        self._order = itertools.count()
        self._processes = []  # Killed ones too: finalizing their coroutines would run their code.

    def spawn(self, host):
        self._processes.append(process := Process(self, host))
        return process

    def at(self, when, process, action, *arguments):
        """`process` is None for what the network or a kernel does."""
        heapq.heappush(self._events, (when, next(self._order), process, action, arguments))

    def run_until(self, task):
        events = self._events
        while not task.done():
            when, _, process, action, arguments = heapq.heappop(events)
            if when > self.now:
                self.now = when
            if process is None:
                action(*arguments)
            elif process.held is None:
                self.current = process
                action(*arguments)
            else:
                process.held.append((action, arguments))
        return task.result()


class Process:
    def __init__(self, scheduler, host):
        self.scheduler = scheduler
        self.host = host
        self.loop = EventLoop(self)
        self.is_alive = True
        self.held = None
        """While it is paused or dead: what came due meanwhile."""

    def after(self, seconds, action, *arguments):
        self.scheduler.at(self.scheduler.now + seconds, self, action, *arguments)

    def pause(self):
        if self.held is None:
            self.held = []

    def resume(self):
        if self.is_alive and self.held is not None:
            held, self.held = self.held, None
            for action, arguments in held:
                self.after(0, action, *arguments)

    def kill(self):
        self.pause()
        self.is_alive = False


class NumberedHash:
    """Sets of these iterate in the same order in every run, which sets hashed by address do not."""

    _numbers = itertools.count()
    _number = None

    def __hash__(self):
        if self._number is None:
            self._number = next(self._numbers)
        return self._number


class _Task(NumberedHash, asyncio.Task):
    pass


class EventLoop(asyncio.BaseEventLoop):
    def __init__(self, process):
        super().__init__()
        self._process = process
        self._scheduler = process.scheduler
        self._has_turn = False

    def time(self):
        return self._scheduler.now

    def is_running(self):
        return asyncio._get_running_loop() is self

    def create_task(self, coroutine, **options):
        return _Task(coroutine, loop=self, **options)

    def call_soon(self, callback, *arguments, context=None):
        handle = asyncio.Handle(callback, arguments, self, context)
        self._make_ready(handle)
        return handle

    call_soon_threadsafe = call_soon

    def call_at(self, when, callback, *arguments, context=None):
        handle = asyncio.TimerHandle(when, callback, arguments, self, context)
        self._scheduler.at(when, self._process, self._make_ready, handle)
        return handle

    def _make_ready(self, handle):
        if not handle._cancelled:
            self._ready.append(handle)
            if not self._has_turn:
                self._has_turn = True
                self._process.after(TURN_SECONDS, self._turn)

    def _turn(self):
        self._has_turn = False
        ready, self._ready = self._ready, deque()
        asyncio._set_running_loop(self)
        for handle in ready:
            if not handle._cancelled:
                handle._run()
        asyncio._set_running_loop(None)


class Thread(greenlet.greenlet):
    """Runs without interruption until it waits: for the disk, a lock, a condition or time."""

    def __init__(self, process, target, delay):
        super().__init__()
        self._process = process
        self._target = target
        self._waits = 0
        self._joiners = Waiters()
        process.after(delay, self.switch)

    def run(self):
        self._target()
        self._joiners.wake_all()

    def is_alive(self):
        return not self.dead

    def join(self):
        if self.is_alive():
            self._joiners.wait()

    def suspend(self, seconds=None):
        if seconds is not None:
            self.wake(seconds)
        self.parent.switch()

    def wake(self, seconds=0):
        self._process.after(seconds + TURN_SECONDS, self._end_wait, self._waits)

    def _end_wait(self, wait):
        if wait == self._waits:
            self._waits += 1
            self.switch()


def on_event_loop():
    return not isinstance(greenlet.getcurrent(), Thread)


def current_thread():
    assert not on_event_loop(), "the event loop would block here"
    return greenlet.getcurrent()


class Waiters:
    def __init__(self):
        self._threads = []

    def wait(self, seconds=None):
        self._threads.append(thread := current_thread())
        thread.suspend(seconds)
        if thread in self._threads:
            self._threads.remove(thread)

    def wake_all(self):
        threads, self._threads = self._threads, []
        for thread in threads:
            thread.wake()


class Condition(Waiters):
    """It needs no lock, since no thread is interrupted while it holds one."""

    notify = notify_all = Waiters.wake_all

    def __enter__(self):
        return True

    def __exit__(self, *_):
        pass


class Mutex:
    def __init__(self, *, reentrant):
        self._reentrant = reentrant
        self._owner = None
        self._depth = 0
        self._waiters = Waiters()

    def acquire(self, blocking=True):
        caller = greenlet.getcurrent()
        while self._depth and not (self._reentrant and self._owner is caller):
            if not blocking:
                return False
            self._waiters.wait()
        self._owner = caller
        self._depth += 1
        return True

    def release(self):
        self._depth -= 1
        if not self._depth:
            self._waiters.wake_all()

    __enter__ = acquire

    def __exit__(self, *_):
        self.release()
