"""Salted password hashes, and the server's side of SCRAM (RFC 5802).

Written here because Kafka's clients depart from the RFC in two ways that libraries refuse: they do not
normalise names and passwords, and librdkafka before 2.6.1 repeats its own nonce before the shared one.
"""

import base64
import hashlib
import hmac
import secrets
from collections.abc import Callable
from typing import NamedTuple

from cordwood_client.errors import SaslAuthenticationFailed

DIGESTS = {"SCRAM-SHA-256": "sha256", "SCRAM-SHA-512": "sha512"}
ITERATIONS = 8192
LEGAL_ITERATIONS = range(4096, 16385)
"""What Kafka's clients accept."""
SALT_BYTES = 24


class Credential(NamedTuple):
    salt: bytes
    iterations: int
    stored_key: bytes
    server_key: bytes

    def as_text(self) -> str:
        parts = (base64.b64encode(each).decode() for each in (self.salt, self.stored_key, self.server_key))
        return ":".join((str(self.iterations), *parts))

    @staticmethod
    def of(text: str) -> "Credential":
        iterations, *parts = text.split(":")
        salt, stored_key, server_key = (base64.b64decode(part, validate=True) for part in parts)
        if int(iterations) not in LEGAL_ITERATIONS:
            raise ValueError(iterations)
        return Credential(salt, int(iterations), stored_key, server_key)


def derive(mechanism: str, password: str, salt: bytes, iterations: int = ITERATIONS) -> Credential:
    salted = hashlib.pbkdf2_hmac(DIGESTS[mechanism], password.encode(), salt, iterations)
    return from_salted(mechanism, salted, salt, iterations)


def from_salted(mechanism: str, salted: bytes, salt: bytes, iterations: int) -> Credential:
    digest = DIGESTS[mechanism]
    stored_key = hashlib.new(digest, hmac.digest(salted, b"Client Key", digest)).digest()
    return Credential(salt, iterations, stored_key, hmac.digest(salted, b"Server Key", digest))


def wrong_password() -> SaslAuthenticationFailed:
    return SaslAuthenticationFailed("Authentication failed: Invalid username or password.")


class ScramExchange:
    """Call `challenge` and then `conclude`. Either raises `SaslAuthenticationFailed`."""

    def __init__(
        self, mechanism: str, credential_of: Callable[[str], Credential], nonce: str | None = None
    ) -> None:
        self.user = ""
        self._digest = DIGESTS[mechanism]
        self._credential_of = credential_of
        self._nonce = nonce or secrets.token_hex(16)

    def challenge(self, message: bytes) -> bytes:
        try:
            binding, authorized, bare = message.decode().split(",", 2)
            fields = _fields(bare)
            name, self._nonce = fields["n"], fields["r"] + self._nonce
        except (ValueError, KeyError):
            raise _malformed() from None
        if (
            binding not in ("n", "y")
            or authorized not in ("", f"a={name}")
            or "m" in fields
            or "tokenauth" in fields
        ):
            raise SaslAuthenticationFailed(
                "Channel binding, tokens and acting for another user are not supported."
            )
        self.user = name.replace("=2C", ",").replace("=3D", "=")
        self._credential = credential = self._credential_of(self.user)
        self._header = f"{binding},{authorized},".encode()
        reply = f"r={self._nonce},s={base64.b64encode(credential.salt).decode()},i={credential.iterations}"
        self._transcript = f"{bare},{reply}"
        return reply.encode()

    def conclude(self, message: bytes) -> bytes:
        try:
            unsigned, _, proof_text = message.decode().rpartition(",p=")
            fields, proof = _fields(unsigned), base64.b64decode(proof_text, validate=True)
            belongs = fields["r"].endswith(self._nonce) and base64.b64decode(fields["c"]) == self._header
        except (ValueError, KeyError):
            raise _malformed() from None
        transcript, credential = f"{self._transcript},{unsigned}".encode(), self._credential
        signature = hmac.digest(credential.stored_key, transcript, self._digest)
        if not belongs or len(proof) != len(signature):
            raise _malformed()
        client_key = bytes(a ^ b for a, b in zip(proof, signature, strict=True))
        if not hmac.compare_digest(hashlib.new(self._digest, client_key).digest(), credential.stored_key):
            raise wrong_password()
        return b"v=" + base64.b64encode(hmac.digest(credential.server_key, transcript, self._digest))


def _fields(text: str) -> dict[str, str]:
    return {key: value for key, _, value in (field.partition("=") for field in text.split(","))}


def _malformed() -> SaslAuthenticationFailed:
    return SaslAuthenticationFailed("The SCRAM message is malformed. Check the client's sasl.mechanism.")
