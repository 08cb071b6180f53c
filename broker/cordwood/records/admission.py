"""The checks that a client's batch must pass, in Kafka's order and with its error codes."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import cast

from cordwood.records import engine
from cordwood.records.batches import recoded
from cordwood.records.codecs import MAX_INFLATED_BYTES, Buffer, Codec, Writable
from cordwood.records.header import (
    CHECKSUMMED_FROM,
    DELETE_HORIZON,
    HEADER_SIZE,
    INT64_MAX,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_AT,
    NO_TIMESTAMP,
    BatchHeader,
    inflated_as_by_kafka,
    read_header,
    write_header,
)
from cordwood.records.record import parse_records, wrap_int64
from cordwood_client.errors import (
    CordwoodError,
    CorruptMessage,
    InvalidRecord,
    InvalidTimestamp,
    MessageTooLarge,
)

MAX_BLAMED_RECORDS = 10_000
"""A larger batch is refused as a whole."""
_INT64_MIN = -INT64_MAX - 1
_LZ4_REMEDY = "Send one LZ4 frame of independent blocks (block_linked=False in python-lz4)."


@dataclass(frozen=True, slots=True)
class AdmissionRules:
    partition: str
    """A label for messages, such as "orders-0"."""
    max_message_bytes: int
    require_keys: bool
    log_append_time: bool
    before_max_ms: int
    after_max_ms: int
    codec: Codec | None = None
    """None keeps the producer's."""
    level: int | None = None


def admit(data: Buffer, rules: AdmissionRules, now_ms: int) -> Writable:
    """Return the batch to store, or raise. A writable buffer that passes may be changed and returned."""
    # A new rule below must also go into this shortcut, in kernel/admission.pxi, or it will be skipped.
    if engine.loops.passes_as_it_is(data, rules, now_ms):
        return cast("Writable", data)
    header = _sole_header(data, rules)
    _check_size(len(data), rules)
    if not is_intact(data, header):
        raise CorruptMessage(f"The batch for {rules.partition} failed its checksum. Send it again.")
    _check_header(header, rules)
    plain, standard = _inflated(data, header, rules)
    max_timestamp = _check_records(plain, header, rules, now_ms)

    # A flaw in the framing that Kafka overlooks would stop other clients, so such a batch is compressed anew.
    codec = header.codec if rules.codec is None else rules.codec
    if standard and codec is header.codec:
        read_only = isinstance(data, bytes) or (isinstance(data, memoryview) and data.readonly)
        batch = bytearray(data) if read_only else cast("Writable", data)
    else:
        batch = recoded(plain, codec, rules.level)
        _check_size(len(batch), rules)
        header = read_header(batch)

    # Only the cleaner sets a horizon. Without the bit the field is a plain base, so no timestamp moves.
    attributes = header.attributes & ~(DELETE_HORIZON | LOG_APPEND_TIME)
    if rules.log_append_time:
        attributes, max_timestamp = attributes | LOG_APPEND_TIME, now_ms
    if attributes != header.attributes or max_timestamp != header.max_timestamp:
        write_header(batch, header._replace(attributes=attributes, max_timestamp=max_timestamp))
    return batch


def shift_timestamps(batch: bytearray, delta_ms: int) -> None:
    """Move every timestamp of a batch. One that is not intact is left for `admit` to refuse."""
    if len(batch) < HEADER_SIZE:
        return
    header = read_header(batch)
    if header.size == len(batch) and is_intact(batch, header):
        base, newest = (wrap_int64(ms + delta_ms) for ms in (header.base_timestamp, header.max_timestamp))
        write_header(batch, header._replace(base_timestamp=base, max_timestamp=newest))


def is_intact(batch: Buffer, header: BatchHeader) -> bool:
    """Whether exactly one batch has the checksum that its header states."""
    return header.crc == engine.loops.crc32c(memoryview(batch)[CHECKSUMMED_FROM:])


def _sole_header(data: Buffer, rules: AdmissionRules) -> BatchHeader:
    if len(data) > MAGIC_AT and data[MAGIC_AT] != MAGIC:
        raise InvalidRecord(
            f"The batch for {rules.partition} has magic {data[MAGIC_AT]}, and only {MAGIC} is accepted. "
            "Use a client for Kafka 0.11 or later."
        )
    header = read_header(data) if len(data) >= HEADER_SIZE else None
    if header is None or header.size != len(data):
        if header is not None and header.size < HEADER_SIZE:
            raise CorruptMessage(
                f"The batch for {rules.partition} has the impossible length {header.length}."
            )
        raise InvalidRecord(f"A produce request must hold exactly one whole batch for {rules.partition}.")
    if header.base_offset != 0:
        raise InvalidRecord(
            f"The batch for {rules.partition} has base offset {header.base_offset}. "
            "Send 0: the broker assigns offsets."
        )
    return header


