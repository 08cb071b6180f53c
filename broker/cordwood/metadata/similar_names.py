"""Finds the name that a mistyped one was meant to be, at a cost that does not grow with their number."""

import difflib
from bisect import bisect_left
from collections.abc import Collection
from functools import cached_property
from itertools import pairwise

_NEIGHBOURS = 3
_CUTOFF = 0.75
_MAX_COMPARED = 40
"""Characters. `difflib` takes up to cubic time in them."""


class SimilarNames:
    """A typo leaves the start or the end of a name alone, so the right one sorts near it in one direction."""

    def __init__(self, names: Collection[str]) -> None:
        """`names` is read at the first search."""
        self._names = names

    def nearest(self, name: str) -> str | None:
        backwards = (each[::-1] for each in _around(self._backwards, name[::-1]))
        forwards = _around(self._forwards, name)
        mended = (each for other in forwards for each in _mended(name, other) if each in self._names)
        candidates = sorted({*forwards, *backwards, *mended})
        pairs = set(pairwise(f" {name} "))
        best = min(candidates, key=lambda each: len(pairs ^ set(pairwise(f" {each} "))), default=None)
        return best if best is not None and _similarity(name, best) >= _CUTOFF else None

    @cached_property
    def _forwards(self) -> list[str]:
        return sorted(self._names)

    @cached_property
    def _backwards(self) -> list[str]:
        return sorted(name[::-1] for name in self._names)


def _around(in_order: list[str], name: str) -> list[str]:
    at = bisect_left(in_order, name)
    return in_order[max(0, at - _NEIGHBOURS) : at + _NEIGHBOURS]


def _mended(name: str, other: str) -> tuple[str, ...]:
    """The name with one character replaced, added or dropped, where it first differs from the other."""
    at = _common_length(name, other)
    return (
        name[:at] + other[at : at + 1] + name[at + 1 :],
        other[: at + 1] + name[at:],
        name[:at] + name[at + 1 :],
    )


def _common_length(one: str, other: str) -> int:
    differences = (at for at, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))


def _similarity(one: str, other: str) -> float:
    """The share of their characters that match. Only what lies between a common start and end is searched."""
    total = len(one) + len(other)
    start = _common_length(one, other)
    one, other = one[start:][::-1], other[start:][::-1]
    end = _common_length(one, other)
    matcher = difflib.SequenceMatcher(None, one[end : end + _MAX_COMPARED], other[end : end + _MAX_COMPARED])
    return 2 * (start + end + sum(block.size for block in matcher.get_matching_blocks())) / total
