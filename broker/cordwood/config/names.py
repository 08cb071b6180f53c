"""What someone probably meant by a key that does not exist."""

import difflib
import re
from collections.abc import Collection

from cordwood.config.table import BROKER, BROKER_ALIASES, BROKER_FORMS, TOPIC, TOPIC_FORMS

# Keys from tutorials, older releases and other brokers, without any leading "log.".
_TOPIC_MISTAKES = {
    "retention": "retention.ms",
    "retention.time": "retention.ms",
    "retention.period": "retention.ms",
    "retention.days": "retention.ms",
    "retention.seconds": "retention.ms",
    "retention.size": "retention.bytes",
    "segment.size": "segment.bytes",
    "compaction": "cleanup.policy=compact",
    "compaction.enable": "cleanup.policy=compact",
    "compaction.enabled": "cleanup.policy=compact",
    "cleaner.enable": "cleanup.policy=compact",
    "message.timestamp.difference.max.ms": "message.timestamp.before.max.ms",
    "mode": "cordwood.mode",
}
_BROKER_MISTAKES = {
    "listen": "listeners",
    "data.dir": "log.dirs",
    "fsync": "cordwood.ack.fsync",
}
_TOPIC_KEY_OF = {form: row.name for row in TOPIC.values() if row.broker for form in BROKER_FORMS[row.broker]}

# An unknown key that starts like this is surely meant for us, however far it is from a real one.
_OWN_STARTS = ("cordwood.", "log.retention.", "log.roll.", "log.compaction.")
_TYPO, _RESEMBLANCE = 0.88, 0.6


def topic_key_for(unknown: str) -> str | None:
    """The topic key to suggest, sometimes with its value, if any is near."""
    return _topic_key_for(_plain(unknown), _RESEMBLANCE)


def broker_key_for(unknown: str) -> str | None:
    """The broker key that was surely meant, sometimes with its value. Plug-ins' own keys give None."""
    name = _plain(unknown)
    if name in _BROKER_MISTAKES:
        return _BROKER_MISTAKES[name]
    known = [*BROKER, *BROKER_ALIASES]
    for spelling in (name, f"cordwood.{name}"):
        if spelling in known:
            return spelling
    if meant := _topic_key_for(name, cutoff=1):
        return _broker_form(meant)
    if meant := _nearest(name, [*known, *TOPIC], 0 if name.startswith(_OWN_STARTS) else _TYPO):
        return meant if meant in known else _broker_form(meant)
    return None


def _topic_key_for(name: str, cutoff: float) -> str | None:
    bare = name.removeprefix("log.")
    if bare in TOPIC:
        return bare
    if meant := _TOPIC_MISTAKES.get(bare) or _TOPIC_KEY_OF.get(name):
        return meant
    nearest = _nearest(name, [*TOPIC, *_TOPIC_KEY_OF], cutoff)
    return nearest and _TOPIC_KEY_OF.get(nearest, nearest)


def _broker_form(topic_key: str) -> str | None:
    name, equals, value = topic_key.partition("=")
    forms = TOPIC_FORMS[name]
    broker = TOPIC["segment.bytes" if name == "internal.segment.bytes" else forms[0]].broker
    return BROKER_FORMS[broker][forms.index(name)] + equals + value if broker else None


def _plain(name: str) -> str:
    return re.sub(r"[\W_]+", ".", name[:100].lower()).strip(".")


def _nearest(name: str, candidates: Collection[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(name, candidates, n=1, cutoff=cutoff)), None)
