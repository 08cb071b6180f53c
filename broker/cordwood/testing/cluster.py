"""A replicated cluster for one test. Its metadata is in memory, so it needs no etcd."""

import contextlib
from collections.abc import Mapping, Sequence

from cordwood.testing.broker import Temporary
from cordwood.testing.deployment import Deployment
from cordwood.testing.faults import FaultHelpers
from cordwood.testing.server import Server, checked
from cordwood.testing.settings import Settings
from cordwood_client.errors import (
    ElectionNotNeeded,
    InvalidConfig,
    InvalidRequest,
    PreferredLeaderNotAvailable,
)

MAX_BROKERS = 9


class ClusterBroker(FaultHelpers):
    """One broker of a cluster. Its faults, outages and requests are its own."""

    def __init__(self, deployment: Deployment, node_id: int) -> None:
        self._deployment, self.node_id = deployment, node_id

    def __repr__(self) -> str:
        return f"<ClusterBroker {self.node_id}>"

    @property
    def log(self) -> str:
        return self._scope[0].log_path.read_text(errors="replace")

    @property
    def _scope(self) -> Sequence[Server]:
        return [self._deployment.require_open()[self.node_id - 1]]


class TemporaryCluster(Temporary):
    """Brokers in processes of their own, with ids from 1. The rest is as for `TemporaryBroker`."""

    def __init__(
        self,
        brokers: int = 3,
        settings: Settings | None = None,
        *,
        users: Mapping[str, str] | None = None,
        tls: bool = False,
    ) -> None:
        if type(brokers) is not int or not 1 <= brokers <= MAX_BROKERS:
            raise InvalidConfig(f"A cluster has 1 to {MAX_BROKERS} brokers. Give any settings as settings=.")
        super().__init__(Deployment(settings or {}, brokers, users or {}, tls=tls))
        self.brokers = [ClusterBroker(self._deployment, node_id) for node_id in range(1, brokers + 1)]

    def leader(self, topic: str, partition: int = 0) -> ClusterBroker:
        """After an outage, it waits for the election."""
        return self._broker_of(self._deployment.patiently(lambda: self._deployment.leader(topic, partition)))

    def coordinator(self, group: str | None = None, *, transactional_id: str | None = None) -> ClusterBroker:
        kind, name = _coordinated(group, transactional_id)
        return self._broker_of(self._deployment.patiently(lambda: self._deployment.coordinator(kind, name)))

    def move_leader(
        self, topic: str, partition: int = 0, to: ClusterBroker | int | None = None
    ) -> ClusterBroker:
        """To that broker once it is in sync, or to any other that is. Returns it."""
        deployment, before = self._deployment, self.leader(topic, partition).node_id

        def elect() -> None:
            others = [each for each in deployment.describe(topic)[partition]["isr"] if each != before]
            if (chosen := getattr(to, "node_id", to)) is None and not others:
                raise PreferredLeaderNotAvailable(f"No other replica of {topic}-{partition} is in sync.")
            asked = {
                "partitions": [{"topic": topic, "partition": partition}],
                "leader": others[0] if chosen is None else chosen,
            }
            with contextlib.suppress(ElectionNotNeeded):
                checked(deployment.any_server().call("POST", "/elections", asked)["partitions"][0])

        if len(deployment.describe(topic)[partition]["replicas"]) == 1 and to is None:
            raise InvalidRequest(
                f"{topic}-{partition} has only one replica. Create it with a replication_factor."
            )
        deployment.patiently(elect)
        deployment.catch_up()
        return self.leader(topic, partition)

    def move_coordinator(
        self,
        group: str | None = None,
        to: ClusterBroker | int | None = None,
        *,
        transactional_id: str | None = None,
    ) -> ClusterBroker:
        """All that shares a coordinator with it moves too. Returns the new one."""
        before = self.coordinator(group, transactional_id=transactional_id).node_id
        topic = "__transaction_state" if group is None else "__consumer_offsets"
        for each in self._deployment.describe(topic):
            if each["leader"] == before:
                self.move_leader(topic, each["partition"], to)
        return self.coordinator(group, transactional_id=transactional_id)

    def _broker_of(self, server: Server) -> ClusterBroker:
        return self.brokers[server.node_id - 1]


def _coordinated(group: str | None, transactional_id: str | None) -> tuple[str, str]:
    if (group is None) == (transactional_id is None):
        raise InvalidRequest("Name a group or a transactional_id.")
    return ("transactions", transactional_id or "") if group is None else ("groups", group)
