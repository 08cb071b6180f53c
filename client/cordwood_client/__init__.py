"""The Cordwood client, for asyncio. `cordwood_client.blocking` has the same classes for plain code."""

import importlib
from typing import TYPE_CHECKING

from cordwood_client import errors
from cordwood_client.errors import CordwoodError

if TYPE_CHECKING:
    from cordwood_client.acl import Acl, AclFilter
    from cordwood_client.admin.admin import Admin
    from cordwood_client.consumer.consumer import Consumer
    from cordwood_client.local_errors import IllegalState, NoOffsetForPartition
    from cordwood_client.model import (
        Broker,
        CleanResult,
        ConfigEntry,
        ConfigSynonym,
        Group,
        GroupListing,
        GroupMember,
        GroupMetadata,
        LogDir,
        Partition,
        Reassignment,
        Record,
        RecordMetadata,
        Topic,
        TopicPartition,
    )
    from cordwood_client.producer.batches import Delivery
    from cordwood_client.producer.producer import Producer
else:
    # The broker, the pytest plugin and `--help` import this package, and must not wait for aiohttp.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES.get(name, 'model')}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


_MODULES = {
    "Acl": "acl",
    "AclFilter": "acl",
    "Admin": "admin",
    "Consumer": "consumer",
    "Delivery": "producer.batches",
    "IllegalState": "local_errors",
    "NoOffsetForPartition": "local_errors",
    "Producer": "producer",
}

__all__ = [
    "Acl",
    "AclFilter",
    "Admin",
    "Broker",
    "CleanResult",
    "ConfigEntry",
    "ConfigSynonym",
    "Consumer",
    "CordwoodError",
    "Delivery",
    "Group",
    "GroupListing",
    "GroupMember",
    "GroupMetadata",
    "IllegalState",
    "LogDir",
    "NoOffsetForPartition",
    "Partition",
    "Producer",
    "Reassignment",
    "Record",
    "RecordMetadata",
    "Topic",
    "TopicPartition",
    "errors",
]
