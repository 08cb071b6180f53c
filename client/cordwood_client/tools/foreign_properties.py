"""Picks, from a file written for Kafka's clients, the properties that one of ours takes."""

from collections.abc import Mapping

from cordwood_client.errors import InvalidConfig
from cordwood_client.settings import KINDS, AdminSettings, ClientSettings
from cordwood_client.tools.idle import misspelt

# The starts of the names that only Kafka's Java clients have.
_JAVA_ONLY = (
    "auto.include.jmx.reporter", "bootstrap.controllers", "bootstrap.resolve.", "buffer.memory.allocation.",
    "check.crcs", "client.dns.lookup", "client.rack", "compression.gzip.", "compression.lz4.",
    "compression.zstd.", "config.providers", "connections.max.idle.ms", "enable.metrics.push",
    "exclude.internal.topics", "interceptor.classes", "internal.",
    "key.deserializer", "key.serializer", "metadata.cluster.", "metadata.max.idle.ms", "metadata.recovery.",
    "metric.reporters", "metrics.", "partitioner.adaptive.", "partitioner.availability.", "partitioner.rack.",
    "receive.buffer.bytes", "reconnect.backoff.", "sasl.client.", "sasl.kerberos.", "sasl.login.",
    "sasl.oauthbearer.", "security.providers", "send.buffer.bytes", "share.", "socket.connection.setup.",
    "ssl.cipher.suites", "ssl.enabled.protocols", "ssl.engine.factory.class", "ssl.keymanager.algorithm",
    "ssl.keystore.certificate.chain", "ssl.keystore.key", "ssl.keystore.password", "ssl.protocol",
    "ssl.provider", "ssl.secure.random.", "ssl.trustmanager.algorithm", "ssl.truststore.certificates",
    "ssl.truststore.password", "transaction.two.phase.", "value.deserializer", "value.serializer",
)  # fmt: skip
_TLS_GUARDS = (
    "ssl.cipher.suites", "ssl.enabled.protocols", "ssl.engine.factory.class",
    "ssl.keystore.certificate.chain", "ssl.keystore.key", "ssl.provider", "ssl.truststore.certificates",
)  # fmt: skip
_OURS = frozenset(name for kind in KINDS for name in kind.names())
_OLD_RESETS = {"smallest": "earliest", "largest": "latest"}


def is_known(name: str) -> bool:
    return name in _OURS or name.startswith(_JAVA_ONLY)


def select(
    kind: type[ClientSettings], properties: Mapping[str, object]
) -> tuple[dict[str, object], list[str]]:
    """The properties to give to the client, and what has no effect. Raises where that would not be safe."""
    given = dict(properties)
    if "sasl.mechanism" not in given and "sasl.mechanisms" in given:  # librdkafka's name for it.
        given["sasl.mechanism"] = given.pop("sasl.mechanisms")
    texts = {name: str(value).strip() for name, value in given.items()}
    for name in given:
        if (
            not is_known(name)
            and name != "sasl.mechanisms"
            and (meant := misspelt(name, [*_OURS, *_TLS_GUARDS]))
        ):
            raise InvalidConfig(f"Unknown {kind.kind} property {name!r}. Did you mean {meant!r}?")
    own = kind.names()
    kept = {name: value for name, value in given.items() if name in own and _is_used(name, texts)}
    _refuse_if_unsafe(kind, texts, kept)
    idle = [name for name in given if name not in kept]
    if "auto.offset.reset" in kept:
        kept["auto.offset.reset"] = _OLD_RESETS.get(texts["auto.offset.reset"], kept["auto.offset.reset"])
    if (strategies := kept.pop("partition.assignment.strategy", None)) is not None:
        named = [each.strip() for each in str(strategies).split(",") if each.strip()]
        sticky = [each for each in named if each.lower().endswith(("sticky", "stickyassignor"))]
        idle += [f"{each.rpartition('.')[2]} in partition.assignment.strategy" for each in sticky]
        if others := [each for each in named if each not in sticky]:
            kept["partition.assignment.strategy"] = ",".join(others)
    return kept, idle


def _is_used(name: str, texts: Mapping[str, str]) -> bool:
    """As in Kafka, security.protocol alone decides whether the settings for TLS and sign-in count."""
    protocol = texts.get("security.protocol", "").lower()
    if name.startswith("ssl."):
        store = name.removesuffix(".type")
        return protocol.endswith("ssl") and (store == name or bool(texts.get(f"{store}.location")))
    if name.startswith("sasl."):
        return protocol.startswith("sasl")
    return True


def _refuse_if_unsafe(
    kind: type[ClientSettings], texts: Mapping[str, str], kept: Mapping[str, object]
) -> None:
    for name in _TLS_GUARDS:
        if texts.get(name) and _is_used(name, texts) and not _allows_our_tls(name, texts[name]):
            raise InvalidConfig(
                f"{name} cannot be honoured: Cordwood's TLS takes only the PEM files and properties in "
                "docs/security.md. Remove it to run without."
            )
    if texts.get("interceptor.classes") and kind is not AdminSettings:
        raise InvalidConfig(
            "Cannot load the Java classes in interceptor.classes, which may change or encrypt records. "
            "Remove it to run without."
        )
    for name in kept if texts.get("config.providers") else ():
        if "${" in texts[name]:
            raise InvalidConfig(f"Cannot load the Java classes in config.providers. Write out {name}.")


def _allows_our_tls(name: str, text: str) -> bool:
    return name == "ssl.enabled.protocols" and "TLSv1.2" in text  # The oldest that the client speaks.
