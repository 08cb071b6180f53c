"""Prints the batches and records of a segment file."""

import argparse
import os
import sys
from array import array
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from cordwood.cli.dump_log.decoders import decoded
from cordwood.records import (
    HEADER_SIZE,
    BatchHeader,
    Row,
    is_intact,
    iter_records,
    read_header,
    read_marker,
)
from cordwood_client.errors import CordwoodError, CorruptMessage
from cordwood_client.tools.arguments import notice


def report(*lines: str) -> None:
    sys.stdout.flush()
    notice("\n".join(lines))


def header_at(log: BinaryIO, position: int) -> BatchHeader | None:
    data = os.pread(log.fileno(), HEADER_SIZE, position) if position >= 0 else b""
    header = read_header(data) if len(data) == HEADER_SIZE else None
    return header if header is not None and header.size >= HEADER_SIZE else None


def headers_in(log: BinaryIO, limit: int) -> Iterator[tuple[int, BatchHeader]]:
    position = 0
    while (header := header_at(log, position)) and position + header.size <= limit:
        yield position, header
        position += header.size


def dump_segment(path: Path, log: BinaryIO, base_offset: int, options: argparse.Namespace) -> bool:
    """Return whether every batch could be shown."""
    print(f"Log starting offset: {base_offset}")
    size = os.fstat(log.fileno()).st_size
    limit = size if options.max_bytes is None else min(size, options.max_bytes)
    gaps, previous, end, sound = array("q"), None, 0, True
    for position, header in headers_in(log, limit):
        batch, end = os.pread(log.fileno(), header.size, position), position + header.size
        try:
            print(_batch_line(position, header, batch))
            for row in iter_records(batch) if options.deep_iteration else ():
                if previous is not None and row[0] != previous + 1:
                    gaps.extend((previous, row[0]))
                previous = row[0]
                print(_record_line(row, header, batch, options))
        except CordwoodError as error:
            report(f"Cannot read the batch at position {position} of {path}. {error}")
            sound = False
    if end < size == limit:
        print(f"Found {size - end} invalid bytes at the end of {path.name}")
    if gaps:
        report(f"Non-consecutive offsets in {path.absolute()}")
        sys.stderr.writelines(f"  {gaps[i]} is followed by {gaps[i + 1]}\n" for i in range(0, len(gaps), 2))
    return sound


def _timestamp_type(header: BatchHeader) -> str:
    return "LogAppendTime" if header.is_log_append_time else "CreateTime"


def _batch_line(position: int, header: BatchHeader, batch: bytes) -> str:
    if header.magic != 2:
        raise CorruptMessage(f"Its magic is {header.magic}, and only 2 (Kafka 0.11 and later) can be read.")
    horizon = ".empty" if header.delete_horizon is None else f"[{header.delete_horizon}]"
    return (
        f"baseOffset: {header.base_offset} lastOffset: {header.last_offset} count: {header.record_count} "
        f"baseSequence: {header.base_sequence} lastSequence: {header.last_sequence} "
        f"producerId: {header.producer_id} producerEpoch: {header.producer_epoch} "
        f"partitionLeaderEpoch: {header.leader_epoch} "
        f"isTransactional: {str(header.is_transactional).lower()} "
        f"isControl: {str(header.is_control).lower()} "
        f"deleteHorizonMs: OptionalLong{horizon} position: {position} "
        f"{_timestamp_type(header)}: {header.max_timestamp} size: {header.size} magic: {header.magic} "
        f"compresscodec: {header.codec.name.lower()} crc: {header.crc} "
        f"isvalid: {str(is_intact(batch, header)).lower()}"
    )


def _record_line(row: Row, header: BatchHeader, batch: bytes, options: argparse.Namespace) -> str:
    offset, timestamp, key, value, headers, *_ = row
    parts = []
    if not options.skip_record_metadata:
        parts.append(
            f"offset: {offset} {_timestamp_type(header)}: {timestamp} "
            f"keySize: {-1 if key is None else len(key)} valueSize: {-1 if value is None else len(value)} "
            f"sequence: {header.sequence_at(offset)} headerKeys: [{','.join(name for name, _ in headers)}]"
        )
        if marker := read_marker(batch):
            outcome = "COMMIT" if marker.commit else "ABORT"
            parts.append(f"endTxnMarker: {outcome} coordinatorEpoch: {marker.coordinator_epoch}")
    if options.print_data_log and not header.is_control:
        fields = zip(("key", "payload"), decoded(offset, key, value, options), strict=True)
        parts += [f"{label}: {text}" for label, text in fields if text is not None]
    encoding = sys.stdout.encoding or "utf-8"
    line = " ".join(["|", *parts]) if parts else ""
    return line.encode(encoding, errors="replace").decode(encoding)
