"""Tuning for a process that does nothing but run a broker."""

import gc
import logging
import sys

from cordwood.platform.imports import limit_open_files
from cordwood.records import COMPILED

logger = logging.getLogger(__name__)

# Each return from the kernel or the disk waits this long for the GIL. Python's default is ten times more.
_SWITCH_SECONDS = 0.0005
_WANTED_OPEN_FILES = 1 << 20
_MACOS_OPEN_FILES = 10_240
_REUSED_BLOCK_BYTES = 4 << 20
_YOUNG_OBJECTS = 20_000  # More than the rows of a usual request, which then come and go without a collection.


def prepare_process() -> None:
    sys.setswitchinterval(_SWITCH_SECONDS)
    limit_open_files(_MACOS_OPEN_FILES if sys.platform == "darwin" else _WANTED_OPEN_FILES)
    if not COMPILED:
        logger.warning(
            "The compiled kernel is not in use, so checking and compacting records is far slower. "
            "Install a C compiler and then reinstall Cordwood."
        )
    # Once glibc has freed a block this large, it reuses smaller ones instead of faulting each in afresh.
    bytes(_REUSED_BLOCK_BYTES)
    gc.set_threshold(_YOUNG_OBJECTS)
    gc.freeze()  # Full collections need not walk the imported modules again.
