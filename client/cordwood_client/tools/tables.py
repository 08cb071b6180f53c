"""Prints the tables of Kafka's tools: cells left-aligned, padded, and joined by one space."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple


class Column(NamedTuple):
    title: str
    width: int = 15
    grows: bool = False
    """To fit its longest cell. Otherwise a long cell pushes the rest of its row along."""


def printable(name: str) -> str:
    """Any client can name a group or a member, and must not thereby steer someone's terminal."""
    return name if name.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in name)


def print_table(columns: Sequence[Column], rows: Iterable[Sequence[object]]) -> None:
    """A cell that is None or empty shows as a dash."""
    texts = [["-" if cell in (None, "") else printable(str(cell)) for cell in row] for row in rows]
    widths = [
        max([column.width, *(len(row[place]) for row in texts if column.grows)])
        for place, column in enumerate(columns)
    ]
    for row in [[column.title for column in columns], *texts]:
        print(" ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)))


def print_tabbed(titles: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """The other kind of table: each cell is padded to its column's widest, and followed by a tab."""
    texts = [list(titles), *([printable(str(cell)) for cell in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*texts, strict=True)]
    for row in texts:
        print("".join(f"{cell:<{width}}\t" for cell, width in zip(row, widths, strict=True)))
