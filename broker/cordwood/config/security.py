"""Whether the security settings can be honoured together. What cannot must stop the start."""

from cordwood_client.errors import InvalidConfig

from .resolve import BrokerConfig


def check_security(config: BrokerConfig) -> None:
    for listener in config.listeners:
        if listener.uses_tls and not config.ssl_keystore_location:
            raise InvalidConfig(
                f"Listener {listener.name} uses TLS, but ssl.keystore.location is not set. "
                "Name a PEM file that holds the broker's key and certificate chain."
            )
        if listener.needs_sign_in and not config.users_file:
            raise InvalidConfig(
                f"Listener {listener.name} needs sign-in, but cordwood.users.file is not set. Make one with: "
                "cordwood users FILE --add NAME --role admin"
            )
        if listener.needs_sign_in and not config.sasl_enabled_mechanisms:
            raise InvalidConfig(
                f"Listener {listener.name} needs sign-in, but sasl.enabled.mechanisms is empty."
            )
    # Whoever set these believes in a protection, so having no listener that gives it is a mistake.
    tls = any(listener.uses_tls for listener in config.listeners)
    sign_in = any(listener.needs_sign_in for listener in config.listeners)
    for name, unused, protocols in (
        ("ssl.keystore.location", config.ssl_keystore_location and not tls, "SSL or SASL_SSL"),
        ("ssl.key.password", config.ssl_key_password and not tls, "SSL or SASL_SSL"),
        ("ssl.client.auth", config.ssl_client_auth != "none" and not tls, "SSL or SASL_SSL"),
        ("cordwood.users.file", config.users_file and not sign_in, "SASL_SSL or SASL_PLAINTEXT"),
    ):
        if unused:
            raise InvalidConfig(
                f"{name} is set, but no listener would use it. Give one the protocol {protocols}."
            )
    if config.ssl_client_auth != "none" and not config.ssl_truststore_location:
        raise InvalidConfig(
            "ssl.client.auth needs ssl.truststore.location, to say whose certificates to accept."
        )
    if bool(config.etcd_username) != bool(config.etcd_password):
        raise InvalidConfig("Give both cordwood.etcd.username and cordwood.etcd.password, or neither.")
    plain_etcd = not all(url.startswith("https:") for url in config.etcd_endpoints)
    if plain_etcd and (config.etcd_truststore_location or config.etcd_keystore_location):
        raise InvalidConfig("Certificates are set for etcd, but its URL starts with http. Use https.")
