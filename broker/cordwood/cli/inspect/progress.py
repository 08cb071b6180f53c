"""Shows on stderr how much of a large directory has been read."""

import sys

from cordwood.forecast import formatting as words

_LARGE_BYTES = 64 << 20


class ProgressBar:
    """One line that is rewritten on a terminal; elsewhere, a line for each tenth."""

    def __init__(self, total_bytes: int) -> None:
        self._total_bytes = total_bytes
        self._read_bytes = 0
        self._on_terminal = sys.stderr.isatty()
        self._steps, self._shown = 100 if self._on_terminal else 10, 0

    def note(self, size_bytes: int) -> None:
        self._read_bytes += size_bytes
        if self._total_bytes < _LARGE_BYTES:
            return
        step = min(self._steps, self._steps * self._read_bytes // self._total_bytes)
        if step > self._shown:
            self._shown = step
            line = f"Read {step / self._steps:.0%} of {words.size(self._total_bytes)}"
            print(line, end="\r" if self._on_terminal else "\n", file=sys.stderr, flush=True)

    def finish(self) -> None:
        if self._shown and self._on_terminal:
            print(file=sys.stderr)
