"""Whether the security settings can be honoured together. What cannot must stop the start."""

from collections.abc import Collection, Mapping

from cordwood.config.listeners import Endpoint
from cordwood.config.principal_mapping import PrincipalMapper
from cordwood.config.resolve import BrokerConfig
from cordwood.config.table import BROKER
from cordwood_client.errors import InvalidConfig

_MECHANISMS = "sasl.enabled.mechanisms"
_JAVA_ONLY_MECHANISMS = ("GSSAPI", "OAUTHBEARER")


def without_unused_security(
    given: Mapping[str, str], listeners: Collection[Endpoint]
) -> tuple[dict[str, str], list[str]]:
    """The settings that some listener will use, and the names of the rest. Kafka passes over those too."""
    unused = set()
    if not any(listener.uses_tls for listener in listeners):
        unused |= {name for name in BROKER if name.startswith("ssl.")}
    if not given.get("ssl.truststore.location", "").strip() and given.get("ssl.truststore.type") != "PEM":
        unused.add("ssl.truststore.type")
    if not given.get("authorizer.class.name", "").strip():
        unused |= {"authorizer.class.name", "super.users", "allow.everyone.if.no.acl.found"}
    if not any(listener.needs_sign_in for listener in listeners):
        unused.add(_MECHANISMS)
    settings = {name: text for name, text in given.items() if name not in unused}
    idle = sorted(given.keys() & unused)
    asked = [each.strip() for each in settings.get(_MECHANISMS, "").split(",")]
    offered = [each for each in asked if each not in _JAVA_ONLY_MECHANISMS]
    if offered and offered != asked:  # Fewer ways to sign in let nobody else in.
        settings[_MECHANISMS] = ",".join(offered)
        idle += [f"{each} in {_MECHANISMS}" for each in asked if each not in offered]
    return settings, idle


def check_security(config: BrokerConfig) -> None:
    for listener in config.listeners:
        if listener.uses_tls and not config.ssl_keystore_location:
            raise InvalidConfig(
                f"Listener {listener.name} uses TLS, but ssl.keystore.location is not set. "
                "Name a PEM file that holds the broker's key and certificate chain."
            )
        if listener.needs_sign_in and not config.sasl_enabled_mechanisms:
            raise InvalidConfig(
                f"Listener {listener.name} needs sign-in, but sasl.enabled.mechanisms is empty."
            )
    if config.users_file and not any(listener.needs_sign_in for listener in config.listeners):
        raise InvalidConfig(  # Whoever set it believes in a protection that is not there.
            "cordwood.users.file is set, but no listener would use it. "
            "Give one the protocol SASL_SSL or SASL_PLAINTEXT."
        )
    if config.ssl_client_auth != "none" and not config.ssl_truststore_location:
        raise InvalidConfig(
            "ssl.client.auth needs ssl.truststore.location, to say whose certificates to accept."
        )
    if config.authorizer_class_name:
        PrincipalMapper(config.ssl_principal_mapping_rules)
    if bool(config.etcd_username) != bool(config.etcd_password):
        raise InvalidConfig("Give both cordwood.etcd.username and cordwood.etcd.password, or neither.")
    plain_etcd = not all(url.startswith("https:") for url in config.etcd_endpoints)
    if plain_etcd and (config.etcd_truststore_location or config.etcd_keystore_location):
        raise InvalidConfig("Certificates are set for etcd, but its URL starts with http. Use https.")
