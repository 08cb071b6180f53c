"""Brings faults on a proxied cluster, and lifts them, in an order that a seed decides."""

import random
import signal
import time
from functools import partial

_MAX_AT_ONCE = 3
_STEPS_PER_STORM = 4


class Nemesis:
    """Each fault is a generator: up to its `yield` it does harm, and after that it undoes it."""

    def __init__(self, cluster, partitions, seed):
        self._cluster = cluster
        self._partitions = partitions
        self._rng = random.Random(seed)
        self._active = {}

    def run(self, steps):
        """After each few faults all are lifted, and the cluster must recover by itself."""
        for done in range(0, steps, _STEPS_PER_STORM):
            self._storm(min(_STEPS_PER_STORM, steps - done))
            for partition in self._partitions:
                self._cluster.await_in_sync(*partition)
            _say("all in sync")

    def _storm(self, steps):
        faults = list(self._faults())
        for _ in range(steps):
            target, name, fault = self._rng.choice(faults)
            if target in self._active:
                self._lift(target)
            elif len(self._active) == _MAX_AT_ONCE:
                self._lift(self._rng.choice(list(self._active)))
            _say(f"{target}: {name}")
            self._active[target] = fault()
            next(self._active[target])
            time.sleep(self._rng.choice((0.05, 0.3, 1, 2.5)))
            if self._rng.random() < 0.5:
                self._lift(self._rng.choice(list(self._active)))
                time.sleep(self._rng.random())
        for target in self._rng.sample(list(self._active), len(self._active)):
            self._lift(target)

    def _lift(self, target):
        _say(f"{target}: lifted")
        next(self._active.pop(target), None)

    def _faults(self):
        cluster = self._cluster
        for node in cluster.brokers:
            of_a_broker = (self._kill, self._cut_power, self._replace_disk, self._terminate, self._pause)
            for fault in of_a_broker * 2:
                yield f"broker {node}", fault.__name__.strip("_"), partial(fault, node)
            yield f"lease of {node}", "revoke", partial(_once, partial(cluster.expire, node))
            for kind, link in (("peer", cluster.peer_links[node]), ("etcd", cluster.etcd_links[node])):
                harms = {
                    "cut": link.cut,
                    "hold requests": partial(link.hold, replies=False),
                    "hold replies": partial(link.hold, requests=False),
                }
                for name, harm in harms.items():
                    yield f"{kind} link of {node}", name, partial(_once, harm, link.restore)
        yield "all leases", "revoke", partial(_once, cluster.etcd.revoke_all_leases)
        yield "etcd", "restart", partial(_once, self._restart_etcd)
        yield "etcd", "stall", partial(_once, self._stall_etcd)

    def _kill(self, node):
        self._cluster[node].kill()
        yield
        self._revive(node)

    def _cut_power(self, node):
        self._cluster[node].kill()
        self._cluster.lose_unsynced(node)
        yield
        self._revive(node)

    def _replace_disk(self, node):
        self._cluster.crash(node)
        yield
        # No promise covers the loss of the only complete copy.
        states = [self._cluster.state(*partition) for partition in self._partitions]
        if all(node not in each["isr"] + each["eligible"] and each["leader"] for each in states):
            _say(f"broker {node}: its disk is gone")
            self._cluster.lose_disk(node)
        self._revive(node)

    def _terminate(self, node):
        self._cluster[node].process.terminate()
        yield
        self._revive(node)

    def _pause(self, node):
        self._cluster.pause(node)
        yield
        self._cluster.resume(node)

    def _revive(self, node):
        """Without waiting for it, so that later faults also hit brokers that are starting."""
        self._cluster[node].kill()
        self._cluster[node].spawn()

    def _restart_etcd(self):
        self._cluster.etcd.kill()
        self._cluster.etcd.start()

    def _stall_etcd(self):
        self._cluster.etcd.send_signal(signal.SIGSTOP)
        time.sleep(2.5)
        self._cluster.etcd.send_signal(signal.SIGCONT)


def _once(harm, undo=lambda: None):
    harm()
    yield
    undo()


def _say(event):
    print(f"{time.strftime('%H:%M:%S')} {event}", flush=True)
