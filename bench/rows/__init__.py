"""One module for each kind of row. Its `contests(stage)` yields one contender's entries."""

from rows import client, compaction, latency, memory, produce, producers, read, replication, startup

# Rows that start brokers of their own come first, so that they have the machine to themselves.
ROWS = {
    "startup": startup,
    "replication": replication,
    "memory": memory,
    "producers": producers,
    "produce": produce,
    "read": read,
    "client": client,
    "compaction": compaction,
    "latency": latency,
}
