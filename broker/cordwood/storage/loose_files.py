"""Searches and erases in files of batches that belong to no open log. All of it blocks."""

import contextlib
import re
from collections.abc import Generator
from pathlib import Path

from cordwood.platform import FileSystem
from cordwood.records import Eraser
from cordwood.storage.durable import DRAFT_SUFFIX, publish_draft, sync_directory
from cordwood.storage.holes import find_hole
from cordwood.storage.scanner import Chunk, Damage, Scanner
from cordwood.storage.segment import INDEX_SUFFIXES

_NAMED_BY_OFFSET = re.compile(r"\d{20}\..+")


def base_offset_of(path: Path) -> int:
    return int(path.name[:20])


def batch_files(fs: FileSystem, folder: Path) -> list[Path]:
    """Every file in a partition's folder that may hold records."""
    names = (name for name in fs.names(folder) if not name.endswith(INDEX_SUFFIXES))
    return [folder / name for name in names if _NAMED_BY_OFFSET.fullmatch(name)]


def walk_file(fs: FileSystem, path: Path) -> Generator[Chunk | Damage, None, None]:
    base_offset = base_offset_of(path)
    with contextlib.closing(fs.open(path)) as file:
        scanner = Scanner(file, path, base_offset, file.size(), base_offset, index=None, epochs=None)
        yield from scanner.walk(*find_hole(file, base_offset))


def may_hold(fs: FileSystem, path: Path, eraser: Eraser) -> bool:
    with contextlib.closing(walk_file(fs, path)) as parts:
        return any(isinstance(part, Damage) or eraser.erase(part.data).records_removed for part in parts)


def erase_in_file(fs: FileSystem, path: Path, eraser: Eraser) -> int:
    """Return how many records went. Bytes that cannot be read go too, since they may hold such a record."""
    draft, erased, size = path.with_name(path.name + DRAFT_SUFFIX), 0, 0
    try:
        with contextlib.closing(fs.open(draft, write=True)) as output:
            output.truncate(0)
            for part in walk_file(fs, path):
                if isinstance(part, Chunk):
                    data, records, _ = eraser.erase(part.data)
                    output.write(size, data)
                    erased, size = erased + records, size + len(data)
            output.sync()
        if size:
            publish_draft(fs, draft, path)
        else:
            fs.remove(path)
    finally:
        fs.remove(draft)
    sync_directory(fs, path.parent)
    return erased
