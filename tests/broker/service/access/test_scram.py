import base64

import pytest

from cordwood.service.access.scram import ScramExchange, derive
from cordwood_client.errors import SaslAuthenticationFailed

# The example of RFC 7677.
CLIENT_NONCE, SERVER_NONCE = "rOprNGfwEbeRWgbNEkqO", "%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0"
SALT = "W22ZaJ0SNY7soEsUEjb6gQ=="
FIRST = f"n,,n=user,r={CLIENT_NONCE}"
FINAL = f"c=biws,r={CLIENT_NONCE}{SERVER_NONCE},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ="


def exchange(password="pencil"):
    credential = derive("SCRAM-SHA-256", password, base64.b64decode(SALT), 4096)
    return ScramExchange("SCRAM-SHA-256", lambda name: credential, SERVER_NONCE)


def test_the_rfcs_example():
    server = exchange()
    assert server.challenge(FIRST.encode()).decode() == f"r={CLIENT_NONCE}{SERVER_NONCE},s={SALT},i=4096"
    assert server.conclude(FINAL.encode()) == b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="
    assert server.user == "user"


@pytest.mark.parametrize(
    ("password", "first", "final"),
    [
        ("pen", FIRST, FINAL),
        ("pencil", FIRST.replace("n,,", "p=tls-unique,,"), FINAL),
        ("pencil", FIRST.replace("n,,", "n,a=admin,"), FINAL),
        ("pencil", FIRST.replace("n,,", "y,,"), FINAL),
        ("pencil", FIRST + "x", FINAL),
        ("pencil", "n,,n=user", FINAL),
        ("pencil", "", FINAL),
        ("pencil", FIRST, FINAL.partition("p=")[0] + "p="),
        ("pencil", FIRST, FINAL.replace("c=biws,", "")),
        ("pencil", FIRST, ""),
    ],
)
def test_anything_else_fails(password, first, final):
    server = exchange(password)
    with pytest.raises(SaslAuthenticationFailed):
        server.challenge(first.encode())
        server.conclude(final.encode())
