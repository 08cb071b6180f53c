"""Every setting, once. Parsing, precedence, describing and the manual's tables all follow from these rows."""

from dataclasses import dataclass, replace
from enum import Enum, StrEnum

from cordwood.config.values import (
    DiskShare,
    MatchesPattern,
    OneOf,
    Positive,
    Range,
    Type,
    Validator,
    Value,
    parse,
)

NEVER = 2**63 - 1
"""Kafka's value for a time or a count that is never reached."""

MIN_RECLAIM_LAG_MS = 10_000
"""Also the time within which what a request or a change of settings removed is off the disk."""

NO_EFFECT = "Has no effect in Cordwood."


class Mode(StrEnum):
    EXACT = "exact"
    KAFKA = "kafka"


class Live(Enum):
    """Whether a broker setting can be altered without a restart. Topic settings always can."""

    NO = "no"
    YES = "yes"
    IN_EXACT = "in `exact`"


@dataclass(frozen=True, slots=True)
class Setting:
    name: str
    type: Type
    default: Value | None
    rule: Validator | None
    doc: str
    live: Live = Live.NO
    kafka_rule: Validator | None = None
    """A further limit that Kafka has. Mode `exact` lifts it, with a warning."""
    broker: str = ""
    """For a topic setting, the broker setting that supplies its default."""
    stands_for: str = ""
    """The setting in milliseconds that this one is another form of. Forms rank in the order of their rows."""
    unit_ms: int = 1
    inert: bool = False
    """Kafka has it and Cordwood does not act on it. A value other than the default earns a warning."""

    def parse(self, text: str) -> Value:
        return parse(self.name, self.type, text)

    def is_live(self, mode: Mode) -> bool:
        return self.live is Live.YES or (self.live is Live.IN_EXACT and mode is Mode.EXACT)


BOOLEAN, STRING, INT, LONG, DOUBLE, LIST, PASSWORD = Type
_MINUTE, _HOUR, _DAY = 60_000, 3_600_000, 86_400_000
_KIB, _MIB, _GIB = 1 << 10, 1 << 20, 1 << 30
_INT_MAX = 2**31 - 1

_POLICIES = OneOf(("compact", "delete"), "To keep everything, use delete with retention.ms=-1.")
_CODECS = OneOf(("uncompressed", "zstd", "lz4", "snappy", "gzip", "producer"))
_KAFKA_RETENTION = Range(-1, remedy="Use -1 for no limit.")
_KAFKA_SEGMENT = Range(_MIB, remedy="For smaller segments, set internal.segment.bytes on the topic.")
_KEY_MAP_SIZE = Range(
    _MIB + 1,
    too_low="requirement failed: log.cleaner.dedupe.buffer.size must be at least 1MB per cleaner thread. "
    f"Use {_MIB + 1} or more.",
)
_GZIP_LEVEL = MatchesPattern(
    r"-1|[1-9]", "1 to 9, or -1",
    "Invalid value {value} for configuration {name}: Value must be between 1 and 9 or equal to -1.",
)  # fmt: skip
_THROTTLED = MatchesPattern(
    r"\*|(\d*:\d*)?(,(\d*:\d*)?)*", "`*`, or `partition:broker` pairs",
    "Invalid value {value} for configuration {name}: {name} must be the literal '*' or a list of replicas "
    "in the following format: [partitionId]:[brokerId],[partitionId]:[brokerId],...",
)  # fmt: skip
_NO_TIERS = MatchesPattern(
    "false", "`false`",
    "Tiered Storage functionality is disabled in the broker. Topic cannot be configured with remote log "
    "storage. Cordwood keeps all data on the broker's disk: remove {name}.",
)  # fmt: skip
_URLS = MatchesPattern(
    r"(https?://[^,\s]+(,https?://[^,\s]+)*)?", "URLs",
    "Invalid value {value} for configuration {name}: Expected URLs such as http://127.0.0.1:2379.",
)  # fmt: skip
_AUTHORIZER = MatchesPattern(
    r"|org\.apache\.kafka\.metadata\.authorizer\.StandardAuthorizer"
    r"|kafka\.security\.(authorizer\.|auth\.Simple)AclAuthorizer",
    "Kafka's class, or empty",
    "{name} cannot be honoured: Cordwood cannot load Java classes. For access lists, use "
    "org.apache.kafka.metadata.authorizer.StandardAuthorizer.",
)  # fmt: skip
_MIGRATIONS = MatchesPattern(
    r"(?i:bidirectional|upgrade|downgrade|disabled)", "`bidirectional`, `upgrade`, `downgrade`, `disabled`",
    "Invalid value {value} for configuration {name}: Use bidirectional, upgrade, downgrade or disabled.",
)  # fmt: skip
_LEAST, _MOST = "The least that a group may set for that.", "The most that a group may set for that."
_PEM = OneOf(("PEM",), "Convert the store with: openssl pkcs12 -in STORE -out FILE.pem")
_HOSTNAME_CHECK = MatchesPattern(
    r"(?i:https)?", "`https`, or empty",
    "Invalid value {value} for configuration {name}: Use https, or nothing."
)  # fmt: skip
_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_GROUPS = MatchesPattern(
    r"([^,]{1,255}(,[^,]{1,255}){0,999})?", "up to 1,000 names",
    "Invalid value for configuration {name}: Give up to 1,000 names of 1 to 255 characters, with commas.",
)  # fmt: skip
_ONE_LINE = MatchesPattern(
    r".{0,255}", "up to 255 characters",
    "Invalid value for configuration {name}: Give one line of up to 255 characters.",
)  # fmt: skip
_CLUSTER_ID = MatchesPattern(
    r"[A-Za-z0-9_+/=-]{0,64}", "up to 64 characters",
    "Invalid value for configuration {name}: Give up to 64 letters, digits, dashes and underscores.",
)  # fmt: skip
_NOT_EMPTY = MatchesPattern(r"(?s).+", "not empty", "Configuration '{name}' must not be empty.")


