"""Clients that use a simulated cluster, and check what it gave them. A new feature adds its own here."""

from simulation.workloads.backups import Backups
from simulation.workloads.disk_space import Budget, Erasing, Reclaiming
from simulation.workloads.groups import Commits, ExactlyOnce, Rebalancing
from simulation.workloads.keeping import Backfill, Holding, Undoing, Versions
from simulation.workloads.operations import Adopting, Draining, Moving, Recovering
from simulation.workloads.records import Compaction, Records, Retention
from simulation.workloads.topics import Recreation
from simulation.workloads.transactions import Transactions

WORKLOADS = [
    Records,
    Compaction,
    Retention,
    Recreation,
    Transactions,
    Commits,
    ExactlyOnce,
    Erasing,
    Reclaiming,
    Budget,
    Holding,
    Backfill,
    Undoing,
    Versions,
    Rebalancing,
    Backups,
]
OPERATIONS = [None, None, None, Moving, Moving, Draining, Recovering, Adopting]
"""One may be done to the cluster while those use it."""
