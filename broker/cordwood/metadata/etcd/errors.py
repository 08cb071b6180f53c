"""The ways in which etcd can let a broker down."""

from cordwood_client.errors import RequestTimedOut


class EtcdUnavailable(RequestTimedOut):
    """What was sent may still take effect."""


class EtcdRefused(EtcdUnavailable):
    """Waiting will not help: somebody must change a setting, here or in etcd."""


class EtcdFull(EtcdRefused):
    """It has reached its quota. It still answers reads and renews leases."""