def _inert(name: str, kind: Type, default: Value, rule: Validator | None = None, broker: str = "") -> Setting:
    return Setting(name, kind, default, rule, NO_EFFECT, broker=broker, inert=True)


# fmt: off
_TOPIC_ROWS = (
    Setting("cordwood.mode", STRING, "exact", OneOf(("exact", "kafka")),
            "Whether limits mean what they say, or what they mean in Kafka.", broker="cordwood.mode"),
    Setting("cleanup.policy", LIST, ("delete",), _POLICIES,
            "Keep each key's latest value, apply the retention limits, or both. Empty keeps everything.",
            broker="log.cleanup.policy"),
    Setting("retention.ms", LONG, 7 * _DAY, None, "The age at which records are removed. -1 is no limit.",
            kafka_rule=_KAFKA_RETENTION, broker="log.retention.ms"),
    Setting("retention.minutes", INT, None, None, "The age limit in minutes. Only in mode exact.",
            stands_for="retention.ms", unit_ms=_MINUTE),
    Setting("retention.hours", INT, None, None, "The age limit in hours. Only in mode exact.",
            stands_for="retention.ms", unit_ms=_HOUR),
    Setting("retention.bytes", LONG, -1, None, "The size limit of each partition. -1 is no limit.",
            broker="log.retention.bytes"),
    Setting("cordwood.retention.topic.bytes", LONG, -1, None,
            "The size limit of one copy of the whole topic. -1 is no limit.",
            broker="cordwood.retention.topic.bytes"),
    Setting("cordwood.reclaim.lag.ms", LONG, _HOUR, Range(MIN_RECLAIM_LAG_MS),
            "How long what a limit removed may stay on disk in mode exact. At most a tenth of retention.ms.",
            broker="cordwood.reclaim.lag.ms"),
    Setting("cordwood.retention.clock", STRING, "event", OneOf(("event", "arrival")),
            "Whether a record ages from its own timestamp, or from when the broker took it.",
            broker="cordwood.retention.clock"),
    Setting("cordwood.retention.hold.groups", LIST, (), _GROUPS,
            "Consumer groups. No limit removes a record that one of them has not committed past."),
    Setting("cordwood.retention.hold.overflow", STRING, "refuse", OneOf(("refuse", "drop")),
            "When held records reach a size limit, whether writes are refused or the hold gives way."),
    Setting("cordwood.retention.consumed.ms", LONG, -1, Range(-1),
            "How long a record stays once every holding group has read it. -1 is no limit."),
    Setting("cordwood.undo.window.ms", LONG, 0, Range(0, 3650 * _DAY),
            "How long a change of settings or a deletion can be taken back.",
            broker="cordwood.undo.window.ms"),
    Setting("cordwood.deletion.protection", BOOLEAN, False, None,
            "Whether deleting the topic or its records, or tightening its limits, is refused."),
    Setting("cordwood.removal.paused", BOOLEAN, False, None,
            "Whether all removal stops: limits, compaction, deletions and erasure.",
            broker="cordwood.removal.paused"),
    Setting("cordwood.compaction.strategy", STRING, "offset", OneOf(("offset", "timestamp", "header")),
            "What makes a record the latest of its key."),
    Setting("cordwood.compaction.header", STRING, "", _ONE_LINE,
            "The header that holds a record's version, for the strategy header."),
    Setting("segment.bytes", INT, _GIB, Range(14), "The size at which a new segment starts.",
            kafka_rule=_KAFKA_SEGMENT, broker="log.segment.bytes"),
    Setting("internal.segment.bytes", INT, None, Range(14),
            "Replaces segment.bytes, and can be under 1 MiB in both modes."),
    Setting("segment.ms", LONG, 7 * _DAY, Range(1), "The age at which a new segment starts.",
            broker="log.roll.ms"),
    Setting("segment.jitter.ms", LONG, 0, Range(0), "The most that is taken off segment.ms at random.",
            broker="log.roll.jitter.ms"),
    Setting("segment.index.bytes", INT, 10 * _MIB, Range(4), "The index size at which a new segment starts.",
            broker="log.index.size.max.bytes"),
    Setting("index.interval.bytes", INT, 4 * _KIB, Range(0), "The bytes of log between two index entries.",
            broker="log.index.interval.bytes"),
    Setting("delete.retention.ms", LONG, _DAY, Range(0), "How long a tombstone stays once it is compacted.",
            broker="log.cleaner.delete.retention.ms"),
    Setting("min.compaction.lag.ms", LONG, 0, Range(0), "The age before which a record is not compacted.",
            broker="log.cleaner.min.compaction.lag.ms"),
    Setting("max.compaction.lag.ms", LONG, NEVER, Range(1),
            "The age at which a record is due for compaction. No less than min.compaction.lag.ms.",
            broker="log.cleaner.max.compaction.lag.ms"),
    Setting("min.cleanable.dirty.ratio", DOUBLE, 0.5, Range(0, 1),
            "The uncompacted share of a log above which compaction starts.",
            broker="log.cleaner.min.cleanable.ratio"),
    Setting("flush.messages", LONG, NEVER, Range(1),
            "Without cordwood.ack.fsync, the records between syncs.",
            broker="log.flush.interval.messages"),
    Setting("flush.ms", LONG, NEVER, Range(0), "Without cordwood.ack.fsync, the time between syncs.",
            broker="log.flush.interval.ms"),
    Setting("message.timestamp.type", STRING, "CreateTime", OneOf(("CreateTime", "LogAppendTime")),
            "Whether records carry the producer's or the broker's time.",
            broker="log.message.timestamp.type"),
    Setting("message.timestamp.before.max.ms", LONG, NEVER, Range(0),
            "How far in the past a producer's timestamp can be.",
            broker="log.message.timestamp.before.max.ms"),
    Setting("message.timestamp.after.max.ms", LONG, _HOUR, Range(0),
            "How far in the future a producer's timestamp can be.",
            broker="log.message.timestamp.after.max.ms"),
    Setting("max.message.bytes", INT, _MIB + 12, Range(0), "The largest batch, after compression.",
            broker="message.max.bytes"),
    Setting("compression.type", STRING, "producer", _CODECS,
            "The codec of stored batches. With producer, each stays as it was sent.",
            broker="compression.type"),
    Setting("compression.gzip.level", INT, -1, _GZIP_LEVEL, "The level when the broker applies gzip.",
            broker="compression.gzip.level"),
    Setting("compression.lz4.level", INT, 9, Range(1, 17), "The level when the broker applies lz4.",
            broker="compression.lz4.level"),
    Setting("compression.zstd.level", INT, 3, Range(-131072, 22), "The level when the broker applies zstd.",
            broker="compression.zstd.level"),
    Setting("min.insync.replicas", INT, 1, Range(1), "The fewest in-sync replicas that can take acks=all.",
            broker="min.insync.replicas"),
    Setting("unclean.leader.election.enable", BOOLEAN, False, None,
            "Whether a replica that is out of sync can lead, which loses records.",
            broker="unclean.leader.election.enable"),
    Setting("leader.replication.throttled.replicas", LIST, (), _THROTTLED,
            "The leaders that throttle any follower that is out of sync, not only a new one."),
    Setting("follower.replication.throttled.replicas", LIST, (), _THROTTLED,
            "The followers that throttle themselves whenever they are out of sync."),
    _inert("errors.deadletterqueue.group.enable", BOOLEAN, False),
    _inert("file.delete.delay.ms", LONG, _MINUTE, Range(0), "log.segment.delete.delay.ms"),
    _inert("local.retention.bytes", LONG, -2, Range(-2), "log.local.retention.bytes"),
    _inert("local.retention.ms", LONG, -2, Range(-2), "log.local.retention.ms"),
    _inert("max.decompressed.message.bytes", INT, _INT_MAX - 8, Range(1, _INT_MAX - 8),
           "max.decompressed.message.bytes"),
    _inert("preallocate", BOOLEAN, False, None, "log.preallocate"),
    _inert("remote.copy.lag.bytes", LONG, -1, Range(-1), "log.remote.copy.lag.bytes"),
    _inert("remote.copy.lag.ms", LONG, 0, Range(-1), "log.remote.copy.lag.ms"),
    _inert("remote.log.copy.disable", BOOLEAN, False),
    _inert("remote.log.delete.on.disable", BOOLEAN, False),
    _inert("remote.storage.enable", BOOLEAN, False, _NO_TIERS),
)

