"""Which partition of an internal topic holds a group or a transactional id."""


def shard_of(key: str, shards: int) -> int:
    """Kafka's choice: Java's `String.hashCode`, made positive, modulo the number of partitions."""
    units = key.encode("utf-16-be", "surrogatepass")
    code = 0
    for high, low in zip(units[::2], units[1::2], strict=True):
        code = (31 * code + (high << 8 | low)) & 0xFFFFFFFF
    # The lowest int has no opposite, and Kafka takes 0 for it.
    return min(code, 2**32 - code) % 2**31 % shards
