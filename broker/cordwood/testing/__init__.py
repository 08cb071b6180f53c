"""Real brokers for tests: pytest's fixtures, or `with TemporaryBroker() as broker`. See docs/testing.md."""

import importlib
from typing import TYPE_CHECKING

_MODULES = {
    "ClusterBroker": "cluster",
    "FaultNeverStruck": "faults",
    "Request": "faults",
    "TemporaryBroker": "broker",
    "TemporaryCluster": "cluster",
    "WaitTimedOut": "waits",
}

if TYPE_CHECKING:
    from cordwood.testing.broker import TemporaryBroker
    from cordwood.testing.cluster import ClusterBroker, TemporaryCluster
    from cordwood.testing.faults import FaultNeverStruck, Request
    from cordwood.testing.waits import WaitTimedOut
else:
    # Every pytest run imports this package for its plugin, and most of them want no broker.
    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = [
    "ClusterBroker",
    "FaultNeverStruck",
    "Request",
    "TemporaryBroker",
    "TemporaryCluster",
    "WaitTimedOut",
]
