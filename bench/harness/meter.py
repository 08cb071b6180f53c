"""The time, CPU and memory that some work costs."""

import mmap
import os
import threading
import time

import psutil

MB = 1_000_000
_QUIET_LOOKS, _BUSY_CORES = 30, 0.25


def resident_bytes(pids):
    return sum(psutil.Process(pid).memory_info().rss for pid in pids)


def warm_memory(size):
    """Touch that much memory and free it. A virtual machine pays many times more for a page's first use."""
    mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE | getattr(mmap, "MAP_POPULATE", 0)).close()


def await_quiet():
    """Until the work that earlier runs left behind has ended: writing out, freeing files, compiling."""
    os.sync()
    for _ in range(_QUIET_LOOKS):
        before = psutil.cpu_times().idle
        time.sleep(0.1)
        if psutil.cpu_times().idle - before >= 0.1 * (os.cpu_count() - _BUSY_CORES):
            return


class Meter:
    """Measures the broker's processes, and this one, for the length of a `with` block."""

    def __init__(self, pids, sample_seconds=0.05):
        self._pids, self._sample_seconds = pids, sample_seconds
        self._finished = threading.Event()
        self._sampler = threading.Thread(target=self._watch_memory)

    def __enter__(self):
        self.peak_bytes = resident_bytes(self._pids)
        self._sampler.start()
        self._before = self._readings()
        return self

    def __exit__(self, *_):
        spent = (after - before for before, after in zip(self._before, self._readings(), strict=True))
        self.seconds, self.broker_cpu_seconds, self.client_cpu_seconds = spent
        self._finished.set()
        self._sampler.join()

    def _readings(self):
        broker = sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in self._pids)
        return time.perf_counter(), broker, time.process_time()

    def _watch_memory(self):
        while not self._finished.wait(self._sample_seconds):
            self.peak_bytes = max(self.peak_bytes, resident_bytes(self._pids))


def timed(work):
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
