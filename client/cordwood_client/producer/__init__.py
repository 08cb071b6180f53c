"""The producer client."""

from cordwood_client.producer.producer import Producer

__all__ = ["Producer"]
