"""Reads and writes the file. docs/topics-file.md has the format."""

import contextlib
import difflib
import json
import re
import tomllib
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from cordwood.config.check import normalise
from cordwood.config.table import TOPIC, Mode
from cordwood.config.values import Type
from cordwood.controller.topics import check_name
from cordwood_client.errors import CordwoodError, InvalidConfig
from cordwood_client.properties import read_text
from cordwood_client.tools.tables import printable
from cordwood_client.units import expand_units

MAX_CHARACTERS = 10_000_000
_MAX_MISTAKES = 10
_COUNTS = {"partitions": 2**31, "replication_factor": 2**15}
_FIELDS = (*_COUNTS, "config")
_UNITS = {
    ".ms": {"d": 86_400_000, "h": 3_600_000, "m": 60_000, "s": 1000},
    ".bytes": {"GiB": 1 << 30, "MiB": 1 << 20, "KiB": 1 << 10},
}

Path = tuple[str, ...]


@dataclass
class WantedTopic:
    """A count that is None is left as it is, or to the broker's default."""

    partitions: int | None = None
    replication_factor: int | None = None
    config: dict[str, str] = field(default_factory=dict)


class TopicsFile:
    def __init__(self, path: str) -> None:
        self.topics: dict[str, WantedTopic] = {}
        self._path, text = path, read_text(path)
        if len(text) > MAX_CHARACTERS:
            raise InvalidConfig(f"{path} has over {MAX_CHARACTERS:,} characters. Check the path.")
        self._lines = re.split(r"\r*\n|\r", text)
        self._mistakes: list[tuple[Path, str]] = []
        self._paths: dict[Path, Path] = {}
        """Where in the document each topic is, and each of its fields and settings."""
        self._read(self._parsed())
        self.require_no_mistakes()

    def blame(self, topic: str, message: str, name: str | None = None) -> None:
        """Note a mistake. Without `name`, its place is that of the first setting that the message names."""
        named = (
            each
            for each in self.topics[topic].config
            if re.search(rf"(?<![\w.]){re.escape(each)}(?!\.?\w)", message)
        )
        name = name or next(named, "")
        self._mistakes.append(
            (self._paths.get((topic, name)) or self._paths[(topic,)], f"topic {topic}: {message}")
        )

    def require_no_mistakes(self) -> None:
        if mistakes := self._mistakes:
            lines = [
                f"{self._path}, line {self._line_of(path)}: {printable(text)}"
                for path, text in mistakes[:_MAX_MISTAKES]
            ]
            lines += [f"And {len(mistakes) - len(lines):,} more."] * (len(mistakes) > len(lines))
            raise InvalidConfig("\n".join([*lines, "Nothing was changed."]))

    def _parsed(self) -> dict[str, Any]:
        try:
            return tomllib.loads("\n".join(self._lines))
        except (ValueError, RecursionError) as error:
            found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error))
            place, what = (
                (f"line {found[2]}, column {found[3]}", found[1]) if found else ("at its end", error)
            )
            shown = f"\n  {printable(self._lines[int(found[2]) - 1].strip()[:200])}" if found else ""
            raise InvalidConfig(
                f"{self._path}, {place}: this is not TOML. {what}.{shown}\nWrite name = value, with "
                "text in plain "
                'double quotes, as in "retention.ms" = "7d". Keep { … } on one line.'
            ) from None

    def _read(self, document: Mapping[str, Any]) -> None:
        if not document:  # With --prune, it would ask for every topic to go.
            raise InvalidConfig(f"{self._path} is empty. Start from: cordwood plan --export")
        for section, topics in document.items():
            if section.lower() != "topics" or not isinstance(topics, dict):
                self._mistakes.append(
                    ((section,), f"{section!r} is not expected. Start each topic with [topics.NAME].")
                )
                continue
            for name, fields in topics.items():
                self._paths[(name,)], self.topics[name] = (section, name), WantedTopic()
                try:
                    check_name(name)
                    if not isinstance(fields, dict):
                        raise InvalidConfig(f"Start it with [topics.{_key(name)}].")
                except CordwoodError as error:
                    self.blame(name, str(error))
                else:
                    for typed, value in fields.items():
                        self._read_field(name, typed, value)

    def _read_field(self, topic: str, typed: str, value: Any) -> None:
        name, path = re.sub(r"[-. ]", "_", typed.lower()), (*self._paths[(topic,)], typed)
        is_repeated, self._paths[topic, name] = (topic, name) in self._paths, path
        if is_repeated:
            self.blame(topic, f"{name} is given twice. Keep one.", name)
        elif name in _COUNTS:
            count = int(value) if isinstance(value, str) and re.fullmatch("[0-9]{1,10}", value) else value
            if type(count) is int and 0 < count < _COUNTS[name]:
                setattr(self.topics[topic], name, count)
            else:
                self.blame(topic, f"{name} must be a whole number from 1 to {_COUNTS[name] - 1}.", name)
        elif name == "config" and isinstance(value, dict):
            for keys, each in _leaves(value):
                self._read_setting(topic, ".".join(keys).strip().lower(), each, (*path, *keys))
        else:
            self.blame(topic, _misplaced(topic, typed, value), name)

    def _read_setting(self, topic: str, name: str, value: Any, path: Path) -> None:
        config = self.topics[topic].config
        self._paths[topic, name] = path
        try:
            if name in config:
                raise InvalidConfig(f"{name} is given twice. Keep one.")
            config[name] = expand_units(name, _as_text(name, value).strip())
        except InvalidConfig as error:
            self.blame(topic, str(error), name)

    def _line_of(self, path: Path) -> int:
        """The parser keeps no places, so this finds the shortest start of the file that has the entry."""

        def has_it(count: int) -> bool:
            for end in range(count, min(count + 200, len(self._lines)) + 1):  # To the end of any list.
                with contextlib.suppress(tomllib.TOMLDecodeError):
                    found: Any = tomllib.loads("\n".join(self._lines[:end]))
                    for key in path:
                        found = found.get(key) if isinstance(found, dict) else None
                    return found is not None
            return True

        return bisect_left(range(len(self._lines)), True, key=has_it)


