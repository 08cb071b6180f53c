"""Transactions: the coordinator, which does no I/O, and what the partitions of a transaction do for it."""
