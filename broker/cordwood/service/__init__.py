"""Every operation, once, for all doors. Failures are the typed errors of `cordwood_client.errors`."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Mapping
from typing import TypeVar

from cordwood.config import NEVER
from cordwood.node.node import Node
from cordwood.service.access import Accounts
from cordwood.service.access_lists import Acls
from cordwood.service.backup import Backups
from cordwood.service.brokers import Brokers
from cordwood.service.buffers import Buffers
from cordwood.service.clock import ClockControl
from cordwood.service.erasure import Erasures
from cordwood.service.faults import Faults
from cordwood.service.fetch import Reads
from cordwood.service.groups import Groups
from cordwood.service.insight import Insight
from cordwood.service.insight.survey import Survey
from cordwood.service.monitoring.members import Members
from cordwood.service.monitoring.monitor import Monitor
from cordwood.service.produce import Writes
from cordwood.service.quotas import Quotas
from cordwood.service.removal import Removals
from cordwood.service.restore import Restores
from cordwood.service.settings import Settings
from cordwood.service.topics import Topics
from cordwood.service.transactions import Transactions
from cordwood.service.undo import Undo
from cordwood.service.users import Users
from cordwood_client.errors import BrokerNotAvailable

T = TypeVar("T")

_TURN_SECONDS = 0.002


class Service:
    """All that a door may use. It does not give out its node."""

    def __init__(
        self, node: Node, faults: Faults | None = None, passwords: Mapping[str, str] | None = None
    ) -> None:
        """`passwords` are of users who exist only while this process runs."""
        self._node, self.faults = node, faults
        self.env, self.config, self.log_dir = node.env, node.static_config, node.path
        self.peer_handler = node.peers.handler_for
        self.acls = Acls(node)
        self.accounts = Accounts(self.config, self.acls.lists, passwords or {})
        self.users = Users(node, self.accounts)
        self.quotas = Quotas(node)
        limit_bytes = self.config.queued_max_request_bytes
        self.buffers = Buffers(limit_bytes if limit_bytes > 0 else NEVER)
        self.settings = Settings(node)
        self.insight = Insight(node, self.settings)
        self.survey = Survey(node, self.insight.leaders)
        self.topics = Topics(node, self.insight)
        self.brokers = Brokers(node)
        self.backups = Backups(node)
        self.restores = Restores(node)
        self.writes = Writes(node)
        self.reads = Reads(node, self.buffers)
        self.removals = Removals(node)
        self.erasures = Erasures(node)
        self.undo = Undo(node, self.settings, self.insight)
        self.groups = Groups(node)
        self.transactions = Transactions(node, self.writes, self.groups)
        self.clock = ClockControl(node, self.groups)
        self.members = Members(node, self.groups)
        self.monitor = Monitor(node, self.insight)

    @property
    def uptime_ms(self) -> int:
        """Counted from before any port was opened."""
        return int((self.env.clock.monotonic() - self._node.started_at) * 1000)

    @property
    def features(self) -> dict[str, int]:
        """The level of each that the whole cluster has."""
        return self._node.metadata.features

    def require_ready(self) -> None:
        if reason := self._node.unready_because:
            node_id = self.config.node_id
            raise BrokerNotAvailable(f"Broker {node_id} is not ready. {reason} Its log has the details.")

    async def yielding(self, items: Iterable[T]) -> AsyncIterator[T]:
        """The items of a request, giving the event loop to other clients now and then if there are many."""
        monotonic = self.env.clock.monotonic
        pause_at = monotonic() + _TURN_SECONDS
        for item in items:
            if monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = monotonic() + _TURN_SECONDS
            yield item

    def stop_waiting(self) -> None:
        """The broker is stopping: answer whoever is in a long wait."""
        self.reads.stop_waiting()
        self.groups.stop_waiting()
        self.transactions.stop_waiting()
