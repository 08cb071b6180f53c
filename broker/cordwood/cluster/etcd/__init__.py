"""Metadata in etcd, through its JSON gateway."""

from cordwood.cluster.etcd.store import EtcdStore

__all__ = ["EtcdStore"]
