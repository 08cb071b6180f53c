"""Batches as scenarios write them ("key=value", with `null` for either part) and as they compare them."""

from dataclasses import dataclass, field

from cordwood.records import Codec, encode_batch, is_intact, iter_headers, read_header
from cordwood.records.header import CODEC_MASK, inflated
from cordwood.records.record import parse_records

SECOND, MINUTE, HOUR, DAY = 1000, 60_000, 3_600_000, 86_400_000


def batch(*records, at, headers=None, codec="none", producer=(-1, -1, -1)):
    """A record is "key=value", or that and its own timestamp. `producer` is (id, epoch, sequence)."""
    rows = []
    for record in records:
        text, timestamp = (record, at) if isinstance(record, str) else record
        key, value = (None if part == "null" else part.encode() for part in text.split("=", 1))
        rows.append((key, value, timestamp, headers))
    identity = dict(zip(("producer_id", "producer_epoch", "base_sequence"), producer, strict=True))
    return bytes(encode_batch(rows, now_ms=at, codec=Codec[codec.upper()], **identity))


def sized(size, key="k"):
    """A record that makes a batch of exactly `size` bytes on its own."""
    candidates = (f"{key}={'x' * length}" for length in range(max(size - 90, 0), size))
    return next(record for record in candidates if len(batch(record, at=0)) == size)


@dataclass
class Record:
    offset: int
    text: str
    timestamp: int | None
    headers: list


@dataclass
class Batch:
    """What depends on a broker's clock or its compressor is left out of comparisons."""

    first: int
    last: int
    codec: str
    flags: int
    producer: tuple
    leader_epoch: int
    max_timestamp: int | None
    records: list[Record]
    checksum: int | None
    size: int = field(compare=False)
    horizon: int | None = field(compare=False)
    appended_at: int | None = field(compare=False)

    @property
    def outline(self):
        return self.first, self.last, [record.text for record in self.records]


def read_batches(data):
    return [_read(data[at : at + header.size], header) for at, header in iter_headers(data)]


def _read(encoded, header):
    assert is_intact(encoded, header), f"the batch at offset {header.base_offset} has a bad checksum"
    stamped = header.is_log_append_time
    plain = inflated(encoded, header)
    records = [
        Record(r.offset, f"{_text(r.key)}={_text(r.value)}", None if stamped else r.timestamp, r.headers)
        for r in parse_records(plain, 0, read_header(plain))
    ]
    repeatable = not (stamped or header.codec or header.delete_horizon)
    return Batch(
        first=header.base_offset,
        last=header.last_offset,
        codec=header.codec.name.lower(),
        flags=header.attributes & ~CODEC_MASK,
        producer=(header.producer_id, header.producer_epoch, header.base_sequence),
        leader_epoch=header.leader_epoch,
        max_timestamp=None if stamped else header.max_timestamp,
        records=records,
        checksum=header.crc if repeatable else None,
        size=header.size,
        horizon=header.delete_horizon,
        appended_at=header.max_timestamp if stamped else None,
    )


def _text(part):
    return {None: "null", b"null": "<null>"}.get(part) or part.decode()
