"""The model of etcd as a simulated machine."""

import copy

from cordwood.testing.etcd import EXPIRY_CHECK_SECONDS, GatewayConnection, Store

PORT = 2379


class Etcd:
    """One member, which stands for a quorum. It loses data only in `put_back`."""

    host = "etcd"

    def __init__(self, scheduler, network):
        self.store = Store(lambda: scheduler.now)
        self.on_loss = []
        self._scheduler, self._network = scheduler, network
        self.start()

    def start(self):
        self.process = self._scheduler.spawn(self.host)
        self.store.restart()
        self._network.listen(self.process, PORT, lambda: GatewayConnection(self.store))
        self._expire_leases()

    def kill(self):
        self.process.kill()
        self._network.drop_connections(self.process)

    def snapshot(self):
        return copy.deepcopy(self.store, {id(self.store.watchers): {}})

    def put_back(self, snapshot=None):
        """Go on from that, or empty. Every connection ends."""
        self._network.drop_connections(self.process)
        self.store.__dict__ = vars(snapshot or Store(self.store._now)) | {"watchers": self.store.watchers}
        self.store.restart()
        for watcher in list(self.store.watchers):
            if isinstance(watcher.__self__, GatewayConnection):
                del self.store.watchers[watcher]
        for listener in self.on_loss:
            listener()

    def _expire_leases(self):
        self.store.expire_leases()
        self.process.loop.call_later(EXPIRY_CHECK_SECONDS, self._expire_leases)
