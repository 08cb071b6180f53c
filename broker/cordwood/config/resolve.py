"""The typed settings that the rest of the broker reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import Any

from cordwood.config.layers import BrokerLayers, Origin, effective_settings
from cordwood.config.listeners import Endpoint, endpoints, inter_broker_listener_name
from cordwood.config.table import BROKER, TOPIC, Mode, Setting


@dataclass(frozen=True, slots=True)
class TopicConfig:
    """A topic's effective settings. An attribute named after a row of the table is filled from it."""

    mode: Mode
    """To show. What it means for a log is in the next four."""
    by_segment: bool
    """Limits apply to whole closed segments, not to single batches."""
    acts_at_checks: bool
    """What is due waits for the cleaner's next periodic check, and there for any round of compaction."""
    finishes_rounds: bool
    """A round goes on when its key map fills. Otherwise the rest waits for the dirty ratio."""
    needs_keys: bool
    """Under compaction, a record without a key is refused, and one already stored is dropped."""
    internal: bool
    compact: bool
    delete: bool
    retention_ms: int | None
    """None is no limit."""
    retention_bytes: int | None
    """None is no limit."""
    retention_topic_bytes: int | None
    """None is no limit."""
    reclaim_lag_ms: int
    by_arrival: bool
    """A record ages from when it arrived, not from its timestamp."""
    retention_hold_groups: tuple[str, ...]
    hold_gives_way: bool
    """To a size limit. Otherwise writes are refused there."""
    retention_consumed_ms: int | None
    """None is no limit, as it is without holding groups."""
    undo_window_ms: int
    deletion_protection: bool
    removal_paused: bool
    compaction_strategy: str
    compaction_header: str
    segment_bytes: int
    segment_ms: int
    segment_jitter_ms: int
    segment_index_bytes: int
    index_interval_bytes: int
    delete_retention_ms: int
    min_compaction_lag_ms: int
    max_compaction_lag_ms: int
    min_cleanable_dirty_ratio: float
    flush_messages: int
    flush_ms: int
    log_append_time: bool
    message_timestamp_before_max_ms: int
    message_timestamp_after_max_ms: int
    max_message_bytes: int
    compression_type: str
    compression_level: int | None
    """The level for `compression_type`, if that codec has levels. Gzip's default is -1."""
    min_insync_replicas: int
    unclean_leader_election_enable: bool
    leader_replication_throttled_replicas: tuple[str, ...]
    follower_replication_throttled_replicas: tuple[str, ...]
    _origins: Mapping[str, Origin] = field(repr=False, hash=False)

    @property
    def limits(self) -> tuple[int | None, ...]:
        """By time, by the partition's size and by the topic's, as far as the policy applies them."""
        limits = self.retention_ms, self.retention_bytes, self.retention_topic_bytes
        return limits if self.delete and not self.internal else (None, None, None)

    @property
    def has_limit(self) -> bool:
        return self.limits != (None, None, None)

    @property
    def yields_to_budget(self) -> bool:
        """The disk budget takes only from a topic that loses its oldest records in any case."""
        return self.has_limit and not self.deletion_protection

    @property
    def topic_cap(self) -> int | None:
        return self.limits[-1]

    def origin(self, topic_key: str) -> Origin:
        """The key that supplied this setting's value, such as `log.retention.hours` for `retention.ms`."""
        return self._origins[topic_key]


