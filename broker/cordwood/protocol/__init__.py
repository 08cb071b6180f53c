"""Kafka's binary encoding, for requests and for the records of internal topics."""
