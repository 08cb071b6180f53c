"""Frees the start of a segment in place. Empty batches stand there, so that any tool can read the file."""

import contextlib
from itertools import pairwise

from cordwood.platform import Readable
from cordwood.records import HEADER_SIZE, BatchHeader, blank_header, read_header
from cordwood.storage.epochs import Epochs
from cordwood.storage.segment import Hole, Segment

_FILLER_BYTES = 16 << 20
"""Kafka's tools load each batch whole."""
_MAX_FILLER_BYTES = 256 << 20
"""One is larger than usual only if the batches that it replaces were."""


def punch_hole(segment: Segment, epochs: Epochs) -> bool:
    """Make the file what `segment.files.hole` says. It can be repeated. False if the file system cannot."""
    hole, base_offset = segment.files.hole, segment.base_offset
    count = min(-(-hole.size // _FILLER_BYTES), hole.next_offset - base_offset)
    bounds = pairwise(hole.size * number // count for number in range(count + 1))
    with contextlib.closing(segment.files.directory.fs.open(segment.files.path, write=True)) as file:
        for offset, (start, end) in enumerate(bounds, base_offset):
            # First, since it gives back the space that the header may need.
            if not file.punch_hole(start, end - start):
                return False
            header = blank_header(offset, epochs.at(offset), segment.summary.first_timestamp, end - start)
            file.write(start, header)
        file.sync()
    return True


def find_hole(file: Readable, base_offset: int) -> Hole:
    """For a file that no `log.state` describes. No other batch is empty and longer than its header."""
    hole = Hole(0, base_offset)
    while len(data := file.read(hole.size, HEADER_SIZE)) == HEADER_SIZE:
        header = read_header(data)
        is_filler = header.record_count == 0 and header.size > HEADER_SIZE and header.producer_id == -1
        if not (is_filler and header.base_offset == hole.next_offset and _is_blank(file, hole.size, header)):
            break
        hole = Hole(hole.size + header.size, header.next_offset)
    return hole


def _is_blank(file: Readable, position: int, header: BatchHeader) -> bool:
    """Whether it is whole, and so not a batch whose count was damaged."""
    if header.size > _MAX_FILLER_BYTES:
        return False
    expected = blank_header(header.base_offset, header.leader_epoch, header.max_timestamp, header.size)
    return file.read(position, header.size) == expected.ljust(header.size, b"\0")
