"""Groups under the consumer protocol (KIP-848), in which the broker assigns and nobody waits for all."""
