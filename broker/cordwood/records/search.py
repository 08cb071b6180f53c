"""Finding the records of one key, without decoding the others."""

from typing import NamedTuple

from cordwood.records import engine
from cordwood.records.batches import Skip, holds_wanted_data
from cordwood.records.codecs import Buffer
from cordwood.records.header import inflated


class Matches(NamedTuple):
    records: int = 0
    first_offset: int = -1
    last_offset: int = -1

    def followed_by(self, later: "Matches") -> "Matches":
        if not (self.records and later.records):
            return self if self.records else later
        return Matches(self.records + later.records, self.first_offset, later.last_offset)


def find_key(data: Buffer, key: bytes | None, start: int, end: int, skip: Skip | None = None) -> Matches:
    """Search whole, verified batches, within that range of offsets. None finds the records without a key."""
    found = Matches()
    for header, piece in engine.pieces(data):
        if header is None or holds_wanted_data(header, piece, skip):
            plain = piece if header is None else inflated(piece, header)
            found = found.followed_by(Matches(*engine.loops.match_key(plain, key, start, end)))
    return found
