"""Batches on their way into a backup, and out of one."""

from cordwood.records.batches import Skip
from cordwood.records.codecs import Buffer
from cordwood.records.engine import loops, pieces
from cordwood.records.header import (
    MAX_BASE_OFFSET,
    TRANSACTIONAL,
    bad_header,
    iter_headers,
    read_header,
    stamp,
    write_header,
)
from cordwood_client.errors import CorruptMessage, InvalidRecord


def committed_only(data: Buffer, is_aborted: Skip) -> Buffer:
    """Without markers, and without the batches of transactions that do not count."""
    kept = [
        piece
        for header, piece in pieces(data)
        if not (header and (header.is_control or (header.is_transactional and is_aborted(header, piece))))
    ]
    return data if sum(map(len, kept)) == len(data) else b"".join(kept)


def require_intact(data: Buffer) -> None:
    """For batches that have crossed the network."""
    first = read_header(data).base_offset if len(data) else 0
    if not 0 <= first <= MAX_BASE_OFFSET:
        raise bad_header(0)
    found = loops.verify(data, position=0, index=None, epochs=None, next_offset=first, base_offset=first)
    if found.size < len(data):
        raise CorruptMessage(f"A batch arrived damaged ({found.fault or 'cut short'}). Try again.")


def as_restored(data: Buffer, leader_epoch: int) -> bytearray:
    """The batches at their own offsets, but of no producer: in this cluster its id may be another's."""
    require_intact(data)
    copy = bytearray(data)
    view = memoryview(copy)
    for at, header in iter_headers(data):
        if header.is_control:
            raise InvalidRecord(
                "A backup holds no transaction markers. Restore one that `cordwood backup` made."
            )
        if header.producer_id >= 0 or header.is_transactional:
            anonymous = header._replace(
                attributes=header.attributes & ~TRANSACTIONAL,
                producer_id=-1,
                producer_epoch=-1,
                base_sequence=-1,
            )
            write_header(view[at : at + header.size], anonymous)
        stamp(view[at:], header.base_offset, leader_epoch)
    return copy
