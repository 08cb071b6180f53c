"""`cordwood dump-log`: prints segment and index files, ours or Kafka's, as kafka-dump-log does."""

import argparse
import os
import struct
import sys
from array import array
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path
from typing import BinaryIO

from cordwood.records import (
    HEADER_SIZE,
    BatchHeader,
    Row,
    is_intact,
    iter_records,
    read_header,
    read_marker,
)
from cordwood_client.errors import CordwoodError, CorruptMessage, InvalidRequest
from cordwood_client.tools.arguments import Parser, notice, size_bytes
from cordwood_client.tools.runner import run

_ENTRY_FORMATS = {".index": struct.Struct(">ii"), ".timeindex": struct.Struct(">qi")}
_UNSUPPORTED_DECODERS = ("--offsets-decoder", "--transaction-log-decoder", "--cluster-metadata-decoder")


def main(argv: list[str]) -> int:
    options = _parse(argv)
    return run(lambda: _dump_files(options))


def _parse(argv: list[str]) -> argparse.Namespace:
    parser = Parser("dump-log", "Print the contents of segment and index files. Needs no broker.")
    add = parser.add_argument
    add("--files", required=True, metavar="A,B", help=".log, .index or .timeindex files")
    add("--deep-iteration", action="store_true", help="print each record, not only each batch")
    add("--print-data-log", action="store_true", help="print each record with its key and value")
    add("--skip-record-metadata", action="store_true", help="leave out records' offsets, times and sizes")
    add("--max-bytes", type=size_bytes, metavar="SIZE", help="read only this much of each .log file")
    add("--max-message-size", type=size_bytes, metavar="SIZE", help="not needed: any size can be read")
    add("--index-sanity-check", action="store_true", help="only check that an .index is well formed")
    add(
        "--verify-index-only", action="store_true", help="check indexes against the .log, printing no entries"
    )
    for part in ("key", "value"):
        add(f"--{part}-decoder-class", metavar="CLASS", help="only Kafka's StringDecoder, the default")
    for flag in _UNSUPPORTED_DECODERS:
        add(flag, dest="decoder", action="store_const", const=flag, help=argparse.SUPPRESS)

    options = parser.parse(argv)
    if options.decoder:
        parser.error(f"{options.decoder} is not supported. Use --print-data-log to print records as text")
    for decoder in filter(None, (options.key_decoder_class, options.value_decoder_class)):
        if decoder.rpartition(".")[2] != "StringDecoder":
            parser.error(
                f"cannot load the Java class {decoder}. Use --print-data-log to print records as text"
            )
        options.print_data_log = True
    options.deep_iteration |= options.print_data_log
    options.files = [Path(name) for name in options.files.split(",") if name]
    if not options.files:
        parser.error("--files names no file")
    return options


def _dump_files(options: argparse.Namespace) -> int:
    base_offsets = [_base_offset(path) for path in options.files]
    sound = True
    for path, base_offset in zip(options.files, base_offsets, strict=True):
        with path.open("rb") as file:
            print(f"Dumping {path}")
            if path.suffix == ".log":
                sound &= _dump_log(path, file, base_offset, options)
            elif path.suffix == ".index" and options.index_sanity_check:
                _check_index_form(path, file)
            else:
                sound &= _dump_index(path, file, base_offset, quiet=options.verify_index_only)
    return 0 if sound else 1


def _base_offset(path: Path) -> int:
    if path.suffix != ".log" and path.suffix not in _ENTRY_FORMATS:
        raise InvalidRequest(f"Cannot dump {path}. Give a .log, .index or .timeindex file.")
    if not path.stem.isdecimal():
        raise InvalidRequest(
            f"Cannot tell the base offset of {path}. Name it as a broker does, like {0:020}{path.suffix}."
        )
    return int(path.stem)


def _report(*lines: str) -> None:
    sys.stdout.flush()
    notice("\n".join(lines))


def _header_at(log: BinaryIO, position: int) -> BatchHeader | None:
    data = os.pread(log.fileno(), HEADER_SIZE, position) if position >= 0 else b""
    header = read_header(data) if len(data) == HEADER_SIZE else None
    return header if header is not None and header.size >= HEADER_SIZE else None


def _headers(log: BinaryIO, limit: int) -> Iterator[tuple[int, BatchHeader]]:
    position = 0
    while (header := _header_at(log, position)) and position + header.size <= limit:
        yield position, header
        position += header.size


