"""Flags and properties that Kafka's tools take, and that have no effect here."""

import argparse
import difflib
import re
from collections.abc import Collection

from cordwood_client.tools.arguments import notice

_TYPO = 0.85


class _IdleFlag(argparse.Action):
    def __call__(self, *_: object, **__: object) -> None:
        notice(f"Note: {self.option_strings[0]} has no effect in Cordwood.")


def add_idle_flags(parser: argparse.ArgumentParser, *flags: str) -> None:
    """Accept these flags with a notice. One that takes a value is given as `--flag=`."""
    for flag in flags:
        nargs = None if flag.endswith("=") else 0
        parser.add_argument(flag.removesuffix("="), action=_IdleFlag, nargs=nargs, help=argparse.SUPPRESS)


def misspelt(unknown: str, names: Collection[str]) -> str | None:
    """The name that was surely meant. Any other unknown property may be a plug-in's, as in Kafka."""
    plain = re.sub(r"[\W_]+", ".", unknown[:100].lower())
    if any(plain.endswith(f".{name}") for name in names):  # Such as schema.registry.ssl.key.password.
        return None
    return next(iter(difflib.get_close_matches(plain, names, n=1, cutoff=_TYPO)), None)


def note_idle_properties(names: Collection[str], of: str) -> None:
    if names:
        shown = ", ".join(name if name.isprintable() else ascii(name) for name in sorted(names))
        notice(f"Note: these properties do not apply to this {of}: {shown}.")
