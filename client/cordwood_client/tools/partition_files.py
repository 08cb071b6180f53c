"""The JSON files in which Kafka's tools take partitions. Whatever is in doubt is refused."""

import json
import re
from collections.abc import Iterator
from typing import Any

from cordwood_client.errors import InvalidRequest
from cordwood_client.model import TopicPartition

PARTITIONS_EXAMPLE = '{"partitions": [{"topic": "t", "partition": 0}]}'
ASSIGNMENTS_EXAMPLE = '{"partitions": [{"topic": "t", "partition": 0, "replicas": [1, 2]}], "version": 1}'
TOPICS_EXAMPLE = '{"topics": [{"topic": "t"}], "version": 1}'
OFFSETS_EXAMPLE = '{"partitions": [{"topic": "t", "partition": 0, "offset": 5}], "version": 1}'


def parse_offsets(text: str, source: str) -> dict[TopicPartition, int]:
    entries = _entries(text, source, OFFSETS_EXAMPLE)
    return {partition: _whole_number(entry, "offset", where) for partition, (entry, where) in entries.items()}


def parse_partitions(text: str, source: str) -> list[TopicPartition]:
    return list(_entries(text, source, PARTITIONS_EXAMPLE))


def parse_assignments(text: str, source: str) -> dict[TopicPartition, list[int]]:
    assignments = {}
    for partition, (entry, where) in _entries(text, source, ASSIGNMENTS_EXAMPLE).items():
        if not (isinstance(replicas := entry.get("replicas"), list) and replicas):
            raise InvalidRequest(
                f'{where} needs a list of "replicas". Write the file as {ASSIGNMENTS_EXAMPLE}.'
            )
        assignments[partition] = [_whole_number({"replicas": each}, "replicas", where) for each in replicas]
    return assignments


def parse_topics(text: str, source: str) -> list[str]:
    return [entry["topic"] for entry, _ in _items(text, source, "topics", TOPICS_EXAMPLE)]


def _entries(text: str, source: str, example: str) -> dict[TopicPartition, tuple[dict[str, Any], str]]:
    entries = {}
    for entry, where in _items(text, source, "partitions", example):
        partition = TopicPartition(entry["topic"], _whole_number(entry, "partition", where))
        if partition in entries:
            raise InvalidRequest(
                f"{source}: Offset json file contains duplicate topic partitions: {partition}"
            )
        entries[partition] = entry, where
    return entries


def _items(text: str, source: str, name: str, example: str) -> Iterator[tuple[dict[str, Any], str]]:
    """Each with its place in the file."""
    try:
        document = json.loads(text, object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        raise InvalidRequest(
            f"{source}, line {error.lineno}, column {error.colno}: not valid JSON ({error.msg}). "
            f"Write it as {example}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InvalidRequest(f"{source}: {error}. Write it as {example}.") from None
    if not isinstance(document, dict) or not isinstance(document.get(name), list):
        raise InvalidRequest(f'{source} has no list of "{name}". Write it as {example}.')
    if document.get("version", 1) not in (1, "1"):
        raise InvalidRequest(f"{source}: Not supported version field value {document['version']}. Use 1.")
    for number, entry in enumerate(document[name], start=1):
        where = f"{source}, entry {number}"
        if not isinstance(entry, dict) or not isinstance(entry.get("topic"), str):
            raise InvalidRequest(f'{where} needs a "topic". Write the file as {example}.')
        yield entry, where


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    for name, value in pairs:
        if fields[name] is not value and fields[name] != value:
            raise ValueError(f'"{name}" is given twice in one object')
    return fields


def _whole_number(entry: dict[str, Any], name: str, where: str) -> int:
    value = entry.get(name)
    digits = str(value).removesuffix(".0")
    if not re.fullmatch(r"-?[0-9]{1,19}", digits):
        raise InvalidRequest(f'{where}: "{name}" must be a whole number, and is {json.dumps(value)}.')
    return int(digits)
