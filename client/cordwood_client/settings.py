"""The properties of each kind of client, under Kafka's names: the field `linger_ms` is `linger.ms`."""

import difflib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self

from cordwood_client.errors import InvalidConfig
from cordwood_client.units import expand_units, parse_iso_duration_ms

PropertyValue = str | int | float | bool
Properties = Mapping[str, Any]
"""Values are those of PropertyValue. `Any` lets a caller pass a mixed dict without annotating it."""

INT_MAX = 2**31 - 1
MAX_EPOCH = 2**15 - 1
_LONG_MAX = 2**63 - 1
_STRATEGIES = ("range", "roundrobin")
_PARTITIONERS = ("DefaultPartitioner", "RoundRobinPartitioner", "UniformStickyPartitioner")


def _setting(default: object, parse: Callable[[str], object]) -> Any:
    """`parse` raises ValueError with what it expected."""
    return field(default=default, metadata={"parse": parse})


def _secret() -> Any:
    return field(default="", repr=False, metadata={"parse": str})


def _number(default: int, minimum: int = 0, maximum: int = _LONG_MAX) -> Any:
    def parse(text: str) -> int:
        digits = text.removesuffix(".0")
        if not (digits.isdecimal() and len(digits) < 20 and minimum <= int(digits) <= maximum):
            upper = "" if maximum == _LONG_MAX else f" and at most {maximum}"
            raise ValueError(f"a whole number of at least {minimum}{upper}")
        return int(digits)

    return _setting(default, parse)


def _choice(default: object, *names: str, meanings: Mapping[str, object] | None = None) -> Any:
    choices = {name: name for name in names} | dict(meanings or {})

    def parse(text: str) -> object:
        if text.lower() not in choices:
            raise ValueError(f"one of {', '.join(choices)}")
        return choices[text.lower()]

    return _setting(default, parse)


def _flag(default: bool) -> Any:
    return _choice(default, meanings={"true": True, "false": False})


def _strategies(text: str) -> tuple[str, ...]:
    """Java's class names, such as `org.apache.kafka.clients.consumer.RangeAssignor`, are taken too."""
    names = tuple(
        each.strip().rpartition(".")[2].lower().removesuffix("assignor") for each in text.split(",")
    )
    if not set(names) <= set(_STRATEGIES):
        raise ValueError(f"a list of {' and '.join(_STRATEGIES)}")
    return names


def _reset(text: str) -> str | int:
    kind, _, duration = text.lower().partition(":")
    if kind == "by_duration" and (age_ms := parse_iso_duration_ms(duration)) is not None:
        return age_ms
    if text.lower() not in ("earliest", "latest", "none"):
        raise ValueError("one of earliest, latest, none, or a duration as in by_duration:PT1H")
    return text.lower()


def _partitioner(text: str) -> str:
    package, _, name = text.rpartition(".")
    if text and not (name in _PARTITIONERS and (not package or package.startswith("org.apache.kafka."))):
        raise ValueError(f"one of Kafka's own, {', '.join(_PARTITIONERS)}")
    return name


@dataclass(frozen=True)
class ClientSettings:
    kind: ClassVar[str]

    bootstrap_servers: str = _setting("", str)
    client_id: str = _setting("", str)
    security_protocol: str = _choice("plaintext", "plaintext", "ssl", "sasl_plaintext", "sasl_ssl")
    sasl_mechanism: str = _choice("plain", "plain", "scram-sha-256", "scram-sha-512")
    sasl_username: str = _setting("", str)
    sasl_password: str = _secret()
    sasl_jaas_config: str = _secret()
    ssl_truststore_location: str = _setting("", str)
    ssl_truststore_type: str = _choice("pem", "pem")
    ssl_ca_location: str = _setting("", str)
    ssl_keystore_location: str = _setting("", str)
    ssl_keystore_type: str = _choice("pem", "pem")
    ssl_key_password: str = _secret()
    ssl_endpoint_identification_algorithm: str = _choice("https", "https", "none", "")
    request_timeout_ms: int = _number(30_000, minimum=1)
    default_api_timeout_ms: int = _number(60_000, minimum=1)
    retry_backoff_ms: int = _number(100)
    retry_backoff_max_ms: int = _number(1000)
    metadata_max_age_ms: int = _number(5000)

    @classmethod
    def names(cls) -> list[str]:
        return [each.name.replace("_", ".") for each in fields(cls)]

    @classmethod
    def from_properties(cls, properties: Properties) -> Self:
        parsers = {each.name.replace("_", "."): each.metadata["parse"] for each in fields(cls)}
        values = {}
        for name, value in properties.items():
            if name not in parsers:
                raise cls._unknown(str(name))
            if value is None and name in ("group.id", "group.instance.id", "transactional.id"):
                continue  # Or all who pass None for no group would meet in one named "None".
            text = ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value).strip()
            try:
                values[name.replace(".", "_")] = parsers[name](expand_units(name, text))
            except ValueError as expected:
                raise InvalidConfig(f"Invalid value {value!r} for {name}: it must be {expected}.") from None
        return cls(**values)

    @classmethod
    def _unknown(cls, name: str) -> InvalidConfig:
        if owners := [other.kind for other in KINDS if name in other.names()]:
            hint = f"It belongs to the {owners[0]}."
        elif nearest := difflib.get_close_matches(name.lower(), cls.names(), n=1):
            hint = f"Did you mean {nearest[0]!r}?"
        else:
            hint = f"The properties are {', '.join(sorted(cls.names()))}."
        return InvalidConfig(f"Unknown {cls.kind} property {name!r}. {hint}")


