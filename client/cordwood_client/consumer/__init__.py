"""The consumer client."""

from cordwood_client.consumer.consumer import Consumer

__all__ = ["Consumer"]
