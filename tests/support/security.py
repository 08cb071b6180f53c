"""A certificate authority and a users file, made for one test."""

import base64
import ssl
from pathlib import Path

import trustme

from cordwood.service.access.users import ROLES, encode_users, new_user
from support.broker import BrokerProcess
from support.ports import reserve_port
from support.wire import Wire

AUTHORIZER = "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
PASSWORDS = {"read-only": 'r: é,="x', "read-write": "writes-9f3c", "admin": "governs-71ab"}
"""Each role has one user, named after it."""


class Secrets:
    def __init__(self, directory):
        self.directory = Path(directory)
        self.directory.mkdir(parents=True, exist_ok=True)
        authority = self.authority = trustme.CA()
        self.truststore = str(self.directory / "ca.pem")
        self.keystore = str(self.directory / "broker.pem")
        self.users = self.directory / "users.json"
        authority.cert_pem.write_to_path(self.truststore)
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(self.keystore)
        self.users.write_text(
            encode_users({name: new_user(ROLES[name], word) for name, word in PASSWORDS.items()})
        )
        self.context = ssl.create_default_context(cafile=self.truststore)

    def broker_settings(self, protocol):
        tls = {"ssl.keystore.location": self.keystore, "ssl.truststore.location": self.truststore}
        users = {"cordwood.users.file": self.users}
        return (tls if protocol.endswith("SSL") else {}) | (users if protocol.startswith("SASL") else {})

    def broker(self, protocol="SASL_SSL", settings=None, arguments=()):
        port = reserve_port()
        listener = {"listeners": f"{protocol}://127.0.0.1:{port}"}
        return BrokerProcess(
            self.directory, listener | self.broker_settings(protocol) | (settings or {}), arguments, port
        )

    def properties(self, user="admin", protocol="SASL_SSL"):
        """For the bundled client and for librdkafka, which share these names."""
        tls = {"ssl.ca.location": self.truststore}
        sasl = {
            "sasl.mechanism": "PLAIN",
            "sasl.username": user,
            "sasl.password": PASSWORDS.get(user, "guess"),
        }
        return {
            "security.protocol": protocol,
            **(tls if protocol.endswith("SSL") else {}),
            **(sasl if protocol.startswith("SASL") else {}),
        }

    def java_properties(self, mechanism, user="admin"):
        module = "plain.PlainLoginModule" if mechanism == "PLAIN" else "scram.ScramLoginModule"
        path = self.directory / f"{user}-{mechanism}.properties"
        path.write_text(
            f"security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n"
            f"sasl.jaas.config=org.apache.kafka.common.security.{module} required \\\n"
            f'    username="{user}" password="{PASSWORDS[user]}";\n'
            f"ssl.truststore.type=PEM\nssl.truststore.location={self.truststore}\n"
        )
        return str(path)


def basic(user, password=None):
    text = f"{user}:{PASSWORDS[user] if password is None else password}"
    return {"Authorization": "Basic " + base64.b64encode(text.encode()).decode()}


def plain(user, password=None, acting_for=""):
    return f"{acting_for}\0{user}\0{password or PASSWORDS[user]}".encode()


def authenticate(wire, token):
    return wire.call("sasl_authenticate", 2, auth_bytes=token)


def signed_in(broker, user, password=None):
    wire = Wire(broker.address)
    wire.call("sasl_handshake", 1, mechanism="PLAIN")
    assert authenticate(wire, plain(user, password))["error_code"] == 0
    return wire
