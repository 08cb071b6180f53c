"""Runs a state machine on each partition of a compacted internal topic that this broker leads."""