@dataclass(frozen=True, slots=True)
class BrokerConfig:
    """A broker's effective settings. An attribute named after a row of the table is filled from it."""

    node_id: int
    broker_rack: str | None
    log_dir: str
    listeners: tuple[Endpoint, ...]
    advertised_listeners: tuple[Endpoint, ...]
    """Only those that were set. A listener without an entry advertises the address that it is bound to."""
    inter_broker_listener_name: str | None
    mode: Mode
    ack_fsync: bool
    disk_budget: str
    audit_log: bool
    log_level: str
    log_format: str
    scrub_interval_ms: int
    scrub_bytes_per_second: int
    undo_window_ms: int
    num_partitions: int
    default_replication_factor: int
    auto_create_topics_enable: bool
    delete_topic_enable: bool
    socket_request_max_bytes: int
    fetch_max_bytes: int
    connections_max_idle_ms: int
    max_connections: int
    queued_max_request_bytes: int
    max_partitions: int
    producer_id_expiration_ms: int

    ssl_keystore_location: str | None
    ssl_key_password: str | None = field(repr=False)
    ssl_truststore_location: str | None
    ssl_client_auth: str
    ssl_endpoint_identification_algorithm: str
    sasl_enabled_mechanisms: tuple[str, ...]
    users_file: str | None
    users_default_role: str
    connections_max_reauth_ms: int
    ssl_principal_mapping_rules: str
    authorizer_class_name: str
    super_users: str
    allow_everyone_if_no_acl_found: bool
    http_allowed_hosts: tuple[str, ...]

    log_retention_check_interval_ms: int
    log_initial_task_delay_ms: int
    log_cleaner_enable: bool
    log_cleaner_backoff_ms: int
    log_cleaner_dedupe_buffer_size: int
    log_cleaner_io_buffer_load_factor: float
    log_cleaner_io_max_bytes_per_second: float
    log_flush_offset_checkpoint_interval_ms: int

    group_initial_rebalance_delay_ms: int
    group_min_session_timeout_ms: int
    group_max_session_timeout_ms: int
    group_max_size: int
    group_consumer_session_timeout_ms: int
    group_consumer_min_session_timeout_ms: int
    group_consumer_max_session_timeout_ms: int
    group_consumer_heartbeat_interval_ms: int
    group_consumer_min_heartbeat_interval_ms: int
    group_consumer_max_heartbeat_interval_ms: int
    group_consumer_assignment_interval_ms: int
    group_consumer_min_assignment_interval_ms: int
    group_consumer_max_assignment_interval_ms: int
    group_consumer_max_size: int
    group_consumer_assignors: tuple[str, ...]
    group_consumer_migration_policy: str
    offsets_retention_minutes: int
    offsets_retention_check_interval_ms: int
    offset_metadata_max_bytes: int
    offsets_topic_num_partitions: int
    offsets_topic_replication_factor: int
    offsets_topic_segment_bytes: int
    offsets_commit_timeout_ms: int

    transaction_max_timeout_ms: int
    transactional_id_expiration_ms: int
    transaction_remove_expired_transaction_cleanup_interval_ms: int
    transaction_state_log_num_partitions: int
    transaction_state_log_replication_factor: int
    transaction_state_log_min_isr: int
    transaction_state_log_segment_bytes: int

    etcd_endpoints: tuple[str, ...]
    cluster_id: str
    etcd_prefix: str
    etcd_username: str | None
    etcd_password: str | None = field(repr=False)
    etcd_truststore_location: str | None
    etcd_keystore_location: str | None
    broker_session_timeout_ms: int
    broker_heartbeat_interval_ms: int
    replica_lag_time_max_ms: int
    replica_fetch_wait_max_ms: int
    replica_fetch_max_bytes: int
    leader_replication_throttled_rate: int
    follower_replication_throttled_rate: int
    auto_leader_rebalance_enable: bool
    leader_imbalance_check_interval_seconds: int

    @property
    def idle_seconds(self) -> float:
        """`connections.max.idle.ms` as a timer can take it. A value that turns it off gives 24 days."""
        longest_ms = 2**31 - 1
        return (
            min(self.connections_max_idle_ms, longest_ms) if self.connections_max_idle_ms > 0 else longest_ms
        ) / 1000

    @property
    def peer_listener(self) -> Endpoint:
        """The one that other brokers connect to."""
        named = (each for each in self.listeners if each.name == self.inter_broker_listener_name)
        return next(named, self.listeners[0])


def _keys_by_attribute(
    table: Mapping[str, Setting], config: type[TopicConfig | BrokerConfig]
) -> dict[str, str]:
    keys = {name.removeprefix("cordwood.").replace(".", "_"): name for name in table}
    return {member.name: keys[member.name] for member in fields(config) if member.name in keys}


_TOPIC_KEYS = _keys_by_attribute(TOPIC, TopicConfig)
_BROKER_KEYS = _keys_by_attribute(BROKER, BrokerConfig)


def resolve_topic(
    overrides: Mapping[str, str], layers: BrokerLayers, *, internal: bool = False
) -> TopicConfig:
    """Combine a topic's checked overrides with the broker's settings. Internal topics are in mode `kafka`."""
    settings = effective_settings(overrides, layers, internal=internal)
    if "internal.segment.bytes" in settings:
        settings["segment.bytes"] = settings["internal.segment.bytes"]
    values: dict[str, Any] = {name: setting.value for name, setting in settings.items()}
    attributes = {attribute: values[name] for attribute, name in _TOPIC_KEYS.items()}
    groups = values["cordwood.retention.hold.groups"]
    as_kafka = values["cordwood.mode"] == Mode.KAFKA
    attributes.update(
        mode=Mode(values["cordwood.mode"]),
        by_segment=as_kafka,
        acts_at_checks=as_kafka,
        finishes_rounds=not as_kafka,
        needs_keys=as_kafka,
        internal=internal,
        compact="compact" in values["cleanup.policy"],
        delete="delete" in values["cleanup.policy"],
        retention_ms=_limit(values["retention.ms"]),
        retention_bytes=_limit(values["retention.bytes"]),
        retention_topic_bytes=_limit(values["cordwood.retention.topic.bytes"]),
        by_arrival=values["cordwood.retention.clock"] == "arrival" and not internal,
        retention_hold_groups=groups,
        hold_gives_way=values["cordwood.retention.hold.overflow"] == "drop",
        retention_consumed_ms=_limit(values["cordwood.retention.consumed.ms"]) if groups else None,
        removal_paused=values["cordwood.removal.paused"] and not internal,
        log_append_time=values["message.timestamp.type"] == "LogAppendTime",
        compression_level=values.get(f"compression.{values['compression.type']}.level"),
    )
    return TopicConfig(**attributes, _origins={name: setting.origin for name, setting in settings.items()})


def resolve_broker(layers: BrokerLayers) -> BrokerConfig:
    values: dict[str, Any] = {name: layers.value(name) for name in BROKER}
    attributes = {attribute: values[name] for attribute, name in _BROKER_KEYS.items()}
    attributes.update(
        mode=layers.mode,
        log_dir=values["log.dirs"][0],
        listeners=endpoints("listeners", layers),
        advertised_listeners=endpoints("advertised.listeners", layers),
        inter_broker_listener_name=inter_broker_listener_name(layers),
        etcd_endpoints=values["cordwood.etcd"],
    )
    return BrokerConfig(**attributes)


def _limit(value: int) -> int | None:
    return None if value < 0 else value
