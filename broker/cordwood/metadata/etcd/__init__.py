"""Metadata in etcd, through its JSON gateway."""