# Defaults for topics that differ from the topic's own row. The others are derived from that row, below.
_TOPIC_DEFAULT_ROWS = (
    Setting("log.retention.ms", LONG, None, None, "The default retention.ms.", Live.YES),
    Setting("log.retention.minutes", INT, None, None, "The default retention.ms, in minutes.", Live.IN_EXACT,
            stands_for="log.retention.ms", unit_ms=_MINUTE),
    Setting("log.retention.hours", INT, 168, None, "The default retention.ms, in hours.", Live.IN_EXACT,
            stands_for="log.retention.ms", unit_ms=_HOUR),
    Setting("log.roll.ms", LONG, None, None, "The default segment.ms.", Live.YES),
    Setting("log.roll.hours", INT, 168, Range(1), "The default segment.ms, in hours.",
            stands_for="log.roll.ms", unit_ms=_HOUR),
    Setting("log.roll.jitter.ms", LONG, None, None, "The default segment.jitter.ms.", Live.YES),
    Setting("log.roll.jitter.hours", INT, 0, Range(0), "The default segment.jitter.ms, in hours.",
            stands_for="log.roll.jitter.ms", unit_ms=_HOUR),
    Setting("log.flush.interval.ms", LONG, None, Range(0), "The default flush.ms.", Live.YES),
    Setting("log.flush.scheduler.interval.ms", LONG, NEVER, Range(0),
            "The default flush.ms, if log.flush.interval.ms is not set.", stands_for="log.flush.interval.ms"),
)

