"""Calls from one broker to another."""
