"""How often each fault has struck. A strike is a file, so the count is shared and outlives a broker."""

import itertools
from pathlib import Path


def count_strikes(directory: Path, fault_id: str) -> int:
    return next(number for number in itertools.count() if not (directory / f"{fault_id}.{number}").exists())


def take_strike(directory: Path, fault_id: str, number: int) -> bool:
    """False if that one has been taken."""
    try:
        (directory / f"{fault_id}.{number}").touch(exist_ok=False)
    except FileExistsError:
        return False
    return True
