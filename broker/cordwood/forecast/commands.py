"""The commands that reports advise. None may remove records while it claims to keep them."""

import shlex
from collections.abc import Iterable, Mapping
from typing import Any

from cordwood.config import NEVER, TopicConfig

NO_LIMIT = -1
_LINE = "  $ "


def limits_of(config: TopicConfig) -> dict[str, int]:
    """The settings that keep records longer when they are raised. One that does not apply is `NO_LIMIT`."""
    retention = {
        "retention.ms": config.retention_ms,
        "retention.bytes": config.retention_bytes,
        "cordwood.retention.topic.bytes": config.retention_topic_bytes,
    }
    return {
        **{
            name: limit if config.delete and limit is not None else NO_LIMIT
            for name, limit in retention.items()
        },
        "min.compaction.lag.ms": config.min_compaction_lag_ms,
        "delete.retention.ms": config.delete_retention_ms,
    }


def longest(limits: Iterable[int]) -> int:
    return min(max(limits, key=_length), NEVER)


def most_lenient(commands: Iterable[str]) -> str:
    """Of commands that each raise the same limit."""
    return max(commands, key=lambda command: _length(int(command.rpartition("=")[2])))


def _length(limit: int) -> tuple[bool, int]:
    return limit == NO_LIMIT, limit


def topic_option(topic: str) -> str:
    """After a blank, a name that starts with a dash would be read as a flag."""
    return f"--topic{'=' if topic.startswith('-') else ' '}{shlex.quote(topic)}"


def config_option(settings: Mapping[str, object]) -> str:
    return "--add-config " + shlex.quote(",".join(f"{name}={value}" for name, value in settings.items()))


def command_line(command: str) -> str:
    return _LINE + command


def addressed(report: Mapping[str, Any], server: str) -> dict[str, Any]:
    """The report, with each command aimed at `server`. Without it, one would go to the terminal's default."""
    option = f" --bootstrap-server {shlex.quote(server)}"

    def visit(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: visit(key, each) for key, each in value.items()}
        if isinstance(value, list):
            return [visit(name, each) for each in value]
        return value + option if name == "command" and isinstance(value, str) else value

    lines = (line + option if line.startswith(_LINE) else line for line in report["text"].split("\n"))
    return {**visit("", dict(report)), "text": "\n".join(lines)}
