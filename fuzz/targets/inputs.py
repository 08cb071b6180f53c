"""Shapes a fuzzer's bytes into what a parser takes."""

import functools
import tempfile
from pathlib import Path


def split(data: bytes, count: int) -> tuple[bytes, bytes]:
    """`count` bytes that make a target's choices, and the rest."""
    return data[:count].ljust(count, b"\0"), data[count:]


def pick(options, choice: int):
    return options[choice % len(options)]


def saved(data: bytes) -> Path:
    path = Path(_scratch().name, "input")
    path.unlink(missing_ok=True)  # Some file systems flush a file that is overwritten.
    path.write_bytes(data)
    return path


@functools.cache
def _scratch() -> tempfile.TemporaryDirectory:
    return tempfile.TemporaryDirectory(prefix="cordwood-fuzz-")
