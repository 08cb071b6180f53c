"""TLS contexts from PEM files."""

import contextlib
import ssl
import weakref
from collections.abc import Callable, Iterator

from cordwood_client.errors import InvalidConfig

_CLIENT_AUTH = {"none": ssl.CERT_NONE, "requested": ssl.CERT_OPTIONAL, "required": ssl.CERT_REQUIRED}


_reloads: weakref.WeakKeyDictionary[ssl.SSLContext, Callable[[ssl.SSLContext], None]] = (
    weakref.WeakKeyDictionary()
)


def reload_certificates() -> int:
    """Read the files of every context again, for new connections. Returns how many there are."""
    for context, reload in (found := list(_reloads.items())):
        reload(context)
    return len(found)


def server_context(
    keystore: str, key_password: str | None, truststore: str | None, client_auth: str
) -> ssl.SSLContext:
    def read() -> ssl.SSLContext:
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.verify_mode = _CLIENT_AUTH[client_auth]
        _load(context, keystore, key_password, truststore)
        return context

    def reload(listening: ssl.SSLContext) -> None:
        # A context cannot forget an authority, so each handshake is handed over to a new one.
        fresh = read()
        listening.sni_callback = lambda connection, *_: setattr(connection, "context", fresh)

    _reloads[context := read()] = reload
    return context


def client_context(
    keystore: str | None, key_password: str | None, truststore: str | None, *, check_hostname: bool = True
) -> ssl.SSLContext:
    """Without a truststore, the system's authorities are trusted."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = check_hostname
    if not truststore:
        context.load_default_certs()
    _load(context, keystore, key_password, truststore)

    def reload(calling: ssl.SSLContext) -> None:
        # First into a spare one, since a load that fails half way leaves a context unusable.
        for each in (ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT), calling):
            _load(each, keystore, key_password, truststore)

    _reloads[context] = reload
    return context


def _load(
    context: ssl.SSLContext, keystore: str | None, key_password: str | None, truststore: str | None
) -> None:
    if keystore:
        with _explained(keystore, "a private key and its certificate chain, and check the key's password"):
            # Never None, which would make OpenSSL ask on the terminal.
            context.load_cert_chain(keystore, password=key_password or "")
    if truststore:
        with _explained(truststore, "certificates"):
            context.load_verify_locations(truststore)


@contextlib.contextmanager
def _explained(path: str, wanted: str) -> Iterator[None]:
    try:
        yield
    except ssl.SSLError:
        raise InvalidConfig(
            f"Cannot use {path} for TLS. Give a PEM file with {wanted}. To convert a PKCS #12 store: "
            "openssl pkcs12 -in STORE -out FILE.pem"
        ) from None
    except OSError as error:
        raise InvalidConfig(f"Cannot read {path}: {error.strerror}. Check the path.") from None
