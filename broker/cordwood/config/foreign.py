"""Kafka's broker settings that Cordwood does not have: which are harmless, and which must not be ignored."""

from cordwood_client.errors import InvalidConfig

from .values import quoted

_NO_SECURITY = "Cordwood has no TLS, sign-in or access control"
_NO_PLUGINS = "Cordwood cannot load Java classes"

# By the start of the name: why it cannot be honoured, and the value that asks for nothing.
_MISLEADING = {
    "ssl.": (_NO_SECURITY, ""),
    "sasl.": (_NO_SECURITY, ""),
    "listener.name.": (_NO_SECURITY, ""),
    "authorizer.": (_NO_SECURITY, ""),
    "principal.builder.class": (_NO_SECURITY, ""),
    "delegation.token.secret.key": (_NO_SECURITY, ""),
    "security.inter.broker.protocol": (_NO_SECURITY, "plaintext"),
    "alter.config.policy.class.name": (_NO_PLUGINS, ""),
    "create.topic.policy.class.name": (_NO_PLUGINS, ""),
    "config.providers": (_NO_PLUGINS, ""),
    "remote.log.storage.system.enable": ("Cordwood has no tiered storage", "false"),
}

# The starts of the names that Kafka can alter live, and then of those that it cannot.
_HARMLESS_LIVE = (
    "background.threads", "cordoned.log.dirs", "follower.", "leader.replication.throttled.rate",
    "max.connection", "metric.reporters", "num.io.threads", "num.network.threads", "num.recovery.threads.",
    "num.replica.fetchers", "remote.", "replica.alter.log.dirs.io.", "transaction.partition.verification.",
    "errors.deadletterqueue.", "group.consumer.", "group.coordinator.", "group.share.", "group.streams.",
    "share.",
)  # fmt: skip
_HARMLESS_STATIC = (
    "add.partitions.to.txn.", "allow.everyone.if.no.acl.found", "alter.log.dirs.", "broker.id.generation.",
    "broker.rack", "client.quota.", "connection.failed.", "connections.max.reauth.ms", "controlled.shutdown.",
    "controller.", "delegation.token.", "delete.records.purgatory.", "early.start.listeners",
    "fetch.purgatory.", "initial.broker.registration.", "inter.broker.protocol.version", "internal.metadata.",
    "kafka.metrics.", "leader.imbalance.per.broker.", "log.dir.failure.", "log.message.downconversion.",
    "log.message.format.version", "max.incremental.fetch.", "max.request.partition.", "metadata.", "metrics.",
    "num.replica.alter.", "offsets.commit.required.acks", "offsets.load.", "offsets.topic.compression.",
    "process.roles", "producer.id.expiration.check.", "producer.purgatory.", "queued.max.", "quota.",
    "replica.fetch.backoff.ms", "replica.fetch.min.bytes", "replica.fetch.response.", "replica.high.",
    "replica.selector.", "replica.socket.", "replication.quota.", "request.timeout.ms", "reserved.broker.",
    "security.providers", "server.max.startup.", "socket.connection.", "socket.listen.", "socket.receive.",
    "socket.send.", "super.users", "telemetry.", "transaction.", "transactional.",
    "unclean.leader.election.interval.ms", "unstable.", "zookeeper.",
)  # fmt: skip


def is_kafka_setting(name: str) -> bool:
    return name.startswith((*_HARMLESS_LIVE, *_HARMLESS_STATIC, *_MISLEADING))


def needs_restart_in_kafka(name: str) -> bool:
    return name.startswith(_HARMLESS_STATIC) and not name.startswith(_HARMLESS_LIVE)


def refuse_if_misleading(name: str, value: str) -> None:
    """Refuse a setting whose owner would believe in a protection that is not there."""
    for start, (why, off) in _MISLEADING.items():
        if name.startswith(start) and value.strip().lower() not in ("", off):
            # The value can be a password, so it stays out of the message.
            raise InvalidConfig(f"{quoted(name)} cannot be honoured: {why}. Remove it to run without.")
