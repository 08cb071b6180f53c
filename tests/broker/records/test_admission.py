import pytest

from cordwood.records import (
    HEADER_SIZE,
    AdmissionRules,
    Codec,
    admit,
    decode_batches,
    is_intact,
    read_header,
    shift_timestamps,
)
from cordwood.records.header import deflated
from cordwood_client.errors import (
    CorruptMessage,
    InvalidRecord,
    InvalidTimestamp,
    MessageTooLarge,
    UnsupportedCompressionType,
)
from support.record_batches import NOW, altered, batch, flipped, marker

pytestmark = pytest.mark.usefixtures("loops")

GOOD = bytes(batch(0, (b"a", b"1", NOW - 5), (b"b", b"2", NOW + 5)))
COMPRESSED = [codec for codec in Codec if codec]


def admitted(data, **changes):
    rules = {"max_message_bytes": 1000, "require_keys": True, "log_append_time": False}
    rules |= {"before_max_ms": 100, "after_max_ms": 10, **changes}
    stored = admit(bytes(data), AdmissionRules("orders-0", **rules), NOW)
    assert is_intact(stored, read_header(stored))
    return stored


def timestamps(data):
    return [row[1] for row in decode_batches(data)[0]]


def test_a_good_batch_is_stored_as_sent():
    assert admitted(GOOD, max_message_bytes=len(GOOD), before_max_ms=5, after_max_ms=5) == GOOD


REFUSED = {
    "nothing": (b"", InvalidRecord, "exactly one"),
    "cut short": (GOOD[:-1], InvalidRecord, "exactly one"),
    "two batches": (GOOD * 2, InvalidRecord, "exactly one"),
    "old format": (altered(GOOD, magic=1), InvalidRecord, "magic 1"),
    "negative length": (flipped(GOOD, 8, 0x80), CorruptMessage, "length"),
    "offset": (altered(GOOD, base_offset=3), InvalidRecord, "base offset 3"),
    "size before checksum": (flipped(batch(0, (b"k", bytes(1000))), -2), MessageTooLarge, "1,071 bytes"),
    "checksum before count": (flipped(GOOD, 60), CorruptMessage, "checksum"),
    "no records": (altered(GOOD, record_count=0), InvalidRecord, "no records"),
    "count": (altered(GOOD, last_offset_delta=2), InvalidRecord, "counts 2 records but spans 3"),
    "too few": (altered(GOOD, last_offset_delta=2, record_count=3), InvalidRecord, "malformed"),
    "too many": (altered(GOOD, last_offset_delta=0, record_count=1), InvalidRecord, "malformed"),
    "repeated offset": (altered(flipped(GOOD, -6, 2)), InvalidRecord, "malformed"),
    "control": (marker(0), InvalidRecord, "control batch"),
    "sequence": (altered(GOOD, producer_id=4), InvalidRecord, "negative sequence"),
    "transaction": (altered(GOOD, attributes=0x10), InvalidRecord, "no producer id"),
    "codec": (altered(GOOD, attributes=5), UnsupportedCompressionType, "codec 5"),
    "key": (batch(0, (b"", b""), (None, b"")), InvalidRecord, "without key in topic partition orders-0"),
    "old": (batch(0, (b"k", b"", NOW - 101)), InvalidTimestamp, "before.max.ms"),
    "time before key": (batch(0, (None, b""), (b"k", b"", NOW + 11)), InvalidTimestamp, "1.*after.max.ms"),
}


@pytest.mark.parametrize(("data", "error", "message"), REFUSED.values(), ids=REFUSED)
def test_refusals(data, error, message):
    with pytest.raises(error, match=message):
        admitted(data)


def test_keys_and_timestamps_may_be_missing():
    assert timestamps(admitted(batch(0, (None, b"", -1)), require_keys=False)) == [-1]


def test_the_widest_bounds_do_not_overflow():
    extremes = batch(0, (b"k", b"", 0), (b"k", b"", 2**63 - 1))
    assert admitted(extremes, before_max_ms=2**63 - 1, after_max_ms=2**63 - 1) == extremes


@pytest.mark.parametrize("lie", [{"max_timestamp": 2**60}, {"attributes": 0x08}, {"attributes": 0x40}])
def test_a_client_sets_no_max_timestamp_append_time_or_horizon(lie):
    assert admitted(altered(GOOD, **lie)) == GOOD


def test_log_append_time_replaces_any_timestamp():
    assert timestamps(admitted(batch(0, (b"a", b"", 1), (b"b", b"", 2)), log_append_time=True)) == [NOW, NOW]
    with pytest.raises(InvalidTimestamp, match="only the broker"):
        admitted(altered(GOOD, attributes=8), log_append_time=True)


@pytest.mark.parametrize("sent", Codec)
@pytest.mark.parametrize("wanted", Codec)
def test_the_topics_codec_wins(sent, wanted):
    stored = admitted(deflated(GOOD, sent), codec=wanted)
    assert (read_header(stored).codec, decode_batches(stored)) == (wanted, decode_batches(GOOD))


@pytest.mark.parametrize(
    ("codec", "low", "high"), [(Codec.GZIP, 1, 9), (Codec.LZ4, 9, 17), (Codec.ZSTD, -131072, 19)]
)
def test_the_level_is_used(codec, low, high):
    data = batch(0, (b"k", " ".join(str(n * n % 977) for n in range(5000))))
    sizes = [len(admitted(data, max_message_bytes=10**6, codec=codec, level=level)) for level in (low, high)]
    assert sizes[0] > sizes[1]


def test_size_is_checked_again_after_recoding():
    with pytest.raises(MessageTooLarge):
        admitted(batch(0, (b"k", bytes(5000)), codec=Codec.GZIP), codec=Codec.NONE)


@pytest.mark.parametrize("codec", COMPRESSED)
def test_inflation_is_bounded(codec):
    bomb = deflated(GOOD[:HEADER_SIZE] + bytes(65 << 20), codec)
    with pytest.raises(MessageTooLarge, match="inflates to more than 67,108,864"):
        admitted(bomb, max_message_bytes=2**30)


@pytest.mark.parametrize("codec", COMPRESSED)
def test_compressed_data_that_is_cut_short_is_invalid(codec):
    with pytest.raises(InvalidRecord, match=f"{codec.name.lower()} data cannot be read"):
        admitted(altered(deflated(GOOD, codec)[:-5]))


def test_shifting_moves_every_timestamp():
    shifted = deflated(GOOD, Codec.LZ4)
    shift_timestamps(shifted, 3)
    assert timestamps(admitted(shifted)) == [NOW - 2, NOW + 8]


@pytest.mark.parametrize("data", [flipped(GOOD, -2), GOOD[:30], GOOD[:-1], GOOD * 2])
def test_shifting_does_not_repair_a_batch(data):
    shifted = bytearray(data)
    shift_timestamps(shifted, 3)
    assert shifted == data
