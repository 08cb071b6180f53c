"""Makes what is left of a lone broker's damaged metadata agree with the folders on its disk."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from cordwood.metadata import keys
from cordwood.metadata.cache import INTERNAL_TOPICS, TopicMetadata
from cordwood.metadata.recovery import salvaged, under
from cordwood.storage import Folder


class Salvage(NamedTuple):
    values: dict[str, Any]
    rebuilt: list[str]
    """The topics that only their folders tell of. Their settings are lost."""


def fitted_to(folders: Sequence[Folder], values: Mapping[str, Any], node_id: int) -> Salvage:
    """A topic without any folder was deleted by a commit that is lost."""
    known = {each["id"]: (name, each) for name, each in under(f"{keys.TOPICS}/", values).items()}
    deleted = {key.partition("/")[0] for key in under(f"{keys.DELETED}/", values)}
    last = {each.topic_id: each for each in sorted(folders, key=lambda each: each.partition)}
    result = {key: value for key, value in values.items() if not key.startswith(f"{keys.TOPICS}/")}
    rebuilt = []
    for topic_id, (_, name, index, _) in last.items():
        old_name, stored = known.get(topic_id) or (None, dict[str, Any]())
        is_hidden = topic_id is not None and topic_id in name
        if topic_id is None or topic_id in deleted or (is_hidden and old_name != name):
            continue
        if not stored and name not in INTERNAL_TOPICS:
            rebuilt.append(name)
        config = stored.get("config", {"cleanup.policy": "compact"} if name in INTERNAL_TOPICS else {})
        assignment = ((node_id,),) * max(index + 1, len(stored.get("assignment", ())))
        result[keys.topic(name)] = (
            stored if is_hidden else TopicMetadata(name, topic_id, assignment, config).stored()
        )
    return Salvage(salvaged(result), sorted(rebuilt))
