"""Kafka's broker settings that Cordwood does not have: which are harmless, and which must not be ignored."""

from collections.abc import Collection, Mapping

from cordwood.config.listeners import Endpoint
from cordwood.config.old_names import OLD_BROKER_KEYS
from cordwood.config.table import BROKER
from cordwood.config.values import quoted
from cordwood_client.errors import InvalidConfig

_ONLY_PEM = "Cordwood's TLS takes only the PEM files and settings in docs/security.md"
_USERS_FILE = "users come from cordwood.users.file, or from `cordwood configs --user`"
_NO_PLUGINS = "Cordwood cannot load Java classes"
_SHARED = "all listeners share one certificate and one users file"
_PER_LISTENER = "listener.name."

# What would guard a broker in Kafka. By the start of the name: why it cannot be honoured.
_GUARDS = {
    "authorizer.": _NO_PLUGINS,
    "alter.config.policy.class.name": _NO_PLUGINS,
    "create.topic.policy.class.name": _NO_PLUGINS,
}
_TLS_GUARDS = {"ssl.": _ONLY_PEM, "principal.builder.class": _USERS_FILE}
_SIGN_IN_GUARDS = {
    "sasl.jaas.config": _USERS_FILE,
    "sasl.server.callback.handler.class": _USERS_FILE,
    "principal.builder.class": _USERS_FILE,
}
# These only tune Java's TLS.
_HARMLESS_TLS = (
    "ssl.allow.", "ssl.keymanager.algorithm", "ssl.keystore.password",
    "ssl.protocol", "ssl.secure.random.implementation", "ssl.trustmanager.algorithm",
    "ssl.truststore.password",
)  # fmt: skip
# These only tune ways to sign in that Cordwood does not offer.
_HARMLESS_SASL = ("sasl.kerberos.", "sasl.login.refresh.")
# Any of these may hold a secret, and a live setting is stored and described.
_SECURITY = (
    *_GUARDS, *_TLS_GUARDS, *_SIGN_IN_GUARDS, _PER_LISTENER, "sasl.", "config.providers",
    "delegation.token.secret.key", "security.inter.broker.protocol", "remote.log.storage.system.enable",
)  # fmt: skip

# The starts of the names that Kafka can alter live, and then of those that it cannot.
_HARMLESS_LIVE = (
    "background.threads", "cordoned.log.dirs", "follower.",
    "max.connection.", "max.connections.",
    "metric.reporters", "num.io.threads", "num.network.threads", "num.recovery.threads.",
    "num.replica.fetchers", "remote.", "replica.alter.log.dirs.io.", "transaction.partition.verification.",
    "errors.deadletterqueue.", "group.consumer.", "group.coordinator.", "group.share.", "group.streams.",
    "share.",
)  # fmt: skip
_HARMLESS_STATIC = (
    "add.partitions.to.txn.", "alter.log.dirs.",
    "auto.include.jmx.reporter", "control.plane.listener.name", "eligible.leader.replicas.enable",
    "password.encoder.", "broker.id.generation.",
    "client.quota.", "connection.failed.", "controlled.shutdown.",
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
    return name in OLD_BROKER_KEYS or name.startswith((*_HARMLESS_LIVE, *_HARMLESS_STATIC, *_SECURITY))


def needs_restart_in_kafka(name: str) -> bool:
    return name in OLD_BROKER_KEYS or (
        name.startswith(_HARMLESS_STATIC) and not name.startswith(_HARMLESS_LIVE)
    )


def refuse_if_unsafe_live(name: str, value: str) -> None:
    if (
        name.startswith(_SECURITY)
        and not name.startswith(_HARMLESS_SASL)
        and not _asks_for_nothing(name, value)
    ):
        raise _refusal(name, "Cordwood takes security and storage settings only at the start")


def refuse_if_unsafe(given: Mapping[str, str], listeners: Collection[Endpoint]) -> None:
    """Refuse a setting without which this broker would be less protected than Kafka with the same file."""
    for name, value in given.items():
        if name in BROKER:
            if "${" in value and given.get("config.providers", "").strip():
                raise _refusal("config.providers", f"{_NO_PLUGINS}, so write out the value of {name}")
        elif name.startswith(_PER_LISTENER):
            for listener in listeners:
                start = f"{_PER_LISTENER}{listener.name.lower()}."
                key = name.lower().removeprefix(start)
                # A sign-in setting has the mechanism in front, as in plain.sasl.jaas.config.
                if any(_why_unsafe(each, value, [listener]) for each in (key, key.partition(".")[2])):
                    raise _refusal(name, _SHARED)
        elif why := _why_unsafe(name, value, listeners):
            raise _refusal(name, why)


def _why_unsafe(name: str, value: str, listeners: Collection[Endpoint]) -> str | None:
    guards = dict(_GUARDS)
    if any(listener.uses_tls for listener in listeners) and not name.startswith(_HARMLESS_TLS):
        guards |= _TLS_GUARDS
    if any(listener.needs_sign_in for listener in listeners):
        guards |= _SIGN_IN_GUARDS
    whys = (why for start, why in guards.items() if name.startswith(start))
    return None if _asks_for_nothing(name, value) else next(whys, None)


def _asks_for_nothing(name: str, value: str) -> bool:
    text = value.strip()
    match name:
        case "ssl.enabled.protocols" if "TLSv1.2" in text:  # The oldest that Cordwood allows.
            return True
        case "principal.builder.class" if text.startswith("org.apache.kafka.common.security."):
            return True
        case "remote.log.storage.system.enable" if text.lower() == "false":
            return True
    return not text


def _refusal(name: str, why: str) -> InvalidConfig:
    # The value can be a password, so it stays out of the message.
    return InvalidConfig(f"{quoted(name)} cannot be honoured: {why}. Remove it to run without.")
