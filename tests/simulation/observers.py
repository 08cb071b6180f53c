"""What must hold in every run, whatever its workloads: in etcd, in the replicas, and in what is logged."""

import logging

from cordwood.metadata import keys
from cordwood.storage import DamagedLog
from simulation.cluster import ETCD_PREFIX, value_of
from support.history import Violation


class MetadataObserver:
    def __init__(self, store, *, allows_unclean_election):
        self.violations = []
        self.elections = 0
        self._allows_unclean_election = allows_unclean_election
        self.values = {}
        self._undoing = {}
        store.watchers[self._note] = None

    def forget_unsaved(self):
        """etcd has lost its data. Its last commits may be ones that no broker has seen, or acted on."""
        self.values = {}

    def _note(self, events):
        for path, event in events:
            key = path.removeprefix(ETCD_PREFIX).decode()
            kind = key.partition("/")[0]
            if kind == "undo" and "type" not in event and value_of(event["kv"]).get("is_undone"):
                self._undoing[key] = value_of(event["kv"]).get("keeps", ())
            elif kind == "undo":
                self._undoing.pop(key, None)
            if "type" in event or kind not in ("partitions", "starts", "next-producer-id"):
                continue
            before, after = self.values.get(key), value_of(event["kv"])
            self.values[key] = after
            if kind == "partitions" and before:
                self.elections += after["epoch"] > before["epoch"]
                self.violations += self._check_partition(key, before, after)
            elif before and after < before and not self._is_being_undone(key):
                self.violations.append(Violation("mark fell", f"{key} went from {before} to {after}"))

    def _is_being_undone(self, key):
        return any(key.startswith(f"starts/{topic}/") for kept in self._undoing.values() for topic in kept)

    def _check_partition(self, key, before, after):
        if after["epoch"] < before["epoch"]:
            yield Violation("mark fell", f"the epoch of {key} went from {before} to {after}")
        if after["epoch"] == before["epoch"] and after["leader"] not in (None, before["leader"]):
            yield Violation("two leaders", f"{key} went from {before} to {after}")
        if after["unclean_epoch"] != before["unclean_epoch"] and not self._allows_unclean_election:
            yield Violation("unclean election", f"{key} went from {before} to {after}")


class ReplicaObserver:
    """Looks inside the brokers, to see a copy that is wrongly counted on before a fault makes that a loss."""

    _PERIOD_SECONDS = 0.03

    def __init__(self, cluster, metadata):
        self.violations = []
        self._cluster, self._metadata = cluster, metadata
        self._syncs = cluster.settings["cordwood.ack.fsync"] == "true"
        self._committed = {}
        """For each partition: the highest high watermark so far, and the epoch of the record before it."""
        self._look()

    def read_all_logs(self):
        for broker, _, replica in self._replicas():
            view = replica.log.view()
            try:
                for _ in view.batches(view.start_offset, view.end_offset):
                    pass
            except DamagedLog as error:
                self._note_damage(broker, error)

    def _replicas(self):
        for broker in self._cluster.brokers.values():
            for partition, replica in broker.node.replicas.held.items() if broker.node else ():
                if not replica.log.failure:
                    yield broker, partition, replica

    def _look(self):
        scheduler = self._cluster.network.scheduler
        for broker, partition, replica in self._replicas():
            log, state = replica.log, self._metadata.values.get(keys.partition(partition))
            offset, epoch = self._committed.get(partition, (0, -1))
            if replica.damaged:
                self._note_damage(broker, log.name)
            elif replica.leadership and log.high_watermark > offset:
                self._committed[partition] = log.high_watermark, log.epochs.at(log.high_watermark - 1)
            elif state and (flaw := self._flaw(broker, replica, state, offset, epoch)):
                where = f"{scheduler.now:.3f} {broker.host} {log.name}"
                self.violations.append(Violation(flaw, f"{where}: {offset} is committed, in {state}"))
        if not self.violations:
            scheduler.at(scheduler.now + self._PERIOD_SECONDS, None, self._look)

    def _flaw(self, broker, replica, state, committed, epoch):
        log = replica.log
        if broker.node_id not in (*state["isr"], *state["eligible"]):
            return None
        if (log.durable_offset if self._syncs else log.end_offset) < committed:
            return "trusted replica is short"
        if committed > log.start_offset and log.epochs.at(committed - 1) != epoch:
            return "trusted replica has diverged"
        if replica.knows_its_end and replica.state.epoch == state["epoch"] and log.high_watermark < committed:
            return "mark fell"
        return None

    def _note_damage(self, broker, what):
        if not broker.flips:
            self.violations.append(Violation("damaged", f"{broker.host}, whose disk is sound: {what}"))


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
