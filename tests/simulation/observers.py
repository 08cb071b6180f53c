"""What must hold in every run, whatever its workloads: of each write to etcd, and of each line logged."""

import logging

from simulation.cluster import ETCD_PREFIX, value_of
from support.history import Violation


class MetadataObserver:
    def __init__(self, store, *, allows_unclean_election):
        self.violations = []
        self.elections = 0
        self._allows_unclean_election = allows_unclean_election
        self._values = {}
        store.watchers[self._note] = None

    def _note(self, events):
        for path, event in events:
            key = path.removeprefix(ETCD_PREFIX).decode()
            kind = key.partition("/")[0]
            if "type" in event or kind not in ("partitions", "starts", "next-producer-id"):
                continue
            before, after = self._values.get(key), value_of(event["kv"])
            self._values[key] = after
            if kind == "partitions" and before:
                self.elections += after["epoch"] > before["epoch"]
                self.violations += self._check_partition(key, before, after)
            elif before and after < before:
                self.violations.append(Violation("mark fell", f"{key} went from {before} to {after}"))

    def _check_partition(self, key, before, after):
        if after["epoch"] < before["epoch"]:
            yield Violation("mark fell", f"the epoch of {key} went from {before} to {after}")
        if after["epoch"] == before["epoch"] and after["leader"] not in (None, before["leader"]):
            yield Violation("two leaders", f"{key} went from {before} to {after}")
        if after["unclean_epoch"] != before["unclean_epoch"] and not self._allows_unclean_election:
            yield Violation("unclean election", f"{key} went from {before} to {after}")


class LogObserver(logging.Handler):
    """Brokers log a traceback only for a failure that they did not foresee."""

    def __init__(self, scheduler, *, verbose):
        super().__init__()
        self.violations = []
        self._scheduler, self._verbose = scheduler, verbose

    def emit(self, record):
        where = f"{self._scheduler.now:8.3f} {self._scheduler.current.host:8}"
        if record.exc_info:
            detail = f"{where} {record.getMessage()}: {record.exc_info[1]!r}"
            self.violations.append(Violation("traceback", detail))
        if self._verbose:
            print(where, self.format(record))
