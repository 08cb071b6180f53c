"""The framings of `support.framings`, whose verdicts tests/interop/parity compares with Kafka's."""

import gzip

import cramjam
import pytest
import zstandard
from aiokafka.codec import snappy_decode

from cordwood.records import HEADER_SIZE, AdmissionRules, Codec, admit, decode_batches, read_header
from cordwood.records.codecs import compress, decompress_onto
from cordwood_client.errors import InvalidRecord, MessageTooLarge
from support.framings import ACCEPTED, ONCE_STORED, OVERLOOKED, RECORDS, REFUSED, STANDARD, framed
from support.record_batches import NOW

RULES = AdmissionRules("t-0", 1 << 20, False, False, 0, 0)


def contents(batch):
    return [tuple(row[2:4]) for row in decode_batches(batch)[0]]


@pytest.mark.parametrize("name", STANDARD)
def test_a_standard_framing_is_stored_as_sent(name):
    assert admit(framed(name, NOW), RULES, NOW) == framed(name, NOW)


@pytest.mark.parametrize("name", OVERLOOKED)
def test_a_flaw_that_kafka_overlooks_is_not_passed_on_to_readers(name):
    sent = framed(name, NOW)
    stored = admit(bytes(sent), RULES, NOW)
    codec, data = read_header(stored).codec, bytes(stored[HEADER_SIZE:])
    assert codec is read_header(sent).codec
    assert contents(stored) == RECORDS
    inflate = {
        Codec.GZIP: gzip.decompress,
        Codec.SNAPPY: snappy_decode,
        Codec.LZ4: cramjam.lz4.decompress,
        Codec.ZSTD: lambda data: zstandard.ZstdDecompressor().decompressobj().decompress(data),
    }
    assert data == compress(codec, bytes(inflate[codec](data)))


@pytest.mark.parametrize("name", REFUSED)
def test_what_kafka_refuses_is_refused_for_good(name):
    with pytest.raises(InvalidRecord, match="t-0") as refusal:
        admit(framed(name, NOW), RULES, NOW)
    assert ("block_linked=False" in str(refusal.value)) == name.startswith("lz4")


@pytest.mark.parametrize("name", ACCEPTED | ONCE_STORED)
def test_whatever_a_log_may_hold_is_read(name):
    assert contents(framed(name, NOW)) == RECORDS


@pytest.mark.parametrize("name", ACCEPTED)
def test_the_limit_holds_in_every_framing(name):
    batch = framed(name, NOW)
    with pytest.raises(MessageTooLarge):
        decompress_onto(bytearray(), read_header(batch).codec, batch[HEADER_SIZE:], 70_000)
