"""The rules for making and growing topics, as pure functions of the metadata."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from cordwood.config import check_topic
from cordwood.controller.placement import place
from cordwood.metadata import history, keys
from cordwood.metadata.cache import INTERNAL_TOPICS, MetadataCache, TopicMetadata
from cordwood.metadata.partition_state import PartitionState
from cordwood_client.errors import (
    InvalidPartitions,
    InvalidReplicaAssignment,
    InvalidReplicationFactor,
    InvalidRequest,
    InvalidTopic,
    NoReassignmentInProgress,
    TopicAlreadyExists,
)

MAX_NAME_LENGTH = 249
KAFKAS_METADATA_LOG = "__cluster_metadata"
_LEGAL_NAME = re.compile(r"[A-Za-z0-9._-]+")


@dataclass(frozen=True, slots=True)
class NewTopic:
    name: str
    partitions: int = -1
    replication_factor: int = -1
    """For both, -1 is the broker's default."""
    assignment: Sequence[Sequence[int]] | None = None
    config: Mapping[str, str | None] = field(default_factory=dict)


def check_name(name: str) -> None:
    if not name:
        flaw = "the empty string is not allowed"
    elif name in (".", ".."):
        flaw = f"{name!r} is not allowed"
    elif len(name) > MAX_NAME_LENGTH:
        flaw = f"the length of {name[:40]!r}... is longer than the max allowed length {MAX_NAME_LENGTH}"
    elif not _LEGAL_NAME.fullmatch(name):
        flaw = f"{name!r} contains one or more characters other than ASCII alphanumerics, '.', '_' and '-'"
    else:
        return
    raise InvalidTopic(f"Topic name is invalid: {flaw}. Choose another name.")


def plan_topic(
    request: NewTopic, topic_id: str, metadata: MetadataCache, *, restores: bool = False
) -> tuple[TopicMetadata, tuple[str, ...]]:
    """The topic that the request would make, and any warnings about its settings."""
    name = request.name
    check_name(name)
    if name in metadata.topics or name in metadata.deleted_topics:
        raise TopicAlreadyExists(f"Topic {name!r} already exists.")
    if not restores and metadata.being_restored(name):
        raise TopicAlreadyExists(
            f"Topic {name!r} is being restored. If that was cut short, run it again, or delete the topic."
        )
    if name == KAFKAS_METADATA_LOG:
        raise InvalidRequest(f"Creation of internal topic {name} is prohibited. Choose another name.")
    plain = name.replace(".", "_")
    if twin := next((other for other in metadata.topics if other.replace(".", "_") == plain), None):
        raise InvalidTopic(
            f"Topic {name!r} collides with existing topic: {twin}. '.' and '_' count as the same."
        )
    checked = check_topic(request.config, metadata.layers, internal=name in INTERNAL_TOPICS)
    if request.assignment:
        if (request.partitions, request.replication_factor) != (-1, -1):
            raise InvalidRequest(
                "Give a replica assignment, or a partition count and replication factor, not both."
            )
        _check_count(len(request.assignment), metadata)
        assignment = _checked_assignment(request.assignment, len(request.assignment[0]), metadata)
    else:
        broker = metadata.broker_config
        factor = (
            broker.default_replication_factor
            if request.replication_factor == -1
            else request.replication_factor
        )
        if factor <= 0:
            raise InvalidReplicationFactor(
                "Replication factor must be larger than 0, or -1 to use the default value."
            )
        count = broker.num_partitions if request.partitions == -1 else request.partitions
        _check_count(count, metadata)
        assignment = _placed(count, factor, metadata)
    number = history.next_number(metadata.store, keys.DESTRUCTIONS)
    return TopicMetadata(
        name, topic_id, assignment, checked.values, first_destruction=number
    ), checked.warnings


