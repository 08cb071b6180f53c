"""TLS and sign-in, from Kafka's client properties."""

import base64
import ipaddress
import ssl

from cordwood_client import jaas
from cordwood_client.errors import InvalidConfig
from cordwood_client.settings import ClientSettings
from cordwood_client.transport.addresses import Address


class Security:
    def __init__(self, settings: ClientSettings) -> None:
        protocol = settings.security_protocol
        self.tls = _tls_context(settings) if protocol.endswith("ssl") else None
        self.headers = {"Authorization": _basic(settings)} if protocol.startswith("sasl") else {}
        self._expects_secrecy = protocol == "sasl_plaintext" and settings.sasl_mechanism != "plain"
        if self.tls is None and (settings.ssl_truststore_location or settings.ssl_ca_location):
            raise InvalidConfig(
                "Certificates are named, but security.protocol has no TLS. Use SSL or SASL_SSL."
            )
        if not self.headers and (settings.sasl_password or settings.sasl_jaas_config):
            raise InvalidConfig("A password is given, but security.protocol has no sign-in. Use SASL_SSL.")

    def origin(self, address: Address) -> str:
        if self._expects_secrecy and not _is_loopback(address.host):
            # Over HTTP there is no SCRAM exchange, and whoever chose SCRAM expects the password to stay here.
            raise InvalidConfig(
                f"This client would send its password to {address} in the clear. "
                "Use security.protocol=SASL_SSL, or accept that with sasl.mechanism=PLAIN."
            )
        return f"{'https' if self.tls else 'http'}://{address}"


def _basic(settings: ClientSettings) -> str:
    options = {"username": settings.sasl_username, "password": settings.sasl_password}
    for name, value in jaas.credentials(settings.sasl_jaas_config).items():
        options[name] = options[name] or value
    if not all(options.values()):
        raise InvalidConfig(
            "This security.protocol signs in. Give sasl.username and sasl.password, or sasl.jaas.config."
        )
    return "Basic " + base64.b64encode(":".join(options.values()).encode()).decode()


def _tls_context(settings: ClientSettings) -> ssl.SSLContext:
    path = settings.ssl_truststore_location or settings.ssl_ca_location
    try:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname = settings.ssl_endpoint_identification_algorithm == "https"
        if path:
            context.load_verify_locations(path)
        else:
            context.load_default_certs()
        if path := settings.ssl_keystore_location:
            context.load_cert_chain(path, password=settings.ssl_key_password)
    except ssl.SSLError:
        raise InvalidConfig(
            f"Cannot use {path} for TLS. Give a PEM file, and any ssl.key.password."
        ) from None
    except OSError as error:
        raise InvalidConfig(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
