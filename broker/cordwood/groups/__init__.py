"""Consumer groups: the coordinator, which does no I/O, and the shards of an internal topic that host it."""
