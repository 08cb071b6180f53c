"""Java properties files, read as people save them.

The parser is our own because importing `javaproperties` would add 8% to a broker's imports. A test holds
it to that library's results.
"""

import json
import logging
import os
import re
from collections.abc import Iterator
from pathlib import Path

from cordwood_client.errors import InvalidConfig

logger = logging.getLogger(__name__)

_ENTRY = re.compile(r"(?P<key>(?:\\.|[^\\\s=:])*)(?P<separator>\s*[=:]\s*|\s*)(?P<value>.*)", re.DOTALL)
_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|.)", re.DOTALL)
_ESCAPED = {"t": "\t", "n": "\n", "r": "\r", "f": "\f"}
_QUOTED = re.compile("\"[^\"]*\"|'[^']*'|[\u201c\u2018].*[\u201d\u2019]")
_QUOTED_PART = re.compile(r'"[^"]*"')


def read_text(path: str | os.PathLike[str]) -> str:
    """Read a file that a person saved, in any common encoding. Raises InvalidConfig if it cannot be read."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidConfig(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    text = _decode(data)
    if "\0" in text:
        raise InvalidConfig(f"{path} is not a text file. Check the path, or save it as UTF-8.")
    # Files that were joined with `cat` have a mark in the middle, and DOS tools end one with Ctrl-Z.
    return text.replace("\ufeff", "").removesuffix("\x1a")


def _decode(data: bytes) -> str:
    """Unicode in any of its forms, or else Latin-1, which is what Java assumes."""
    from charset_normalizer import from_bytes  # Late, since a broker without a file need not pay for it.

    # Left to judge by the contents, the library takes some passwords for Chinese. So it gets two encodings to
    # choose from, and a sample too short to count against either.
    encodings = [json.detect_encoding(data).removesuffix("-sig"), "latin-1"]
    return str(
        from_bytes(
            data, cp_isolation=encodings, steps=1, chunk_size=1, threshold=100, preemptive_behaviour=False
        ).best()
    )


def read_properties(path: str | os.PathLike[str]) -> dict[str, str]:
    """Read a properties file. Raises InvalidConfig, naming the line, where it could be read in two ways."""
    return parse_properties(read_text(path), source=str(path))


def parse_properties(text: str, source: str) -> dict[str, str]:
    """Parse the text of a properties file. As in Java, the last of two entries for one key wins."""
    properties: dict[str, str] = {}
    for number, line in _logical_lines(text, source):
        where = f"{source}, line {number}"
        key, value = _parse_entry(line, where)
        if properties.get(key, value) != value:
            logger.warning("%s: %s is set again; this later value is the one used.", where, _shown(key))
        properties[key] = value
    return properties


def _logical_lines(text: str, source: str) -> Iterator[tuple[int, str]]:
    """Drop comments and join continuation lines, giving each entry with the number of its first line."""
    entry, first = "", 0
    for number, physical in enumerate(re.split(r"\r*\n|\r", text), start=1):
        line = physical.strip()
        if not entry:
            first = number
            if line.startswith(("#", "!")):
                continue
        if (len(line) - len(line.rstrip("\\"))) % 2 == 0:
            if entry + line:
                yield first, (entry + line).rstrip()
            entry = ""
        elif physical.endswith("\\"):
            entry += line[:-1]
        else:
            raise InvalidConfig(
                f"{source}, line {number}: blanks follow the backslash, so Kafka would not continue the "
                "line. Remove the blanks to continue it, or the backslash to end it."
            )
    if entry:
        yield first, entry.rstrip()


def _parse_entry(line: str, where: str) -> tuple[str, str]:
    entry = _ENTRY.fullmatch(line)
    assert entry is not None  # Every part of the pattern may be empty.
    key, separator, value = entry.group("key", "separator", "value")
    if key.startswith((";", "//", "[")):
        raise InvalidConfig(f"{where}: this is not a setting. Start a comment or a heading with #.")
    if not key or not separator:
        raise InvalidConfig(f"{where}: expected key=value. Add the missing part, or start the line with #.")
    # The messages leave the value out, since it may be a password.
    if re.search(r"\s#", separator + _QUOTED_PART.sub("", value)):
        raise InvalidConfig(
            f"{where}: Kafka would read the text after # as part of the value of {_shown(key)}. "
            "Put a comment on its own line, or write \\# if it belongs to the value."
        )
    if _QUOTED.fullmatch(value):
        raise InvalidConfig(
            f"{where}: Kafka would read the quotes as part of the value of {_shown(key)}. "
            "Remove them, or put a backslash before the first if they belong to the value."
        )
    return _unescape(key, where), _unescape(value, where)


def _shown(key: str) -> str:
    return key if key.isprintable() else ascii(key)


def _unescape(text: str, where: str) -> str:
    def replace(escape: re.Match[str]) -> str:
        code = escape.group(1)
        if code == "u":
            raise InvalidConfig(f"{where}: \\u needs four hex digits. Write \\\\ for a plain backslash.")
        return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, code)

    # Java escapes a character beyond the basic plane as two halves, which this round trip joins.
    return _ESCAPE.sub(replace, text).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