def normal(name: str, value: str) -> str:
    """One spelling for values that mean the same. What is wrong is left for the broker to refuse."""
    with contextlib.suppress(KeyError, InvalidConfig):
        return normalise(TOPIC[name], value, Mode.EXACT)
    return value


def as_toml(topics: Mapping[str, WantedTopic]) -> str:
    parts = []
    for name, topic in topics.items():
        lines = [f"[topics.{_key(name)}]", *(f"{each} = {getattr(topic, each)}" for each in _COUNTS)]
        lines += (
            f"config.{_key(key)} = {_readable(key, value)}" for key, value in sorted(topic.config.items())
        )
        parts.append("\n".join(lines))
    return "\n\n".join(parts) or "[topics]"


def _key(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z0-9_-]+", name) else _quoted(name)


def _quoted(value: object) -> str:
    return json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _readable(name: str, value: str) -> str:
    if name in TOPIC and TOPIC[name].type is Type.LIST:
        return _quoted(list(filter(None, value.split(","))))
    if not re.fullmatch("-?(0|[1-9][0-9]{0,18})", value):
        return _quoted(value)
    for unit, length in _UNITS.get(name[name.rfind(".") :], {}).items():
        if int(value) > 0 and int(value) % length == 0:
            return f'"{int(value) // length}{unit}"'
    return value


def _leaves(table: Mapping[str, Any]) -> Iterator[tuple[Path, Any]]:
    """TOML reads a name with dots and without quotes as tables within tables."""
    for key, value in table.items():
        found: Iterable[tuple[Path, Any]] = (
            _leaves(value) if isinstance(value, dict) and value else [((), value)]
        )
        yield from (((key, *keys), each) for keys, each in found)


def _as_text(name: str, value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, str | int | float):
        return str(value)
    if isinstance(value, list) and all(isinstance(each, str) and "," not in each for each in value):
        return ",".join(value)
    raise InvalidConfig(f"{name} must be text, a number, true or false, or a list of texts without commas.")


def _misplaced(topic: str, typed: str, value: Any) -> str:
    name = ".".join(next(_leaves({typed: value}))[0])
    if name.lower() in TOPIC:
        return f'{name} is a setting. Write config."{name}" = …'
    if near := difflib.get_close_matches(typed.lower(), _FIELDS, n=1):
        return (
            'Write config = { "retention.ms" = "7d" }.'
            if near == [typed.lower()]
            else f"{typed!r} is not known. Did you mean {near[0]}?"
        )
    if isinstance(value, dict):
        return f'{typed!r} is not known. A name with a dot needs quotes: [topics."{topic}.{typed}"]'
    return f"{typed!r} is not known. A topic has {', '.join(_FIELDS)}."