def plan_growth(
    topic: TopicMetadata, count: int, assignment: Sequence[Sequence[int]] | None, metadata: MetadataCache
) -> TopicMetadata:
    current, factor = len(topic.assignment), len(metadata.state(topic.partitions[0]).intended)
    if topic.internal:
        raise InvalidTopic(f"{topic.name} cannot grow: its partition count decides where each entry is kept.")
    if count == current:
        raise InvalidPartitions(f"Topic already has {current} partition(s).")
    if count < current:
        raise InvalidPartitions(
            f"The topic {topic.name} currently has {current} partition(s); {count} would not be an increase."
        )
    _check_count(count - current, metadata)
    if assignment is None:
        added = _placed(count - current, factor, metadata)
    elif len(assignment) == count - current:
        added = _checked_assignment(assignment, factor, metadata)
    else:
        raise InvalidReplicaAssignment(
            f"Attempted to add {count - current} additional partition(s), but only {len(assignment)} "
            "assignment(s) were specified."
        )
    return replace(topic, assignment=(*topic.assignment, *added))


def plan_reassignment(
    state: PartitionState, target: Sequence[int] | None, metadata: MetadataCache, *, may_resize: bool
) -> tuple[int, ...]:
    """The checked target. None cancels, which is a reassignment to where the replicas were."""
    if target is None:
        if not state.target:
            raise NoReassignmentInProgress(
                "No partition reassignment is in progress. There is nothing to cancel."
            )
        return state.original
    factor = len(state.intended)
    (checked,) = _checked_assignment([target], len(target), metadata)
    if len(checked) != factor and not may_resize:
        raise InvalidReplicationFactor(
            f"The replication factor is changed from {factor} to {len(checked)}. Give {factor} replica(s)."
        )
    return checked


def _check_count(count: int, metadata: MetadataCache) -> None:
    if count <= 0:
        raise InvalidPartitions(
            "Number of partitions was set to an invalid non-positive value. Use 1 or more."
        )
    # Each is a folder and some open files, so a slip of the finger must not make millions.
    existing, limit = (
        sum(len(topic.assignment) for topic in metadata.topics.values()),
        metadata.broker_config.max_partitions,
    )
    if existing + count > limit:
        raise InvalidPartitions(
            f"There are {existing} partitions, and {count} more would pass cordwood.max.partitions={limit}. "
            "Use fewer, or raise the limit."
        )


def _placed(count: int, factor: int, metadata: MetadataCache) -> tuple[tuple[int, ...], ...]:
    racks = metadata.assignable_nodes
    live = [node for node in metadata.incarnations if node in racks]
    # As in Kafka, a broker that is down may be given a copy if there are too few others.
    brokers = live if len(live) >= factor else list(racks)
    if len(brokers) < factor:
        lone = not metadata.broker_config.etcd_endpoints
        remedy = (
            "start a cluster with `cordwood cluster` or `docker compose up`" if lone else "start more brokers"
        )
        raise InvalidReplicationFactor(
            f"Unable to replicate the partition {factor} time(s): "
            f"The target replication factor of {factor} cannot "
            f"be reached because only {len(brokers)} broker(s) are registered. Lower it, or {remedy}."
        )
    return place(count, factor, brokers, metadata.assignments().values(), racks)


def _checked_assignment(
    assignment: Sequence[Sequence[int]], factor: int, metadata: MetadataCache
) -> tuple[tuple[int, ...], ...]:
    known, draining = metadata.known_nodes, metadata.draining_nodes
    for replicas in assignment:
        if unknown := [node for node in replicas if node not in known]:
            flaw = f"includes broker {unknown[0]}, but no such broker is registered. The brokers are {known}"
        elif leaving := [node for node in replicas if node in draining]:
            flaw = f"includes broker {leaving[0]}, which is being drained. Choose another"
        elif len(set(replicas)) < len(replicas):
            flaw = f"includes a broker more than once: {list(replicas)}"
        elif not replicas or len(replicas) != factor:
            flaw = f"gives a partition {len(replicas)} replica(s), where each must have {factor or 'some'}"
        else:
            continue
        raise InvalidReplicaAssignment(f"The manual partition assignment {flaw}.")
    return tuple(map(tuple, assignment))
