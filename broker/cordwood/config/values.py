"""The types of settings and the limits on them: text in, a typed value out, and back as Kafka prints it."""

import math
import re
from dataclasses import dataclass
from decimal import Decimal
from enum import StrEnum
from typing import Protocol

from cordwood_client.errors import InvalidConfig
from cordwood_client.units import parse_size

Value = bool | int | float | str | tuple[str, ...]

_JAVA_WHITESPACE = "".join(map(chr, range(0x21)))
_INTEGER = re.compile(r"[+-]?\d{1,64}")
_DOUBLE = re.compile(r"([+-]?(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)[fFdD]?")
_LONGEST_QUOTE = 200
_PERCENTAGE = re.compile(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%")
MIN_BUDGET_BYTES = 8 << 20


class Type(StrEnum):
    BOOLEAN = "boolean"
    STRING = "string"
    INT = "int"
    LONG = "long"
    DOUBLE = "double"
    LIST = "list"
    PASSWORD = "password"


def quoted(text: str) -> str:
    """A user's text, made fit for a one-line message."""
    line = "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text[:_LONGEST_QUOTE])
    return line if len(text) <= _LONGEST_QUOTE else f"{line}..."


def invalid(name: str, value: str, why: str, remedy: str = "") -> InvalidConfig:
    return InvalidConfig(f"Invalid value {quoted(value)} for configuration {name}: {why}. {remedy}".rstrip())


def parse(name: str, kind: Type, text: str) -> Value:
    trimmed = text.strip(_JAVA_WHITESPACE)
    match kind:
        case Type.STRING | Type.PASSWORD:
            return trimmed
        case Type.LIST:
            items = (item.strip(_JAVA_WHITESPACE) for item in trimmed.split(","))
            return tuple(items) if trimmed else ()
        case Type.BOOLEAN:
            if trimmed.lower() not in ("true", "false"):
                raise invalid(name, text, "Expected value to be either true or false")
            return trimmed.lower() == "true"
        case Type.DOUBLE:
            if not (digits := _DOUBLE.fullmatch(trimmed)) or math.isinf(number := float(digits[1])):
                raise invalid(name, text, "Not a number of type DOUBLE", "Write a decimal, such as 0.5.")
            return number
        case Type.INT | Type.LONG:
            return _parse_integer(name, kind, text)


def _parse_integer(name: str, kind: Type, text: str) -> int:
    why = f"Not a number of type {kind.name}"
    if not _INTEGER.fullmatch(trimmed := text.strip(_JAVA_WHITESPACE)):
        unit = {"ms": " of milliseconds", "bytes": " of bytes"}.get(name.rpartition(".")[2], "")
        raise invalid(name, text, why, f"Write a whole number{unit}, in digits alone.")
    bound = 2**31 if kind is Type.INT else 2**63
    if not -bound <= (number := int(trimmed)) < bound:
        raise invalid(name, text, why, f"The largest is {bound - 1}." if number > 0 else "It is too small.")
    return number


def render(value: Value) -> str:
    match value:
        case bool():
            return "true" if value else "false"
        case float():
            return _java_double(value)
        case tuple():
            return ",".join(dict.fromkeys(value))
        case _:
            return str(value)


def _java_double(number: float) -> str:
    if number == 0 or 1e-3 <= abs(number) < 1e7:
        return repr(number)
    mantissa, exponent = f"{Decimal(repr(number)).normalize():E}".split("E")
    return f"{mantissa if '.' in mantissa else mantissa + '.0'}E{int(exponent)}"


class Validator(Protocol):
    """A limit on a parsed value. As text it is the manual's "Accepted" column."""

    def check(self, name: str, value: Value) -> None: ...


@dataclass(frozen=True, slots=True)
class Range:
    low: int
    high: int | None = None
    remedy: str = ""
    too_low: str = ""
    """The whole error, where Kafka words it in its own way."""

    def check(self, name: str, value: Value) -> None:
        assert isinstance(value, int | float)
        if value < self.low and self.too_low:
            raise InvalidConfig(self.too_low)
        if value < self.low:
            raise invalid(name, render(value), f"Value must be at least {self.low}", self.remedy)
        if self.high is not None and value > self.high:
            raise invalid(name, render(value), f"Value must be no more than {self.high}", self.remedy)

    def __str__(self) -> str:
        return f"{self.low} or more" if self.high is None else f"{self.low} to {self.high}"


@dataclass(frozen=True, slots=True)
class OneOf:
    """A string from these choices, or a list of them."""

    choices: tuple[str, ...]
    remedy: str = ""

    def check(self, name: str, value: Value) -> None:
        items = value if isinstance(value, tuple) else (render(value),)
        for item in items:
            if not item and isinstance(value, tuple):
                raise InvalidConfig(f"Configuration '{name}' values must not be empty. Remove the comma.")
            if item not in self.choices:
                raise invalid(name, item, f"String must be one of: {', '.join(self.choices)}", self.remedy)

    def __str__(self) -> str:
        return ", ".join(f"`{choice}`" for choice in self.choices)


@dataclass(frozen=True, slots=True)
class MatchesPattern:
    """A value whose normal form fits a pattern. `complaint` is the whole error, with {name} and {value}."""

    pattern: str
    accepted: str
    complaint: str

    def check(self, name: str, value: Value) -> None:
        if not re.fullmatch(self.pattern, render(value)):
            shown = f"[{', '.join(value)}]" if isinstance(value, tuple) else render(value)
            raise InvalidConfig(self.complaint.format(name=name, value=quoted(shown)))

    def __str__(self) -> str:
        return self.accepted


@dataclass(frozen=True, slots=True)
class Positive:
    """A double above zero."""

    high: int | None = None

    def check(self, name: str, value: Value) -> None:
        assert isinstance(value, float)
        if value <= 0:
            raise invalid(name, render(value), "Value must be more than 0")
        Range(0, self.high).check(name, value)

    def __str__(self) -> str:
        return "over 0" if self.high is None else f"over 0, up to {self.high}"


class DiskShare:
    """A size, or a percentage of the disk."""

    def check(self, name: str, value: Value) -> None:
        text, remedy = render(value), "Write a size such as 50GiB, a share of the disk such as 80%, or -1."
        if percentage := _PERCENTAGE.fullmatch(text):
            if not 0 < float(percentage[1]) <= 100:
                raise invalid(name, text, "A share must be over 0% and at most 100%", remedy)
            return
        try:
            size = parse_size(text)
        except InvalidConfig:
            raise invalid(name, text, "Not a size", remedy) from None
        if size != -1 and not MIN_BUDGET_BYTES <= size < 2**63:
            raise invalid(name, text, "A size must be at least 8 MiB, and under 8 EiB", remedy)

    @staticmethod
    def bytes_of(text: str, disk_bytes: int) -> int | None:
        """For a checked value. None is no limit."""
        if percentage := _PERCENTAGE.fullmatch(text):
            return max(int(disk_bytes * float(percentage[1]) / 100), MIN_BUDGET_BYTES)
        return None if (size := parse_size(text)) < 0 else size

    def __str__(self) -> str:
        return "8 MiB or more, or up to `100%`"
