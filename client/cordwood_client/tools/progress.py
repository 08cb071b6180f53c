"""Shows on stderr how far a long job has got."""

import sys

from cordwood_client.units import format_size

_LARGE_BYTES = 64 << 20
_BAR_WIDTH = 30


class ProgressBar:
    """One line that is rewritten on a terminal; elsewhere, a line for each tenth."""

    def __init__(self, verb: str, total_bytes: int = 0) -> None:
        self._verb, self._total_bytes = verb, total_bytes
        self._done_bytes = 0
        self._on_terminal = sys.stderr.isatty()
        self._shown: object = None

    def note(self, size_bytes: int) -> None:
        self._done_bytes += size_bytes
        self.show_bytes(self._done_bytes, self._total_bytes)

    def show_bytes(self, done_bytes: int, total_bytes: int) -> None:
        """A small job shows nothing."""
        if total_bytes >= _LARGE_BYTES:
            self.show(done_bytes / total_bytes, f"of {format_size(total_bytes)}")

    def show(self, share: float, rest: str) -> None:
        steps = 100 if self._on_terminal else 10
        share = min(steps, int(steps * share)) / steps
        line = f"{self._verb} {share:.0%} {rest}"
        if (now := line if self._on_terminal else share) != self._shown:
            self._shown = now
            bar = ("#" * int(share * _BAR_WIDTH)).ljust(_BAR_WIDTH)
            print(
                f"\r[{bar}] {line}\x1b[K" if self._on_terminal else f"{line}\n",
                end="",
                file=sys.stderr,
                flush=True,
            )

    def finish(self) -> None:
        if self._shown and self._on_terminal:
            print(file=sys.stderr)
        self._shown = None
