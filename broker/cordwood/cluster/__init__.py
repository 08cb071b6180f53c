"""Metadata, leadership and replication. A lone broker runs the same code, on its ledger instead of etcd."""

from cordwood.cluster.metadata import OFFSETS_TOPIC, TRANSACTIONS_TOPIC, Address, Metadata, Topic
from cordwood.cluster.node import Node
from cordwood.cluster.partition_state import PartitionState
from cordwood.cluster.replica import Replica

__all__ = [
    "OFFSETS_TOPIC",
    "TRANSACTIONS_TOPIC",
    "Address",
    "Metadata",
    "Node",
    "PartitionState",
    "Replica",
    "Topic",
]