_BROKER_ROWS = (
    Setting("node.id", INT, 1, Range(0), "This broker's id. Also spelled broker.id."),
    Setting("broker.rack", STRING, None, _ONE_LINE,
            "Its rack or zone. A partition's replicas avoid sharing one."),
    Setting("cordwood.cluster.id", STRING, "", _CLUSTER_ID, "The id of a new cluster. Empty is random."),
    Setting("log.dirs", LIST, ("./cordwood-data",), None, "The one data directory. Also spelled log.dir."),
    Setting("listeners", LIST, ("PLAINTEXT://127.0.0.1:9092",), None,
            "Where to listen. An empty host is every interface; port 0 is any free port."),
    Setting("advertised.listeners", LIST, None, None,
            "The address that each listener gives to its clients, if not its own."),
    Setting("listener.security.protocol.map", STRING,
            "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT", None,
            "The protocol of each listener name."),
    Setting("controller.listener.names", LIST, None, None,
            "Listeners to leave out, since a broker that is controller needs none."),
    Setting("inter.broker.listener.name", STRING, None, None, "The listener that other brokers connect to."),
    Setting("cordwood.ack.fsync", BOOLEAN, True, None,
            "Whether a record is synced to disk before acks=all is answered and readers see it."),
    Setting("cordwood.disk.budget", STRING, "-1", DiskShare(),
            "The most that the data directory may take. -1 is no limit.", Live.YES),
    Setting("cordwood.audit.log", BOOLEAN, False, None,
            "Whether each entry of the history is also logged, as a line of JSON.", Live.YES),
    Setting("cordwood.log.level", STRING, "info", OneOf(("debug", "info", "warning", "error")),
            "The least severe lines that are logged."),
    Setting("cordwood.log.format", STRING, "text", OneOf(("text", "json")), "How each line is logged."),
    Setting("cordwood.scrub.interval.ms", LONG, 7 * _DAY, Range(-1),
            "The time between two checks of all stored batches. -1 is never.", Live.YES),
    Setting("cordwood.scrub.bytes.per.second", LONG, 16 * _MIB, Range(1), "How fast that check reads.",
            Live.YES),
    Setting("num.partitions", INT, 1, Range(1), "The partitions of a new topic, if not given."),
    Setting("default.replication.factor", INT, 1, Range(1), "The replicas of a new topic, if not given."),
    Setting("auto.create.topics.enable", BOOLEAN, True, None, "Whether first use creates a topic."),
    Setting("delete.topic.enable", BOOLEAN, True, None, "Whether topics can be deleted."),
    Setting("socket.request.max.bytes", INT, 100 * _MIB, Range(1), "The largest request."),
    Setting("fetch.max.bytes", INT, 55 * _MIB, Range(_KIB), "The most data in one reply to a fetch."),
    Setting("connections.max.idle.ms", LONG, 10 * _MINUTE, None, "How long a silent connection stays open."),
    Setting("max.connections", INT, 10_000, Range(1),
            "The most open connections, and never more than half of the open-file limit."),
    Setting("queued.max.request.bytes", LONG, 512 * _MIB, None,
            "The most bytes of requests and replies that all connections hold together. -1 is no limit."),
    Setting("cordwood.max.partitions", INT, 20_000, Range(1), "The most partitions of all topics together."),
    Setting("producer.id.expiration.ms", INT, _DAY, Range(1),
            "How long a silent idempotent producer is remembered.", Live.YES),

    Setting("ssl.keystore.location", STRING, None, None,
            "A PEM file with the broker's private key and certificate chain."),
    Setting("ssl.keystore.type", STRING, "PEM", _PEM, "The format of that file."),
    Setting("ssl.key.password", PASSWORD, None, None, "The password of the private key, if it has one."),
    Setting("ssl.truststore.location", STRING, None, None,
            "A PEM file with the authorities that vouch for other brokers and for clients."),
    Setting("ssl.truststore.type", STRING, "PEM", _PEM, "The format of that file."),
    Setting("ssl.client.auth", STRING, "none", OneOf(("none", "requested", "required")),
            "Whether clients of TLS listeners must show a certificate."),
    Setting("ssl.endpoint.identification.algorithm", STRING, "https", _HOSTNAME_CHECK,
            "Whether another broker's certificate must bear its host name."),
    Setting("sasl.enabled.mechanisms", LIST, _MECHANISMS, OneOf(_MECHANISMS),
            "How Kafka clients may sign in."),
    Setting("cordwood.users.file", STRING, None, None, "The users, as `cordwood users` writes them."),
    Setting("cordwood.users.default.role", STRING, "", OneOf(("", "read-only", "read-write", "admin")),
            "The role of users kept in the cluster. Empty is read-write, or under an authorizer no limit."),
    Setting("connections.max.reauth.ms", LONG, 0, None,
            "How long a Kafka connection may go on before it signs in again. 0 is for ever."),
    Setting("ssl.principal.mapping.rules", STRING, "DEFAULT", None,
            "How the subject of a client's certificate becomes a user's name."),
    Setting("authorizer.class.name", STRING, "", _AUTHORIZER,
            "Turns access lists on, if it names Kafka's StandardAuthorizer."),
    Setting("super.users", STRING, "", None, "Those whom access lists do not bind, as User:a;User:b."),
    Setting("allow.everyone.if.no.acl.found", BOOLEAN, False, None,
            "Whether a resource that no access list names is open to all."),
    Setting("cordwood.http.allowed.hosts", LIST, (), None,
            "More public names by which HTTP clients may address a listener without sign-in, or `*`."),

    Setting("log.retention.check.interval.ms", LONG, 5 * _MINUTE, Range(1),
            "The time between retention checks in mode kafka."),
    Setting("log.initial.task.delay.ms", LONG, 30_000, Range(0),
            "The time from the start to the first retention check in mode kafka."),
    Setting("log.cleaner.enable", BOOLEAN, True, None, "Whether compaction runs."),
    Setting("log.cleaner.backoff.ms", LONG, 15_000, Range(0),
            "How long compaction waits when it has nothing to do.", Live.YES),
    Setting("log.cleaner.dedupe.buffer.size", LONG, 128 * _MIB, _KEY_MAP_SIZE,
            "The most memory for the key map. A log with more keys takes several rounds.", Live.YES),
    Setting("log.cleaner.io.buffer.load.factor", DOUBLE, 0.9, Positive(1), "How full the key map can get.",
            Live.YES),
    Setting("log.cleaner.io.max.bytes.per.second", DOUBLE, 1.7976931348623157e308, Positive(),
            "The limit on compaction's reads and writes.", Live.YES),
    Setting("log.flush.offset.checkpoint.interval.ms", INT, _MINUTE, Range(0),
            "The time between records of how far each log is synced."),

    Setting("group.initial.rebalance.delay.ms", INT, 0, Range(0),
            "How long a new group waits for more members."),
    Setting("group.min.session.timeout.ms", INT, 6000, None, "The shortest session timeout of a member."),
    Setting("group.max.session.timeout.ms", INT, 30 * _MINUTE, None,
            "The longest session timeout of a member."),
    Setting("group.max.size", INT, _INT_MAX, Range(1), "The most members in a group."),
    Setting("group.consumer.session.timeout.ms", INT, 45_000, Range(1),
            "Under the consumer protocol, how long a silent member keeps its partitions.", Live.IN_EXACT),
    Setting("group.consumer.min.session.timeout.ms", INT, 45_000, Range(1), _LEAST, Live.IN_EXACT),
    Setting("group.consumer.max.session.timeout.ms", INT, 60_000, Range(1), _MOST, Live.IN_EXACT),
    Setting("group.consumer.heartbeat.interval.ms", INT, 5000, Range(1),
            "How often such a member calls, and so how soon it learns of a change.", Live.IN_EXACT),
    Setting("group.consumer.min.heartbeat.interval.ms", INT, 5000, Range(1), _LEAST, Live.IN_EXACT),
    Setting("group.consumer.max.heartbeat.interval.ms", INT, 15_000, Range(1), _MOST, Live.IN_EXACT),
    Setting("group.consumer.assignment.interval.ms", INT, 1000, Range(0),
            "The least time between two assignments of one group's partitions.", Live.YES),
    Setting("group.consumer.min.assignment.interval.ms", INT, 0, Range(0), _LEAST, Live.IN_EXACT),
    Setting("group.consumer.max.assignment.interval.ms", INT, 15_000, Range(0), _MOST, Live.IN_EXACT),
    Setting("group.consumer.max.size", INT, _INT_MAX, Range(1),
            "The most members in such a group.", Live.IN_EXACT),
    Setting("group.consumer.assignors", LIST, ("uniform", "range"), None,
            "The assignors that members may ask for. The first is the default.", Live.IN_EXACT),
    Setting("group.consumer.migration.policy", STRING, "bidirectional", _MIGRATIONS,
            "Whether a group with members may change from the classic protocol, and back.", Live.IN_EXACT),
    Setting("offsets.retention.minutes", INT, 10_080, Range(1), "How long an empty group keeps its offsets."),
    Setting("offsets.retention.check.interval.ms", LONG, 10 * _MINUTE, Range(1),
            "The time between checks for expired offsets."),
    Setting("offset.metadata.max.bytes", INT, 4 * _KIB, None, "The most text committed with an offset."),
    Setting("offsets.topic.num.partitions", INT, 50, Range(1), "The partitions of __consumer_offsets."),
    Setting("offsets.topic.replication.factor", INT, 3, Range(1, 32767),
            "The replicas of __consumer_offsets."),
    Setting("offsets.topic.segment.bytes", INT, 100 * _MIB, Range(1),
            "The segment size of __consumer_offsets."),
    Setting("offsets.commit.timeout.ms", INT, 5000, Range(1), "How long a commit waits for its replicas."),

    Setting("transaction.max.timeout.ms", INT, 15 * _MINUTE, Range(1),
            "The longest transaction.timeout.ms that a producer may ask for."),
    Setting("transactional.id.expiration.ms", INT, 7 * _DAY, Range(1),
            "How long an unused transactional id is remembered."),
    Setting("transaction.remove.expired.transaction.cleanup.interval.ms", INT, _HOUR, Range(1),
            "The time between checks for expired transactional ids."),
    Setting("transaction.state.log.num.partitions", INT, 50, Range(1),
            "The partitions of __transaction_state."),
    Setting("transaction.state.log.replication.factor", INT, 3, Range(1, 32767),
            "The replicas of __transaction_state."),
    Setting("transaction.state.log.min.isr", INT, 2, Range(1),
            "The min.insync.replicas of __transaction_state."),
    Setting("transaction.state.log.segment.bytes", INT, 100 * _MIB, Range(1),
            "The segment size of __transaction_state."),

    Setting("cordwood.etcd", LIST, (), _URLS, "The etcd endpoints of a cluster. A lone broker has none."),
    Setting("cordwood.etcd.prefix", STRING, "/cordwood/", _NOT_EMPTY, "The start of the cluster's keys."),
    Setting("cordwood.etcd.username", STRING, None, None, "The user as whom the broker signs in to etcd."),
    Setting("cordwood.etcd.password", PASSWORD, None, None, "That user's password."),
    Setting("cordwood.etcd.truststore.location", STRING, None, None,
            "A PEM file with the authorities that vouch for etcd."),
    Setting("cordwood.etcd.keystore.location", STRING, None, None,
            "A PEM file with the key and certificate to show to etcd."),
    Setting("broker.session.timeout.ms", INT, 3000, Range(1), "How long a silent broker counts as alive."),
    Setting("broker.heartbeat.interval.ms", INT, 500, Range(1), "The time between a broker's heartbeats."),
    Setting("replica.lag.time.max.ms", LONG, 30_000, Range(1), "The most lag of an in-sync follower."),
    Setting("replica.fetch.wait.max.ms", INT, 500, Range(0), "How long a follower's fetch waits for data."),
    Setting("replica.fetch.max.bytes", INT, _MIB, Range(0), "A follower's fetch size for each partition."),
    Setting("leader.replication.throttled.rate", LONG, NEVER, Range(0),
            "The bytes a second that a broker sends to replicas that are being moved.", Live.YES),
    Setting("follower.replication.throttled.rate", LONG, NEVER, Range(0),
            "The bytes a second that a broker takes for replicas that are being moved.", Live.YES),
    Setting("auto.leader.rebalance.enable", BOOLEAN, True, None,
            "Whether leadership returns to the preferred replica."),
    Setting("leader.imbalance.check.interval.seconds", LONG, 5, Range(1),
            "The time between checks for leadership to return."),

    replace(_inert("log.cleaner.threads", INT, 1, Range(0)), live=Live.YES),
    replace(_inert("log.cleaner.io.buffer.size", INT, 512 * _KIB, Range(0)), live=Live.YES),
    _inert("log.flush.start.offset.checkpoint.interval.ms", INT, _MINUTE, Range(0)),
)
# fmt: on

TOPIC = {row.name: row for row in _TOPIC_ROWS}
BROKER = {
    row.broker: replace(row, name=row.broker, broker="", live=Live.YES) for row in _TOPIC_ROWS if row.broker
} | {row.name: row for row in (*_TOPIC_DEFAULT_ROWS, *_BROKER_ROWS)}

SINCE_FORMAT_2 = frozenset(
    {"cordwood.disk.budget", "cordwood.audit.log"}
    | {name for name in BROKER if name.startswith("cordwood.scrub.")}
    | {name for name in TOPIC if name.startswith("cordwood.")} - {"cordwood.mode"}
)
"""A broker of format 1 does not know these, and cannot load a topic that sets one."""

BROKER_ALIASES = {"broker.id": "node.id", "log.dir": "log.dirs"}


def _forms(table: dict[str, Setting]) -> dict[str, tuple[str, ...]]:
    families: dict[str, list[str]] = {}
    for row in table.values():
        families.setdefault(row.stands_for or row.name, []).append(row.name)
    return {name: tuple(family) for family in families.values() for name in family}


TOPIC_FORMS = _forms(TOPIC)
BROKER_FORMS = _forms(BROKER)
"""For each name, all the names that set the same thing, strongest first."""
