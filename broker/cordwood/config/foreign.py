"""Kafka's broker settings that Cordwood does not have: which are harmless, and which must not be ignored."""

from cordwood_client.errors import InvalidConfig

from .values import quoted

_ONLY_PEM = "Cordwood's TLS takes only the PEM files and settings in docs/security.md"
_USERS_FILE = "users and their roles come from cordwood.users.file"
_NO_PLUGINS = "Cordwood cannot load Java classes"

# By the start of the name: why it cannot be honoured, and the value that asks for nothing.
_MISLEADING = {
    "ssl.": (_ONLY_PEM, ""),
    "sasl.": (_USERS_FILE, ""),
    "listener.name.": ("all listeners share one certificate and one users file", ""),
    "authorizer.": (_USERS_FILE, ""),
    "super.users": (_USERS_FILE, ""),
    "principal.builder.class": (_USERS_FILE, ""),
    "delegation.token.secret.key": ("Cordwood has no delegation tokens", ""),
    "connections.max.reauth.ms": ("a connection signs in once, and ends when its user is removed", "0"),
    "security.inter.broker.protocol": ("inter.broker.listener.name chooses how brokers connect", "plaintext"),
    "alter.config.policy.class.name": (_NO_PLUGINS, ""),
    "create.topic.policy.class.name": (_NO_PLUGINS, ""),
    "config.providers": (_NO_PLUGINS, ""),
    "remote.log.storage.system.enable": ("Cordwood has no tiered storage", "false"),
}

# The starts of the names that Kafka can alter live, and then of those that it cannot.
_HARMLESS_LIVE = (
    "background.threads", "cordoned.log.dirs", "follower.", "leader.replication.throttled.rate",
    "max.connection.", "max.connections.",
    "metric.reporters", "num.io.threads", "num.network.threads", "num.recovery.threads.",
    "num.replica.fetchers", "remote.", "replica.alter.log.dirs.io.", "transaction.partition.verification.",
    "errors.deadletterqueue.", "group.consumer.", "group.coordinator.", "group.share.", "group.streams.",
    "share.",
)  # fmt: skip
_HARMLESS_STATIC = (
    "add.partitions.to.txn.", "allow.everyone.if.no.acl.found", "alter.log.dirs.", "broker.id.generation.",
    "broker.rack", "client.quota.", "connection.failed.", "controlled.shutdown.",
    "controller.", "delegation.token.", "delete.records.purgatory.", "early.start.listeners",
    "fetch.purgatory.", "initial.broker.registration.", "inter.broker.protocol.version", "internal.metadata.",
    "kafka.metrics.", "leader.imbalance.per.broker.", "log.dir.failure.", "log.message.downconversion.",
    "log.message.format.version", "max.incremental.fetch.", "max.request.partition.", "metadata.", "metrics.",
    "num.replica.alter.", "offsets.commit.required.acks", "offsets.load.", "offsets.topic.compression.",
    "process.roles", "producer.id.expiration.check.", "producer.purgatory.", "queued.max.", "quota.",
    "replica.fetch.backoff.ms", "replica.fetch.min.bytes", "replica.fetch.response.", "replica.high.",
    "replica.selector.", "replica.socket.", "replication.quota.", "request.timeout.ms", "reserved.broker.",
    "security.providers", "server.max.startup.", "socket.connection.", "socket.listen.", "socket.receive.",
    "socket.send.", "telemetry.", "transaction.",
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
