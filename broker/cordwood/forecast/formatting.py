"""Numbers, times, settings and commands as an operator reads them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from typing import Any, NamedTuple

from cordwood.config import NEVER, ConfigSource, TopicConfig
from cordwood.forecast import commands
from cordwood_client.units import format_size

_TIME_UNITS = (("y", 365 * 86_400_000), ("d", 86_400_000), ("h", 3_600_000), ("m", 60_000), ("s", 1000))
_YEAR_10000_MS = 253_402_300_800_000
_PLACES = {
    ConfigSource.DYNAMIC_TOPIC_CONFIG: "set on the topic",
    ConfigSource.DYNAMIC_BROKER_CONFIG: "set on the broker",
    ConfigSource.DYNAMIC_DEFAULT_BROKER_CONFIG: "set for all brokers",
    ConfigSource.STATIC_BROKER_CONFIG: "set at the broker's start",
    ConfigSource.DEFAULT_CONFIG: "the default",
}


class Finding(NamedTuple):
    reason: str
    """A fixed word, for programs."""
    message: str
    setting: str | None = None
    """The topic key that decides."""
    command: str | None = None
    """What changes it."""


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


size = format_size


def duration(ms: int) -> str:
    """Its two largest units, such as `6d 23h`."""
    for at, (unit, length) in enumerate(_TIME_UNITS):
        if ms >= length:
            smaller = [f" {ms % length // each}{name}" for name, each in _TIME_UNITS[at + 1 : at + 2]]
            return f"{ms // length:,}{unit}" + "".join(part for part in smaller if not part.startswith(" 0"))
    return f"{ms}ms"


def date(ms: int) -> str:
    if ms >= _YEAR_10000_MS:
        return f"about the year {1970 + ms // 31_556_952_000}"
    return f"{datetime(1970, 1, 1, tzinfo=UTC) + timedelta(milliseconds=ms):%Y-%m-%d %H:%M:%S} UTC"


def offsets(start: int, end: int) -> str:
    return f"offset {start}" if end == start + 1 else f"offsets {start} to {end - 1}"


def printable(text: str) -> str:
    """Names come from clients, and must not steer a terminal."""
    return text if text.isprintable() else ascii(text)


def assignment(name: str, value: object) -> str:
    """Such as `retention.ms=604800000 (7d)`."""
    note = ""
    if name.endswith((".ms", ".bytes", ".budget")) and str(value).lstrip("-").isdecimal():
        number = int(str(value))
        if number < 0 or number == NEVER:
            note = " (no limit)"
        elif number >= 1024 or (number >= 1000 and name.endswith(".ms")):
            note = f" ({duration(number) if name.endswith('.ms') else size(number)})"
    return f"{name}={value}{note}"


def whose(topic: str | None, broker: str | None) -> str:
    return topic or ("All brokers" if broker == "default" else f"Broker {broker}")


def changes(changed: Mapping[str, Sequence[str | None]]) -> str:
    """Given each setting's override before and after."""
    return ", ".join(
        (f"unset {name}" if new is None else assignment(name, new)) + (f" (was {old})" if old else "")
        for name, (old, new) in changed.items()
    )


class Caveats(NamedTuple):
    """How far the settings of a forecast may differ from those that a command would replace."""

    elsewhere: Sequence[Mapping[str, int]] | None = ()
    """The topic's limits on other brokers, whose defaults may differ. None if one did not tell."""
    given: Sequence[str] = ()
    """The settings of a copy that were given by hand, and may be only a trial."""
    unknown: Sequence[str] = ()
    """The settings of a copy for which a default is assumed."""


@dataclass(frozen=True, slots=True)
class ReportFormatter:
    """Speaks of one topic, at one moment."""

    topic: str
    config: TopicConfig
    now_ms: int
    of_copy: bool = False
    """The log is a copy of Kafka's: Kafka's tools change its settings."""
    caveats: Caveats = field(default_factory=Caveats)

    def when(self, at_ms: int) -> str:
        if at_ms < self.now_ms + 1000:
            return "at Kafka's next check" if self.of_copy else "now"
        return f"in {duration(at_ms - self.now_ms)} ({date(at_ms)})"

    def until_off_disk(self, at_ms: int | None) -> str:
        if at_ms is None:
            return "until its whole segment goes"
        return "but is being freed now" if at_ms < self.now_ms + 1000 else f"and is freed {self.when(at_ms)}"

    def setting(self, name: str) -> dict[str, Any]:
        origin = self.config.origin(name)
        place = _PLACES[origin.source]
        if name in self.caveats.given:
            place = "from --config"
        elif self.of_copy and name == "cordwood.mode":
            place = "assumed"
        elif name in self.caveats.unknown:
            is_default = origin.source is ConfigSource.DEFAULT_CONFIG
            place = "unknown, and assumed" + (" from Kafka's default" if is_default else "")
        value = self._value(name)
        shown = f"{assignment(name, value)}, {place}"
        if origin.name != name and origin.source is not ConfigSource.DEFAULT_CONFIG:
            shown += f" as {origin.name}={origin.value}"
        return {"value": value, "name": origin.name, "source": origin.source.name, "shown": shown}

    def forecast(self, sentence: str) -> str:
        """A sentence that holds only under the settings that were assumed, marked as such."""
        return f"If the assumed settings are right: {sentence}" if self.caveats.unknown else sentence

    def alter(self, name: str, value: object) -> str | None:
        return self._alter({name: value})

    def lengthen(self, name: str, value: int) -> str | None:
        """Raise a limit to at least `value`. Set on the topic, it replaces every broker's default."""
        longest = self._longest(name, value)
        return None if longest is None else self.alter(name, longest)

    def date_on_arrival(self) -> str | None:
        """Kafka can do that only by replacing the producer's timestamps."""
        if self.of_copy:
            return self.alter("message.timestamp.type", "LogAppendTime")
        return self.alter("cordwood.retention.clock", "arrival")

    def stop_compacting(self) -> str | None:
        """The policy alone would bring limits into force that the topic has ignored or stayed under."""
        limit_ms = self._longest("retention.ms", 0)
        settings = {
            "cleanup.policy": "delete",
            "retention.ms": limit_ms,
            "retention.bytes": commands.NO_LIMIT,
        }
        if self.config.retention_topic_bytes is not None:
            settings["cordwood.retention.topic.bytes"] = commands.NO_LIMIT
        if self.config.retention_consumed_ms is not None:
            settings["cordwood.retention.consumed.ms"] = commands.NO_LIMIT
        return None if limit_ms is None else self._alter(settings)

    def clean(self) -> str | None:
        return None if self.of_copy else f"cordwood clean {commands.topic_option(self.topic)}"

    def _longest(self, name: str, at_least: int) -> int | None:
        if self.caveats.elsewhere is None:
            return None
        limits = (
            each.get(name, commands.NO_LIMIT)
            for each in (commands.limits_of(self.config), *self.caveats.elsewhere)
        )
        return commands.longest((at_least, *limits))

    def _alter(self, settings: Mapping[str, object]) -> str | None:
        if self.caveats.given or self.caveats.unknown:
            return None
        tool = "kafka-configs.sh --bootstrap-server HOST:PORT" if self.of_copy else "cordwood configs"
        return f"{tool} --alter {commands.topic_option(self.topic)} {commands.config_option(settings)}"

    def _value(self, name: str) -> object:
        config = self.config
        value = getattr(config, name.removeprefix("cordwood.").replace(".", "_"), ())
        if isinstance(value, tuple | bool):
            return config.origin(name).value
        return -1 if value is None else str(value) if isinstance(value, str) else value
