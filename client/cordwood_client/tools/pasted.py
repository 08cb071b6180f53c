"""Repairs what blogs and word processors do to a command line."""

import re
from collections.abc import Collection, Iterator, Sequence

_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212"
_OPTION = re.compile(f"[-{_DASHES}]{{1,3}}(?P<name>[^=]+)(?P<value>=.*)?", re.DOTALL)
_MINUS = re.compile(f"(?:^|(?<==))[{_DASHES}](?=[0-9]+(?:,|$))")
_ODD_SPACES = "\u00a0\u2007\u2009\u202f\u200b\ufeff"
_OPENING_QUOTE = re.compile("(?:^|(?<==))[\u201c\u201d\u201e\u2018\u2019]")
_CLOSING_QUOTES = ("\u201c", "\u201d", "\u2018", "\u2019", "\u2032", "\u2033")


def repair(argv: Sequence[str], options: Collection[str]) -> list[str]:
    """Undo typographic dashes, quotes and spaces. `options` are the flags that the command knows."""
    words = [word for argument in argv for word in _split(argument, options)]
    return [_as_option(word, options) or _MINUS.sub("-", word) for word in _unquote(words)]


def _as_option(word: str, options: Collection[str]) -> str | None:
    match = _OPTION.fullmatch(word)
    if match is None:
        return None
    flag = "--" + re.sub(f"[{_DASHES}]", "-", match["name"])
    return flag + (match["value"] or "") if flag in options else None


def _split(argument: str, options: Collection[str]) -> list[str]:
    """Cut where the shell would have, had the spaces been plain. A space inside a value stays."""
    words = [word for word in re.split(f"[{_ODD_SPACES}]+", argument) if word]
    if any(_as_option(word.strip(), options) for word in words):
        return [word.strip() if _as_option(word.strip(), options) else word for word in words]
    trimmed = argument.strip(_ODD_SPACES)
    if trimmed == argument or trimmed.endswith("="):
        return [argument]
    return [trimmed] if trimmed else []


def _unquote(words: list[str]) -> Iterator[str]:
    """Remove curly quotes, joining the words that the shell cut between them."""
    start = 0
    while start < len(words):
        word, end = words[start], start
        if opening := _OPENING_QUOTE.search(word):
            inside = [word[opening.end() :], *words[start + 1 :]]
            length = next((n for n, part in enumerate(inside, 1) if part.endswith(_CLOSING_QUOTES)), 0)
            if length:
                word, end = word[: opening.start()] + " ".join(inside[:length])[:-1], start + length - 1
        yield word
        start = end + 1
