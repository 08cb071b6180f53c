"""How the console tools turn lines into records, and records into lines."""

import os
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, Self

from cordwood_client.errors import InvalidConfig, InvalidRecord
from cordwood_client.model import Record
from cordwood_client.tools.idle import misspelt, note_idle_properties


@dataclass(frozen=True)
class _Format:
    """Fields stand for properties: `parse_key` is `parse.key`. Each is a flag or else bytes."""

    @classmethod
    def names(cls) -> list[str]:
        return [field.name.replace("_", ".") for field in fields(cls)]

    @classmethod
    def from_properties(cls, properties: Mapping[str, str]) -> Self:
        defaults = dict(zip(cls.names(), (field.default for field in fields(cls)), strict=True))
        values: dict[str, bool | bytes] = {}
        for name, text in properties.items():
            if name not in defaults:
                if name not in _ALL_NAMES and (meant := misspelt(name, defaults)):
                    raise InvalidConfig(f"Unknown property {name!r}. Did you mean {meant!r}?")
                continue
            if not isinstance(defaults[name], bool):
                values[name.replace(".", "_")] = os.fsencode(text)
            elif text.strip().lower() in ("true", "false"):
                values[name.replace(".", "_")] = text.strip().lower() == "true"
            else:
                raise InvalidConfig(f"Invalid value {text!r} for {name}: it must be true or false.")
        note_idle_properties(properties.keys() - defaults, "tool")
        return cls(**values)


class ParsedLine(NamedTuple):
    key: bytes | None
    value: bytes | None
    headers: list[tuple[str, bytes | None]] | None


@dataclass(frozen=True)
class LineReader(_Format):
    """Reads a line as headers, key and value, cut at the first occurrence of each separator."""

    parse_key: bool = False
    key_separator: bytes = b"\t"
    parse_headers: bool = False
    headers_delimiter: bytes = b"\t"
    headers_separator: bytes = b","
    headers_key_separator: bytes = b":"
    ignore_error: bool = False
    null_marker: bytes | None = None

    def __post_init__(self) -> None:
        key = {"key.separator": self.key_separator} if self.parse_key else {}
        headers = {
            "headers.delimiter": self.headers_delimiter,
            "headers.separator": self.headers_separator,
            "headers.key.separator": self.headers_key_separator,
        }
        if not self.parse_headers:
            headers = {}
        for name, separator in (key | headers).items():
            if not separator:
                raise InvalidConfig(f"{name} is empty. If it is a blank or a special character, quote it.")
            if separator == self.null_marker:
                raise InvalidConfig(f"null.marker and {name} may not be equal. Change one.")
        if len(set(headers.values())) < len(headers):
            raise InvalidConfig(f"{', '.join(headers)} must all differ. Change one.")

    def parse(self, line: bytes, number: int) -> ParsedLine:
        headers, key, rest = None, None, line
        if self.parse_headers:
            text, rest = self._cut(rest, self.headers_delimiter, "headers delimiter", line, number)
            if text is not None and text != self.null_marker:
                headers = [self._header(pair, number) for pair in self._pairs(text)]
        if self.parse_key:
            key, rest = self._cut(rest, self.key_separator, "key separator", line, number)
        marker = self.null_marker
        return ParsedLine(None if key == marker else key, None if rest == marker else rest, headers)

    @cached_property
    def _between_headers(self) -> re.Pattern[bytes]:
        """Kafka reads headers.separator as a regular expression. One that could not work so is plain text."""
        with suppress(re.error):
            pattern = re.compile(self.headers_separator)
            if len(self.headers_separator) > 1 and not pattern.match(b""):
                return pattern
        return re.compile(re.escape(self.headers_separator))

    def _pairs(self, text: bytes) -> list[bytes]:
        pairs = self._between_headers.split(text)[:: self._between_headers.groups + 1]
        while text and pairs and not pairs[-1]:  # As Java's split does.
            pairs.pop()
        return pairs

    def _cut(
        self, text: bytes, separator: bytes, name: str, line: bytes, number: int
    ) -> tuple[bytes | None, bytes]:
        head, found, tail = text.partition(separator)
        if found:
            return head, tail
        if self.ignore_error:
            return None, text
        raise InvalidRecord(
            f"No {name} found on line number {number}: '{_shown(line)}'. "
            f"Add {_shown(separator)!r} to the line, or pass --property ignore.error=true."
        )

    def _header(self, pair: bytes, number: int) -> tuple[str, bytes | None]:
        name, found, value = pair.partition(self.headers_key_separator)
        if not found and not self.ignore_error:
            raise InvalidRecord(
                f"No header key separator found in pair '{_shown(pair)}' on line number {number}"
            )
        if name == self.null_marker:
            raise InvalidRecord(
                f"Header keys should not be equal to the null marker, on line number {number}"
            )
        return name.decode(errors="replace"), value if found and value != self.null_marker else None


def _shown(data: bytes) -> str:
    return data[:200].decode(errors="replace") + ("..." if len(data) > 200 else "")


@dataclass(frozen=True)
class RecordFormatter(_Format):
    """Prints the chosen fields of a record, in the order of the flags below."""

    print_timestamp: bool = False
    print_partition: bool = False
    print_offset: bool = False
    print_delivery: bool = False
    print_epoch: bool = False
    print_headers: bool = False
    print_key: bool = False
    print_value: bool = True
    key_separator: bytes = b"\t"
    line_separator: bytes = b"\n"
    headers_separator: bytes = b","
    null_literal: bytes = b"null"

    def format(self, record: Record) -> bytes:
        parts = []
        if self.print_timestamp:
            kind = b"LogAppendTime" if record.timestamp_type else b"CreateTime"
            parts.append(b"%s:%d" % (kind, record.timestamp))
        if self.print_partition:
            parts.append(b"Partition:%d" % record.partition)
        if self.print_offset:
            parts.append(b"Offset:%d" % record.offset)
        if self.print_delivery:
            parts.append(b"Delivery:NOT_PRESENT")
        if self.print_epoch:
            parts.append(
                b"Epoch:%d" % record.leader_epoch if record.leader_epoch >= 0 else b"Epoch:NOT_PRESENT"
            )
        if self.print_headers:
            pairs = [name.encode() + b":" + self._or_null(value) for name, value in record.headers]
            parts.append(self.headers_separator.join(pairs) or b"NO_HEADERS")
        if self.print_key:
            parts.append(self._or_null(record.key))
        if self.print_value:
            parts.append(self._or_null(record.value))
        return self.key_separator.join(parts) + self.line_separator if parts else b""

    def _or_null(self, data: bytes | None) -> bytes:
        return self.null_literal if data is None else data


_ALL_NAMES = {*LineReader.names(), *RecordFormatter.names()}
