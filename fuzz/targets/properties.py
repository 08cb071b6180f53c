"""A properties file, through to the settings of a broker and of each client."""

from cordwood.config import check_static
from cordwood_client.errors import InvalidConfig
from cordwood_client.properties import parse_properties, read_properties
from cordwood_client.settings import KINDS
from targets.inputs import saved

_TEXTS = (
    "# note\nlog.retention.hours = 1\r\nlog.cleanup.policy: compact,\\\n  delete\nnum.io.threads 8\n",
    "listeners=A://localhost:1,B://[::1]:2\nlistener.security.protocol.map=A:PLAINTEXT,B:PLAINTEXT\n"
    "inter.broker.listener.name=A\nadvertised.listeners=A://h:1\n",
    "log.cleaner.min.cleanable.ratio=0.5\ncordwood.mode=kafka\ncordwood.etcd=http://h:1\nnode.id=2\n",
    "acks=all\nlinger.ms=5\nclient.id=\\u00e9\\t\n",
    'security.protocol=SASL_PLAINTEXT\nsasl.mechanism=PLAIN\nsasl.jaas.config=M required username="u" '
    'password="p";\n',
)


def seeds():
    yield from (text.encode() for text in _TEXTS)
    yield from (_TEXTS[0].encode(encoding) for encoding in ("utf-8-sig", "utf-16", "utf-32"))


def check(data):
    try:
        properties = read_properties(saved(data))
    except InvalidConfig as error:
        assert str(error).isprintable()
        return
    lines = (f"{_escaped(key)}={_escaped(value)}" for key, value in properties.items())
    assert parse_properties("\n".join(lines), "again") == properties
    for settle in (lambda file: check_static(file, {}, {}), *(kind.from_properties for kind in KINDS)):
        try:
            settle(properties)
        except InvalidConfig as error:
            assert str(error).isprintable(), error


def _escaped(text):
    digits = text.encode("utf-16-be").hex()
    return "".join(f"\\u{digits[at : at + 4]}" for at in range(0, len(digits), 4))