def _check_size(size: int, rules: AdmissionRules) -> None:
    if size > rules.max_message_bytes:
        raise MessageTooLarge(
            f"Partition {rules.partition} refused a batch of {size:,} bytes because its max.message.bytes is "
            f"{rules.max_message_bytes:,}. Send less at once, or raise max.message.bytes to at least {size}."
        )


def _check_header(header: BatchHeader, rules: AdmissionRules) -> None:
    if header.record_count <= 0:
        flaw = "holds no records"
    elif header.record_count != header.last_offset_delta + 1:
        flaw = f"counts {header.record_count} records but spans {header.last_offset_delta + 1} offsets"
    elif header.is_control:
        flaw = "is a control batch, which only the broker may write"
    elif header.producer_id >= 0 and header.base_sequence < 0:
        flaw = f"has a producer id but the negative sequence number {header.base_sequence}"
    elif header.producer_id < 0 and header.is_transactional:
        flaw = "is transactional but has no producer id"
    else:
        return
    raise InvalidRecord(f"The batch for {rules.partition} {flaw}.")


def _inflated(data: Buffer, header: BatchHeader, rules: AdmissionRules) -> tuple[Buffer, bool]:
    codec = header.codec
    try:
        return inflated_as_by_kafka(data, header, MAX_INFLATED_BYTES)
    except CorruptMessage as error:
        # Clients retry a corrupt message. This one passed its checksum, so it would only fail again.
        remedy = _LZ4_REMEDY if codec is Codec.LZ4 else "Check the producer's compression library."
        raise InvalidRecord(f"Partition {rules.partition} refused a batch. {error} {remedy}") from None


def _check_records(plain: Buffer, header: BatchHeader, rules: AdmissionRules, now_ms: int) -> int:
    """Return the newest timestamp of the records."""
    earliest, latest = now_ms - rules.before_max_ms, now_ms + rules.after_max_ms
    if earliest < _INT64_MIN or latest > INT64_MAX:
        earliest, latest = max(earliest, _INT64_MIN), min(latest, INT64_MAX)
    try:
        found = engine.loops.survey_records(plain, earliest, latest)
    except CorruptMessage:
        raise InvalidRecord(
            f"The records of the batch for {rules.partition} are malformed: "
            "their lengths, offsets or number do not match its header."
            + (f" {_LZ4_REMEDY}" if header.codec is Codec.LZ4 else "")
        ) from None
    if rules.log_append_time and header.is_log_append_time:
        raise InvalidTimestamp(
            f"The batch for {rules.partition} claims LogAppendTime, which only the broker may set."
        )
    error: CordwoodError
    if not rules.log_append_time and found.first_untimely >= 0:
        side = "before" if found.untimely_timestamp < earliest else "after"
        error = InvalidTimestamp(
            f"Timestamp {found.untimely_timestamp} of record {found.first_untimely} for {rules.partition} "
            f"is out of range: it must be within [{earliest}, {latest}]. "
            f"Check the producer's clock, or raise message.timestamp.{side}.max.ms."
        )
    elif rules.require_keys and found.first_keyless >= 0:
        error = InvalidRecord(f"{_keyless(rules)} Give record {found.first_keyless} a key.")
    else:
        return found.max_timestamp
    if header.record_count <= MAX_BLAMED_RECORDS:
        error.record_errors = list(_bad_records(plain, rules, range(earliest, latest + 1)))
    raise error


def _bad_records(plain: Buffer, rules: AdmissionRules, timely: range) -> Iterator[tuple[int, str]]:
    for place, record in enumerate(parse_records(plain, 0, read_header(plain))):
        if rules.require_keys and record.key is None:
            yield place, _keyless(rules)
        elif not (rules.log_append_time or record.timestamp in timely or record.timestamp == NO_TIMESTAMP):
            yield (
                place,
                f"Timestamp {record.timestamp} is not within [{timely[0]}, {timely[-1]}].",
            )


def _keyless(rules: AdmissionRules) -> str:
    return f"Compacted topic cannot accept message without key in topic partition {rules.partition}."
