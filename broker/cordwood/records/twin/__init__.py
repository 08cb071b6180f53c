"""The kernel in plain Python: the fallback where no compiler exists, and the oracle of the kernel's tests."""

from cordwood.records.twin.admission import check_batch, check_records
from cordwood.records.twin.compaction import KeyTable, Sieve
from cordwood.records.twin.rows import (
    decode_records,
    encode_records,
    match_key,
    pack_records,
)
from cordwood.records.twin.segments import crc32c, first_entry, index_batches, plain_run_end, seek, verify
from cordwood.records.twin.siphash import key_digest

__all__ = [
    "KeyTable",
    "Sieve",
    "check_batch",
    "check_records",
    "crc32c",
    "decode_records",
    "encode_records",
    "first_entry",
    "index_batches",
    "key_digest",
    "match_key",
    "pack_records",
    "plain_run_end",
    "seek",
    "verify",
]
