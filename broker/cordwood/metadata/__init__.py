"""The cluster's metadata: its keys, the stores that hold them, and each broker's cache of them."""
