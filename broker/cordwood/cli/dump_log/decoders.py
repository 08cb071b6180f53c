"""Turns a record's key and value into the text that `dump-log` prints."""

import argparse

from cordwood_client.errors import InvalidRecord
from cordwood_client.tools import coordinator_records as records

DECODER_CLASSES = {"StringDecoder": None, "DefaultDecoder": None, "IntegerDecoder": 4, "LongDecoder": 8}
"""With the size of the number that each reads."""

_KINDS = {
    "offsets": (records.OFFSET, records.GROUP, *records.CONSUMER_GROUP),
    "transaction-log": (records.TRANSACTION,),
}


def decoder_name(java_class: str | None) -> str:
    return (java_class or "StringDecoder").rpartition(".")[2]


def decoded(
    offset: int, key: bytes | None, value: bytes | None, options: argparse.Namespace
) -> tuple[str | None, str | None]:
    if not options.decoder:
        return _text(key, options.key_decoder_class), _text(value, options.value_decoder_class)
    for kind in _KINDS[options.decoder]:
        try:
            record = records.decode(kind, key, value)
        except InvalidRecord as error:
            return f"Error at offset {offset}, skipping. {error}", None
        if record is None:
            continue
        name = records.as_json({"type": str(kind.type), "data": record.key})
        if record.value is None:
            return name, "<DELETE>"
        if kind is records.GROUP:
            records.expand_members(record.value)
        return name, records.as_json({"version": str(record.version), "data": record.value})
    return (
        f"Unknown record type {int.from_bytes((key or b'')[:2], signed=True)} at offset {offset}, skipping.",
        None,
    )


def _text(data: bytes | None, java_class: str | None) -> str | None:
    if data is None:
        return None
    if (size := DECODER_CLASSES[decoder_name(java_class)]) is None:
        return data.decode(errors="replace")
    if len(data) < size:
        raise InvalidRecord(f"{decoder_name(java_class)} needs {size} bytes, and a record has {len(data)}.")
    return str(int.from_bytes(data[:size], signed=True))
