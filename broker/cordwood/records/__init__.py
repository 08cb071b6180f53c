"""Kafka's v2 record batches: their format, codecs, checks and compaction. Nothing here does I/O."""

from cordwood.records.admission import admit, is_intact, shift_timestamps
from cordwood.records.batches import (
    Marker,
    Skip,
    decode_batches,
    encode_batch,
    encode_marker,
    iter_records,
    pack_batches,
    read_marker,
)
from cordwood.records.codecs import Buffer, Codec, Writable
from cordwood.records.compaction import (
    BatchDecision,
    Compacted,
    DecideBatch,
    compact_batches,
    from_offset,
    without_records_before,
)
from cordwood.records.engine import COMPILED, loops
from cordwood.records.erasure import Eraser, HashedKeys, without_erased
from cordwood.records.header import HEADER_SIZE, BatchHeader, blank_header, iter_headers, read_header, stamp
from cordwood.records.key_map import KeyMap, RankedKeyMap, SlicedKeyMap, keys_per_slice
from cordwood.records.record import Row, version_of
from cordwood.records.search import Matches, find_key
from cordwood.records.values import AdmissionRules, CompactionRules, Ranking, SegmentSummary, Verified

crc32c = loops.crc32c
first_entry = loops.first_entry
index_batches = loops.index_batches
seek = loops.seek
verify = loops.verify

__all__ = [
    "COMPILED",
    "HEADER_SIZE",
    "AdmissionRules",
    "BatchDecision",
    "BatchHeader",
    "Buffer",
    "Codec",
    "Compacted",
    "CompactionRules",
    "DecideBatch",
    "Eraser",
    "HashedKeys",
    "KeyMap",
    "Marker",
    "Matches",
    "RankedKeyMap",
    "Ranking",
    "Row",
    "SegmentSummary",
    "Skip",
    "SlicedKeyMap",
    "Verified",
    "Writable",
    "admit",
    "blank_header",
    "compact_batches",
    "crc32c",
    "decode_batches",
    "encode_batch",
    "encode_marker",
    "find_key",
    "first_entry",
    "from_offset",
    "index_batches",
    "is_intact",
    "iter_headers",
    "iter_records",
    "keys_per_slice",
    "pack_batches",
    "read_header",
    "read_marker",
    "seek",
    "shift_timestamps",
    "stamp",
    "verify",
    "version_of",
    "without_erased",
    "without_records_before",
]
