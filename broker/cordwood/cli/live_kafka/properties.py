"""Turns a `--command-config` file, written for Kafka's Java tools or for librdkafka, into librdkafka's."""

from collections.abc import Mapping

from cordwood_client import jaas
from cordwood_client.errors import InvalidConfig

_RELEVANT = ("security.", "sasl.", "ssl.", "enable.ssl.", "client.id", "broker.address.", "https.")
_RENAMED = {
    "ssl.truststore.location": "ssl.ca.location",
    "ssl.truststore.certificates": "ssl.ca.pem",
    "ssl.keystore.certificate.chain": "ssl.certificate.pem",
    "ssl.keystore.key": "ssl.key.pem",
}
_WITHOUT_EFFECT = ("ssl.truststore.password", "ssl.enabled.protocols", "ssl.protocol")


def for_librdkafka(properties: Mapping[str, str]) -> dict[str, str]:
    """Only those that decide how it connects. librdkafka refuses any of them that it cannot honour."""
    given = {name: value for name, value in properties.items() if name.startswith(_RELEVANT)}
    credentials = jaas.credentials(given.pop("sasl.jaas.config", ""))
    found = {f"sasl.{name}": value for name, value in credentials.items()}
    if _store_type(given, "truststore") not in (None, "PEM"):
        raise InvalidConfig(
            "librdkafka reads trusted certificates only as PEM. Export them with `keytool -list "
            "-rfc -keystore "
            "FILE`, name that file in ssl.truststore.location, and set ssl.truststore.type=PEM."
        )
    if (kind := _store_type(given, "keystore")) == "JKS":
        raise InvalidConfig(
            "librdkafka cannot read a JKS keystore. Convert it with `keytool -importkeystore -deststoretype "
            "PKCS12`, and set ssl.keystore.type=PKCS12."
        )
    if kind == "PEM":
        found["ssl.certificate.location"] = found["ssl.key.location"] = given.pop("ssl.keystore.location")
    if given.get("ssl.endpoint.identification.algorithm") == "":
        given["ssl.endpoint.identification.algorithm"] = "none"
    return found | {
        _RENAMED.get(name, name): value for name, value in given.items() if name not in _WITHOUT_EFFECT
    }


def _store_type(given: dict[str, str], store: str) -> str | None:
    """It is taken out of `given`. Without a stated type, the file's name tells."""
    stated, path = given.pop(f"ssl.{store}.type", None), given.get(f"ssl.{store}.location", "").lower()
    if not path:
        return None
    by_name = "JKS" if path.endswith(".jks") else "PKCS12" if path.endswith((".p12", ".pfx")) else "PEM"
    return (stated or by_name).upper()
