"""A real broker for tests: the `cordwood_broker` fixture, or `with TemporaryBroker() as broker`."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from cordwood.testing.broker import TemporaryBroker
else:
    # Every pytest run imports this package for its plugin, and most of them want no broker.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from cordwood.testing.broker import TemporaryBroker

        return TemporaryBroker

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__all__ = ["TemporaryBroker"]
