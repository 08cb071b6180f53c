"""The ways in which etcd can let a broker down."""

from cordwood_client.errors import InvalidConfig, RequestTimedOut


class EtcdUnavailable(RequestTimedOut):
    """What was sent may still take effect."""


class EtcdRefused(EtcdUnavailable):
    """Waiting will not help: somebody must change a setting, here or in etcd."""


class EtcdRegressed(InvalidConfig):
    def __init__(self, evidence: str) -> None:
        super().__init__(
            f"etcd was emptied, or restored from an old copy: {evidence}. The broker will not serve under "
            "it, and no log was changed. Bring back etcd's data."
        )

    @staticmethod
    def behind(found: int, seen: int) -> "EtcdRegressed":
        return EtcdRegressed(f"it is at revision {found}, but this broker has seen revision {seen}")
