"""The admin client."""

from cordwood_client.admin.admin import Admin

__all__ = ["Admin"]
