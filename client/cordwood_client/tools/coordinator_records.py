"""Reads the records of `__consumer_offsets` and `__transaction_state`, for the tools to print."""

import base64
import json
from contextlib import suppress
from typing import NamedTuple

from cordwood.protocol import stored
from cordwood.protocol.codec import Message
from cordwood.protocol.wire import BadRequest
from cordwood_client.errors import InvalidRecord

_STATUSES = (
    "Empty", "Ongoing", "PrepareCommit", "PrepareAbort", "CompleteCommit", "CompleteAbort", "Dead",
    "PrepareEpochFence",
)  # fmt: skip


class Kind(NamedTuple):
    key: stored.Versioned
    value: stored.Versioned

    @property
    def type(self) -> int:
        return self.key.versions[0]


OFFSET = Kind(stored.OFFSET_KEY, stored.OFFSET_VALUE)
GROUP = Kind(stored.GROUP_KEY, stored.GROUP_VALUE)
CONSUMER_GROUP = tuple(map(Kind._make, stored.CONSUMER_GROUP_RECORDS))
TRANSACTION = Kind(stored.TRANSACTION_KEY, stored.TRANSACTION_VALUE)


class Decoded(NamedTuple):
    key: Message
    version: int
    value: Message | None
    """None for a tombstone."""


def decode(kind: Kind, key: bytes | None, value: bytes | None) -> Decoded | None:
    """None for a record of another kind."""
    if key is None or not kind.key.is_type_of(key):
        return None
    try:
        _, name = kind.key.decode(key)
        if value is None:
            return Decoded(name, -1, None)
        version, found = kind.value.decode(value)
    except BadRequest as flaw:
        raise InvalidRecord(f"The record is not one that a coordinator wrote: {flaw}") from None
    if (status := found.get("transactionStatus", -1)) in range(len(_STATUSES)):
        found["transactionStatus"] = _STATUSES[status]
    return Decoded(
        name, version, {each.name: found[each.name] for each in kind.value.fields if each.name in found}
    )


def expand_members(group: Message) -> None:
    """Replace the bytes of each consumer's subscription and assignment with their fields."""
    for member in group["members"] if group["protocolType"] == "consumer" else ():
        for name, schema in (("subscription", stored.SUBSCRIPTION), ("assignment", stored.ASSIGNMENT)):
            with suppress(BadRequest):  # A member may put anything there.
                member[name] = schema.decode_any(member[name])


def as_json(fields: Message) -> str:
    return json.dumps(
        fields,
        separators=(",", ":"),
        ensure_ascii=False,
        default=lambda data: base64.b64encode(data).decode(),
    )