@dataclass(frozen=True)
class AdminSettings(ClientSettings):
    kind = "admin client"


@dataclass(frozen=True)
class ProducerSettings(ClientSettings):
    kind = "producer"

    acks: int = _choice(-1, meanings={"all": -1, "-1": -1, "1": 1, "0": 0})
    enable_idempotence: bool = _flag(True)
    retries: int = _number(INT_MAX, maximum=INT_MAX)
    max_in_flight_requests_per_connection: int = _number(5, minimum=1)
    compression_type: str = _choice("none", "none", "gzip", "snappy", "lz4", "zstd")
    linger_ms: int = _number(5)
    batch_size: int = _number(131_072)
    max_request_size: int = _number(1_048_576, minimum=1)
    buffer_memory: int = _number(33_554_432, minimum=1)
    max_block_ms: int = _number(60_000)
    delivery_timeout_ms: int = _number(120_000, minimum=1)
    partitioner_class: str = _setting("", _partitioner)
    partitioner_ignore_keys: bool = _flag(False)
    transactional_id: str = _setting("", str)
    transaction_timeout_ms: int = _number(60_000, minimum=1, maximum=INT_MAX)

    @classmethod
    def from_properties(cls, properties: Properties) -> Self:
        settings = super().from_properties(properties)
        if settings.delivery_timeout_ms <= settings.linger_ms:
            raise InvalidConfig(
                f"delivery.timeout.ms={settings.delivery_timeout_ms} would pass while a record waits for "
                f"linger.ms={settings.linger_ms}. Raise the first or lower the second."
            )
        needs = settings._needed_for_idempotence()
        if settings.transactional_id and (needs or not settings.enable_idempotence):
            raise InvalidConfig(
                f"transactional.id needs {needs or 'enable.idempotence=true'}. Change one of the two."
            )
        if needs is None or not settings.enable_idempotence:
            return settings
        if "enable.idempotence" in properties:
            raise InvalidConfig(f"enable.idempotence=true needs {needs}. Change one of the two.")
        return replace(settings, enable_idempotence=False)  # As in Kafka, the default gives way.

    def _needed_for_idempotence(self) -> str | None:
        if self.acks != -1:
            return f"acks=all, not acks={self.acks}"
        if self.retries == 0:
            return "retries above 0"
        if self.max_in_flight_requests_per_connection > 5:
            return "max.in.flight.requests.per.connection of at most 5"
        return None


@dataclass(frozen=True)
class ConsumerSettings(ClientSettings):
    kind = "consumer"

    auto_offset_reset: str | int = _setting("latest", _reset)
    """A number is the duration of `by_duration`, in milliseconds."""
    isolation_level: str = _choice("read_uncommitted", "read_uncommitted", "read_committed")
    allow_auto_create_topics: bool = _flag(False)
    max_poll_records: int = _number(500, minimum=1)
    fetch_min_bytes: int = _number(1, maximum=INT_MAX)
    fetch_max_bytes: int = _number(8_388_608, minimum=1, maximum=INT_MAX)
    fetch_max_wait_ms: int = _number(500, maximum=INT_MAX)
    max_partition_fetch_bytes: int = _number(1_048_576, minimum=1, maximum=INT_MAX)

    group_id: str = _setting("", str)
    group_instance_id: str = _setting("", str)
    group_protocol: str = _choice("classic", "classic", "consumer")
    group_remote_assignor: str = _setting("", str)
    partition_assignment_strategy: tuple[str, ...] = _setting(_STRATEGIES, _strategies)
    enable_auto_commit: bool = _flag(True)
    auto_commit_interval_ms: int = _number(5000, minimum=1)
    session_timeout_ms: int = _number(45_000, minimum=1, maximum=INT_MAX)
    heartbeat_interval_ms: int = _number(3000, minimum=1)
    max_poll_interval_ms: int = _number(300_000, minimum=1, maximum=INT_MAX)

    @classmethod
    def from_properties(cls, properties: Properties) -> Self:
        settings = super().from_properties(properties)
        if settings.heartbeat_interval_ms >= settings.session_timeout_ms:
            raise InvalidConfig(
                f"session.timeout.ms={settings.session_timeout_ms} would pass between two heartbeats. Raise "
                f"it, or lower heartbeat.interval.ms={settings.heartbeat_interval_ms}."
            )
        if not settings.group_id and settings.group_instance_id:
            raise InvalidConfig("group.instance.id names a member of a group. Set group.id too.")
        if not settings.group_id and settings.enable_auto_commit and "enable.auto.commit" in properties:
            raise InvalidConfig("enable.auto.commit=true needs a group to commit to. Set group.id too.")
        return settings


KINDS = (AdminSettings, ProducerSettings, ConsumerSettings)
