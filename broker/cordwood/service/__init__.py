"""Every operation, once, for all doors. Failures are the typed errors of `cordwood_client.errors`."""

from collections.abc import AsyncIterator, Iterable
from typing import TypeVar

from cordwood.config import NEVER
from cordwood.node.node import Node
from cordwood.service.access import Accounts
from cordwood.service.buffers import Buffers
from cordwood.service.clock import ClockControl
from cordwood.service.fetch import Reads
from cordwood.service.groups import Groups
from cordwood.service.insight import Insight
from cordwood.service.monitoring.monitor import Monitor
from cordwood.service.pacing import paced
from cordwood.service.produce import Writes
from cordwood.service.removal import Removals
from cordwood.service.settings import Settings
from cordwood.service.topics import Topics
from cordwood.service.transactions import Transactions

T = TypeVar("T")


class Service:
    def __init__(self, node: Node, accounts: Accounts | None = None) -> None:
        self.node = node
        self.env = node.env
        self.accounts = accounts or Accounts(None)
        limit_bytes = node.static_config.queued_max_request_bytes
        self.buffers = Buffers(limit_bytes if limit_bytes > 0 else NEVER)
        self.topics = Topics(node)
        self.settings = Settings(node)
        self.writes = Writes(node)
        self.reads = Reads(node, self.buffers)
        self.removals = Removals(node)
        self.groups = Groups(node)
        self.transactions = Transactions(node, self.writes, self.groups)
        self.clock = ClockControl(node)
        self.insight = Insight(node, self.groups, self.settings)
        self.monitor = Monitor(node, self.groups, self.insight)

    def paced(self, items: Iterable[T]) -> AsyncIterator[T]:
        """The items of a request, with pauses for other clients if there are many."""
        return paced(items, self.env.clock)

    def stop_waiting(self) -> None:
        """The broker is stopping: answer whoever is in a long wait."""
        self.reads.stop_waiting()
        self.groups.stop_waiting()
        self.transactions.stop_waiting()
