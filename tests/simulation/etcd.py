"""The model of etcd as a simulated machine."""

from cordwood.testing.etcd import EXPIRY_CHECK_SECONDS, GatewayConnection, Store

PORT = 2379


class Etcd:
    """One member that never loses its data. It stands for a quorum."""

    host = "etcd"

    def __init__(self, scheduler, network):
        self.store = Store(lambda: scheduler.now)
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

    def _expire_leases(self):
        self.store.expire_leases()
        self.process.loop.call_later(EXPIRY_CHECK_SECONDS, self._expire_leases)
