"""What a fetch asks of a partition, and what it gets."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from cordwood.cleaner.transactions import TransactionFilter
from cordwood.platform import Readable
from cordwood.records import Row, Skip, decode_batches, pack_batches
from cordwood.storage import AbortedTransaction
from cordwood_client.errors import CordwoodError


class FetchTarget(NamedTuple):
    topic: str
    partition: int
    offset: int
    max_bytes: int
    leader_epoch: int = -1
    by_id: bool = False
    """`topic` is its id."""


class FileRegion(NamedTuple):
    """Where the same bytes lie in the page cache, never to change."""

    file: Readable
    position: int


class Fetched(NamedTuple):
    data: memoryview
    """Whole batches as stored. The first may hold records before `offset`."""
    offset: int
    next_offset: int
    log_start_offset: int
    high_watermark: int
    last_stable_offset: int
    aborted: Sequence[AbortedTransaction]
    """Only for `read_committed`: the aborted transactions that overlap the data."""
    has_more: bool
    source: FileRegion | None = None

    def decode(self) -> tuple[list[Row], int]:
        """The records from `offset` on, without those of `aborted`, and the offset to read next."""
        return decode_batches(self.data, self.offset, self._skip_aborted())

    def pack(self) -> tuple[bytearray, int]:
        """Like `decode`, with the records as a msgpack array."""
        return pack_batches(self.data, self.offset, self._skip_aborted())

    def _skip_aborted(self) -> Skip | None:
        if not self.aborted:
            return None
        return TransactionFilter(self.aborted, self.next_offset, sees_whole_log=False).is_aborted


FetchResult: TypeAlias = Fetched | CordwoodError
