"""Compressed bytes in each codec's framing, inflated under a limit."""

from cordwood.records.codecs import Codec, compress, decompress_onto
from cordwood_client.errors import CorruptMessage, MessageTooLarge
from targets.inputs import pick, split

_CODECS = [codec for codec in Codec if codec]
_LIMIT = 100_000


def seeds():
    for choice, codec in enumerate(_CODECS):
        for plain in (b"", b"a record, and a record", bytes(_LIMIT), bytes(_LIMIT + 1)):
            framed = bytes(compress(codec, plain))
            yield bytes([choice]) + framed[:4000]
        short = bytes(compress(codec, b"a record"))
        yield bytes([choice]) + short + short + short[:12]
    yield bytes([_CODECS.index(Codec.SNAPPY)]) + b"\x03\x08raw"  # As librdkafka sends it, without a frame.


def check(data):
    (choice,), data = split(data, 1)
    codec = pick(_CODECS, choice)
    assert _inflated(codec, compress(codec, data)) == data
    try:
        assert len(_inflated(codec, data)) <= _LIMIT
    except (CorruptMessage, MessageTooLarge):
        return


def _inflated(codec, data):
    decompress_onto(plain := bytearray(), codec, data, _LIMIT)
    return plain
