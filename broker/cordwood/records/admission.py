"""Turns a client's batch into the one to store, or words its refusal with Kafka's error codes."""

from collections.abc import Iterator
from typing import cast

from cordwood.records import engine
from cordwood.records.batches import recoded
from cordwood.records.codecs import MAX_INFLATED_BYTES, Buffer, Codec, Writable
from cordwood.records.header import (
    CHECKSUMMED_FROM,
    DELETE_HORIZON,
    HEADER_SIZE,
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
from cordwood.records.values import AdmissionRules, Flaw, Ruling
from cordwood_client.errors import (
    CordwoodError,
    CorruptMessage,
    InvalidRecord,
    InvalidTimestamp,
    MessageTooLarge,
)

MAX_BLAMED_RECORDS = 10_000
"""A larger batch is refused as a whole."""
_LZ4_REMEDY = "Send one LZ4 frame of independent blocks (block_linked=False in python-lz4)."


def admit(data: Buffer, rules: AdmissionRules, now_ms: int) -> Writable:
    """Return the batch to store, or raise. A writable buffer that passes may be changed and returned."""
    if (ruling := engine.loops.check_batch(data, rules, now_ms)) is None:
        return data  # type: ignore[return-value]
    if ruling.flaw:
        raise _refusal(ruling, data, data, rules, now_ms)
    header = read_header(data)
    plain, standard = _inflated(data, header, rules)
    if plain is not data and (ruling := engine.loops.check_records(plain, rules, now_ms)).flaw:
        raise _refusal(ruling, data, plain, rules, now_ms)
    # A flaw in the framing that Kafka overlooks would stop other clients, so such a batch is compressed anew.
    codec = header.codec if rules.codec is None else rules.codec
    if standard and codec is header.codec:
        batch = bytearray(data) if memoryview(data).readonly else cast("Writable", data)
    else:
        batch = recoded(plain, codec, rules.level)
        if len(batch) > rules.max_message_bytes:
            raise _too_large(len(batch), rules)
        header = read_header(batch)
    # Only the cleaner sets a horizon. Without the bit the field is a plain base, so no timestamp moves.
    attributes, max_timestamp = header.attributes & ~(DELETE_HORIZON | LOG_APPEND_TIME), ruling.timestamp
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


def _refusal(
    ruling: Ruling, data: Buffer, plain: Buffer, rules: AdmissionRules, now_ms: int
) -> CordwoodError:
    the_batch = f"The batch for {rules.partition}"
    if ruling.flaw is Flaw.MAGIC:
        return InvalidRecord(
            f"{the_batch} has magic {data[MAGIC_AT]}, and only {MAGIC} is accepted. "
            "Use a client for Kafka 0.11 or later."
        )
    if ruling.flaw is Flaw.NOT_ONE_BATCH:
        return InvalidRecord(f"A produce request must hold exactly one whole batch for {rules.partition}.")
    header = read_header(data)
    match ruling.flaw:
        case Flaw.LENGTH:
            return CorruptMessage(f"{the_batch} has the impossible length {header.length}.")
        case Flaw.SIZE:
            return _too_large(len(data), rules)
        case Flaw.CHECKSUM:
            return CorruptMessage(f"{the_batch} failed its checksum. Send it again.")
        case Flaw.RECORDS:
            return InvalidRecord(
                f"The records of the batch for {rules.partition} are malformed: "
                "their lengths, offsets or number do not match its header."
                + (f" {_LZ4_REMEDY}" if header.codec is Codec.LZ4 else "")
            )
        case Flaw.APPEND_TIME:
            return InvalidTimestamp(f"{the_batch} claims LogAppendTime, which only the broker may set.")
        case Flaw.TIMESTAMP | Flaw.KEY:
            return _refusal_of_records(ruling, plain, rules, *rules.timely(now_ms))
    wrong: dict[Flaw | None, str] = {
        Flaw.BASE_OFFSET: f"has base offset {header.base_offset}. Send 0: the broker assigns offsets",
        Flaw.EMPTY: "holds no records",
        Flaw.COUNT: f"counts {header.record_count} records but spans {header.last_offset_delta + 1} offsets",
        Flaw.CONTROL: "is a control batch, which only the broker may write",
        Flaw.SEQUENCE: f"has a producer id but the negative sequence number {header.base_sequence}",
        Flaw.NO_PRODUCER: "is transactional but has no producer id",
    }
    return InvalidRecord(f"{the_batch} {wrong[ruling.flaw]}.")


def _too_large(size: int, rules: AdmissionRules) -> MessageTooLarge:
    return MessageTooLarge(
        f"Partition {rules.partition} refused a batch of {size:,} bytes because its max.message.bytes is "
        f"{rules.max_message_bytes:,}. Send less at once, or raise max.message.bytes to at least {size}."
    )


def _inflated(data: Buffer, header: BatchHeader, rules: AdmissionRules) -> tuple[Buffer, bool]:
    codec = header.codec
    try:
        return inflated_as_by_kafka(data, header, MAX_INFLATED_BYTES)
    except CorruptMessage as error:
        # Clients retry a corrupt message. This one passed its checksum, so it would only fail again.
        remedy = _LZ4_REMEDY if codec is Codec.LZ4 else "Check the producer's compression library."
        raise InvalidRecord(f"Partition {rules.partition} refused a batch. {error} {remedy}") from None


def _refusal_of_records(
    ruling: Ruling, plain: Buffer, rules: AdmissionRules, earliest: int, latest: int
) -> CordwoodError:
    error: CordwoodError
    if ruling.flaw is Flaw.TIMESTAMP:
        side = "before" if ruling.timestamp < earliest else "after"
        error = InvalidTimestamp(
            f"Timestamp {ruling.timestamp} of record {ruling.place} for {rules.partition} "
            f"is out of range: it must be within [{earliest}, {latest}]. "
            f"Check the producer's clock, or raise message.timestamp.{side}.max.ms."
        )
    else:
        error = InvalidRecord(f"{_keyless(rules)} Give record {ruling.place} a key.")
    if read_header(plain).record_count <= MAX_BLAMED_RECORDS:
        error.record_errors = list(_bad_records(plain, rules, range(earliest, latest + 1)))
    return error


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