def _dump_log(path: Path, log: BinaryIO, base_offset: int, options: argparse.Namespace) -> bool:
    """Return whether every batch could be shown."""
    print(f"Log starting offset: {base_offset}")
    size = os.fstat(log.fileno()).st_size
    limit = size if options.max_bytes is None else min(size, options.max_bytes)
    gaps, previous, end, sound = array("q"), None, 0, True
    for position, header in _headers(log, limit):
        batch, end = os.pread(log.fileno(), header.size, position), position + header.size
        try:
            print(_batch_line(position, header, batch))
            for row in iter_records(batch) if options.deep_iteration else ():
                if previous is not None and row[0] != previous + 1:
                    gaps.extend((previous, row[0]))
                previous = row[0]
                print(_record_line(row, header, batch, options))
        except CordwoodError as error:
            _report(f"Cannot read the batch at position {position} of {path}. {error}")
            sound = False
    if end < size == limit:
        print(f"Found {size - end} invalid bytes at the end of {path.name}")
    if gaps:
        _report(f"Non-consecutive offsets in {path.absolute()}")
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
        fields = (("key", key), ("payload", value))
        parts += [f"{label}: {data.decode(errors='replace')}" for label, data in fields if data is not None]
    encoding = sys.stdout.encoding or "utf-8"
    line = " ".join(["|", *parts]) if parts else ""
    return line.encode(encoding, errors="replace").decode(encoding)


def _entries(path: Path, index: BinaryIO) -> Iterator[tuple[int, int]]:
    """The entries in use. Kafka preallocates the active segment's indexes, so zeros end them."""
    entry_format = _ENTRY_FORMATS[path.suffix]
    while any(entry := index.read(entry_format.size)):
        if len(entry) < entry_format.size:
            raise CorruptMessage(f"{path} ends inside an entry. Delete it, and the broker will rebuild it.")
        first, second = entry_format.unpack(entry)
        yield first, second


def _check_index_form(path: Path, index: BinaryIO) -> None:
    for before, after in pairwise([(-1, -1), *_entries(path, index)]):
        if after[0] <= before[0] or after[1] <= before[1]:
            raise CorruptMessage(f"{path} is out of order. Delete it, and the broker will rebuild it.")
    print(f"{path} passed sanity check.")


def _dump_index(path: Path, index: BinaryIO, base_offset: int, *, quiet: bool) -> bool:
    """Return whether the index agrees with its segment."""
    compare = _compare_offsets if path.suffix == ".index" else _compare_timestamps
    mismatches, is_empty = [], True
    with path.with_suffix(".log").open("rb") as log:
        for line, mismatch in compare(_entries(path, index), log, base_offset):
            is_empty = False
            if not quiet:
                print(line)
            if mismatch:
                mismatches.append(mismatch)
    if is_empty:
        print(f"{path} is empty.")
    if mismatches:
        title = "Mismatches" if path.suffix == ".index" else "Found timestamp mismatch"
        _report(f"{title} in :{path.absolute()}", *mismatches)
    return not mismatches


def _compare_offsets(
    entries: Iterator[tuple[int, int]], log: BinaryIO, base_offset: int
) -> Iterator[tuple[str, str | None]]:
    size = os.fstat(log.fileno()).st_size
    for relative_offset, position in entries:
        offset = base_offset + relative_offset
        first = header = _header_at(log, position)
        # Kafka's followers and cleaner index a run of batches by its first position and its last offset.
        end = position
        while header is not None and header.last_offset < offset and (end := end + header.size) < size:
            header = _header_at(log, end)
        agrees = header is not None and header.last_offset == offset
        mismatch = f"  Index offset: {offset}, log offset: {first.last_offset if first else -1}"
        yield f"offset: {offset} position: {position}", None if agrees else mismatch


def _compare_timestamps(
    entries: Iterator[tuple[int, int]], log: BinaryIO, base_offset: int
) -> Iterator[tuple[str, str | None]]:
    headers = (header for _, header in _headers(log, os.fstat(log.fileno()).st_size))
    header = next(headers, None)
    for timestamp, relative_offset in entries:
        offset = base_offset + relative_offset
        while header is not None and header.last_offset < offset:
            header = next(headers, None)
        found = -1 if header is None else header.max_timestamp
        mismatch = f"  Index timestamp: {timestamp}, log timestamp: {found}"
        yield f"timestamp: {timestamp} offset: {offset}", None if found == timestamp else mismatch
