"""The keys of the metadata store. docs/cluster.md says what each holds."""

from cordwood.cleaner import PartitionId

LEDGER_METADATA, LEDGER_CREATED = "metadata/", "created/"
"""In a ledger: before the metadata or a member's copy of it, and before each folder that must exist."""

TIP, COMMITS = "tip", "commits"
"""In a shared store, every commit rewrites the first, and its writer's own key under the second."""
CLUSTER_ID = "cluster-id"
PEER_SECRET = "peer-secret"
CONTROLLER = "controller"
ADMIN = "admin"
"""Rewritten by every change of topics or settings, so that such changes take turns."""
CLOCK_OFFSET = "clock-offset"
NEXT_PRODUCER_ID = "next-producer-id"

TOPICS, SETTINGS, DELETED = "topics", "settings", "deleted"
PARTITIONS, STARTS, CLEANED = "partitions", "starts", "cleaned"
NODES, CLAIMS, READY = "nodes", "claims", "ready"
FULL, DRAINING, FORGOTTEN = "full", "draining", "forgotten"
REBUILDING, RECOVERING, RECOVERY = "rebuilding", "recovering", "recovery"
HISTORY, CHANGES, DESTRUCTIONS = "history", "changes", "destructions"
ERASURES, ERASED = "erasures", "erased"
ACLS, USERS, QUOTAS, GROUPS = "acls", "users", "quotas", "groups"
UNDO, KEPT, ARRIVALS = "undo", "kept", "arrivals"
PER_PARTITION = (PARTITIONS, STARTS, HISTORY, CLEANED, KEPT, ARRIVALS)


def topic(name: str) -> str:
    return f"{TOPICS}/{name}"


def settings(node_id: int | None) -> str:
    return f"{SETTINGS}/{'default' if node_id is None else node_id}"


def deleted(topic_id: str, node_id: int) -> str:
    return f"{DELETED}/{topic_id}/{node_id}"


def partition(which: PartitionId) -> str:
    return f"{PARTITIONS}/{which.topic_id}/{which.partition}"


def start(which: PartitionId) -> str:
    return f"{STARTS}/{which.topic_id}/{which.partition}"


def kept(which: PartitionId) -> str:
    return f"{KEPT}/{which.topic_id}/{which.partition}"


def arrivals(which: PartitionId) -> str:
    return f"{ARRIVALS}/{which.topic_id}/{which.partition}"


def undo(undo_id: str) -> str:
    return f"{UNDO}/{undo_id}"


def cleaned(which: PartitionId, node_id: int) -> str:
    return f"{CLEANED}/{which.topic_id}/{which.partition}/{node_id}"


def history(which: PartitionId, slot: int) -> str:
    return f"{HISTORY}/{which.topic_id}/{which.partition}/{slot}"


def erasure(erasure_id: str) -> str:
    return f"{ERASURES}/{erasure_id}"


def erased(erasure_id: str, node_id: int) -> str:
    return f"{ERASED}/{erasure_id}/{node_id}"


def commits(directory_id: str) -> str:
    return f"{COMMITS}/{directory_id}"


def node(node_id: int) -> str:
    return f"{NODES}/{node_id}"


def claim(node_id: int) -> str:
    return f"{CLAIMS}/{node_id}"


def full(node_id: int) -> str:
    return f"{FULL}/{node_id}"


def draining(node_id: int) -> str:
    return f"{DRAINING}/{node_id}"


def forgotten(directory_id: str) -> str:
    return f"{FORGOTTEN}/{directory_id}"


def recovering(node_id: int) -> str:
    return f"{RECOVERING}/{node_id}"


def ready(node_id: int) -> str:
    return f"{READY}/{node_id}"
