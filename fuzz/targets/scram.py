"""Both of a client's SCRAM messages. Only the holder of the password gets in."""

import base64
import hashlib
import hmac

from cordwood.service.access.scram import ScramExchange, derive
from cordwood_client.errors import SaslAuthenticationFailed

_MECHANISM = "SCRAM-SHA-256"
_CREDENTIAL = derive(_MECHANISM, "secret", b"salt", 1)


def _exchange():
    return ScramExchange(_MECHANISM, lambda _: _CREDENTIAL, nonce="server")


def _final(first):
    """The one honest way to go on after `first`, without extensions."""
    binding, authorized, bare = first.split(b",", 2)
    challenge = _exchange().challenge(first)
    unsigned = b"c=%b,%b" % (base64.b64encode(b"%b,%b," % (binding, authorized)), challenge.split(b",")[0])
    key = hmac.digest(hashlib.pbkdf2_hmac("sha256", b"secret", b"salt", 1), b"Client Key", "sha256")
    signature = hmac.digest(_CREDENTIAL.stored_key, b",".join((bare, challenge, unsigned)), "sha256")
    return unsigned + b",p=" + base64.b64encode(bytes(a ^ b for a, b in zip(key, signature, strict=True)))


def seeds():
    for first in (b"n,,n=ann,r=client", b"y,a=a=2Cb=3D,n=a=2Cb=3D,r=client,x=1"):
        yield first + b"\n" + _final(first)


def check(data):
    first, _, final = data.partition(b"\n")
    exchange = _exchange()
    try:
        exchange.challenge(first)
    except SaslAuthenticationFailed:
        return
    honest = _final(first)
    try:
        exchange.conclude(final)
    except SaslAuthenticationFailed:
        assert final != honest
    else:
        assert _decoded(final) == _decoded(honest)


def _decoded(final):
    """Base64 has spare bits, so one proof has several spellings."""
    unsigned, _, proof = final.rpartition(b",p=")
    return unsigned, base64.b64decode(proof)
