"""The rules that a client's batch must pass."""

from cordwood.records.codecs import Buffer
from cordwood.records.header import (
    CHECKSUMMED_FROM,
    CODEC_MASK,
    DELETE_HORIZON,
    HEADER_SIZE,
    LOG_APPEND_TIME,
    MAGIC,
    MAGIC_AT,
    NO_TIMESTAMP,
    iter_headers,
    read_header,
)
from cordwood.records.record import parse_records
from cordwood.records.twin.segments import crc32c
from cordwood.records.values import AdmissionRules, Flaw, Ruling
from cordwood_client.errors import CorruptMessage


def check_batch(data: Buffer, rules: AdmissionRules, now_ms: int) -> Ruling | None:
    """None if that very buffer can be stored. Compressed records are left to `check_records`."""
    if flaw := _header_flaw(data, rules.max_message_bytes):
        return Ruling(flaw)
    header = read_header(data)
    if header.attributes & CODEC_MASK:
        return Ruling()
    ruling = check_records(data, rules, now_ms)
    is_rewritten = (
        rules.codec or rules.log_append_time or header.attributes & (DELETE_HORIZON | LOG_APPEND_TIME)
    )
    if ruling.flaw or is_rewritten or ruling.timestamp != header.max_timestamp or memoryview(data).readonly:
        return ruling
    return None


def check_records(plain: Buffer, rules: AdmissionRules, now_ms: int) -> Ruling:
    earliest_ms, latest_ms = rules.timely(now_ms)
    newest_ms, untimely, keyless = NO_TIMESTAMP, None, None
    try:
        _, header = next(iter_headers(plain))
        for place, record in enumerate(parse_records(plain, 0, header)):
            newest_ms = max(newest_ms, record.timestamp)
            if record.key is None:
                keyless = keyless or Ruling(Flaw.KEY, NO_TIMESTAMP, place)
            if not (record.timestamp == NO_TIMESTAMP or earliest_ms <= record.timestamp <= latest_ms):
                untimely = untimely or Ruling(Flaw.TIMESTAMP, record.timestamp, place)
    except (CorruptMessage, StopIteration):
        return Ruling(Flaw.RECORDS)
    if rules.log_append_time and header.is_log_append_time:
        return Ruling(Flaw.APPEND_TIME)
    if untimely and not rules.log_append_time:
        return untimely
    return keyless if keyless and rules.require_keys else Ruling(None, newest_ms)


def _header_flaw(data: Buffer, max_bytes: int) -> Flaw | None:
    if len(data) > MAGIC_AT and data[MAGIC_AT] != MAGIC:
        return Flaw.MAGIC
    if len(data) < HEADER_SIZE:
        return Flaw.NOT_ONE_BATCH
    header = read_header(data)
    found = {
        Flaw.LENGTH: header.size < HEADER_SIZE,
        Flaw.NOT_ONE_BATCH: header.size != len(data),
        Flaw.BASE_OFFSET: header.base_offset != 0,
        Flaw.SIZE: len(data) > max_bytes,
        Flaw.CHECKSUM: header.crc != crc32c(memoryview(data)[CHECKSUMMED_FROM:]),
        Flaw.EMPTY: header.record_count <= 0,
        Flaw.COUNT: header.record_count != header.last_offset_delta + 1,
        Flaw.CONTROL: header.is_control,
        Flaw.SEQUENCE: header.producer_id >= 0 and header.base_sequence < 0,
        Flaw.NO_PRODUCER: header.producer_id < 0 and header.is_transactional,
    }
    return next(filter(found.__getitem__, found), None)
