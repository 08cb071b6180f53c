"""Which leader epoch wrote which offsets. Replicas compare this to find where their logs diverge."""

from array import array
from dataclasses import dataclass
from functools import cached_property
from itertools import chain


@dataclass(frozen=True)
class Epochs:
    starts: tuple[tuple[int, int], ...] = ((0, 0),)
    """(first offset, epoch) pairs, both ascending."""

    @property
    def latest(self) -> int:
        return self.starts[-1][1]

    @cached_property
    def packed(self) -> bytes:
        """The form in which `records.verify` takes them."""
        return array("q", chain.from_iterable(self.starts)).tobytes()

    def at(self, offset: int) -> int:
        return next((epoch for start, epoch in reversed(self.starts) if start <= offset), 0)

    def beginning(self, epoch: int, offset: int) -> "Epochs":
        """With `epoch` writing from `offset` on. Epochs that wrote nothing are left out."""
        return Epochs((*(pair for pair in self.starts if pair[0] < offset), (offset, epoch)))

    def cut_at(self, offset: int) -> "Epochs":
        return Epochs(tuple(pair for pair in self.starts if pair[0] < offset) or Epochs().starts)

    def end_of(self, epoch: int, log_end: int) -> tuple[int, int]:
        """The greatest epoch here that is not above `epoch` (-1 if none), and the offset where it ends."""
        end = log_end
        for start, known in reversed(self.starts):
            if known <= epoch:
                return known, end
            end = start
        return -1, end
