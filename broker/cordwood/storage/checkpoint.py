"""`log.state`: all that is known of a log up to a synced point. Replacing it commits a change of segments."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import chain, pairwise
from typing import Any

from cordwood.records import SegmentSummary
from cordwood.records.header import INT64_MAX, MAX_BASE_OFFSET
from cordwood.storage.durable import frame, unframe
from cordwood.storage.epochs import Epochs
from cordwood.storage.index import IndexStamp
from cordwood.storage.producers import (
    AbortedTransaction,
    ProducerState,
    ProducerStates,
    RememberedBatch,
    Undo,
)
from cordwood.storage.segment import Hole, LogDirectory, Segment, SegmentFiles

STATE_FILE = "log.state"
SYNCED_FILE = "log.synced"


@dataclass
class LogState:
    segments: list[Segment]
    sequence: int = 0
    start_offset: int = 0
    high_watermark: int = 0
    cleaned_to: int = 0
    epochs: Epochs = field(default_factory=Epochs)
    producers: ProducerStates = field(default_factory=ProducerStates)

    @property
    def end_offset(self) -> int:
        return self.segments[-1].summary.next_offset


def encode_state(state: LogState) -> bytes:
    return frame(
        {
            "sequence": state.sequence,
            "start_offset": state.start_offset,
            "high_watermark": state.high_watermark,
            "cleaned_to": state.cleaned_to,
            "epochs": state.epochs.starts,
            "summary_fields": SegmentSummary._fields,
            "segments": [
                (
                    segment.base_offset,
                    segment.files.generation,
                    segment.first_write_ms,
                    segment.last_write_ms,
                    segment.summary,
                    segment.saved_stamp,
                )
                for segment in state.segments
            ],
            "hole": state.segments[0].files.hole,
            "producers": list(state.producers.by_id.items()),
            "aborted": state.producers.aborted,
            "undo": list(state.producers.undo),
        }
    )


def decode_state(data: bytes, directory: LogDirectory) -> LogState | None:
    """None if the file is empty, damaged or something else."""
    found = unframe(data)
    try:
        state = _decode(found[0], directory) if found else None
        return state if state and _makes_sense(state) else None
    except (KeyError, TypeError, ValueError):
        return None


def _makes_sense(state: LogState) -> bool:
    """A checksum shows only that these are the bytes that were written."""
    segments, producers = state.segments, state.producers
    known = [*producers.by_id.values(), *(each.before for each in producers.undo if each.before is not None)]
    marks = (state.sequence, state.start_offset, state.high_watermark, state.cleaned_to)
    rows: Iterable[Iterable[object]] = chain(
        (marks, producers.by_id, *state.epochs.starts, *producers.aborted),
        (each[:2] for each in producers.undo),
        ((each.epoch, *each[2:], *chain(*each.batches)) for each in known),
        ((each.base_offset, each.first_write_ms, each.last_write_ms, *each.summary) for each in segments),
        ((each.files.generation, *each.files.stamp, *each.files.hole) for each in segments),
    )
    return (
        all(type(number) is int and ~INT64_MAX <= number <= INT64_MAX for row in rows for number in row)
        and bool(segments and state.epochs.starts)
        and all(0 <= mark <= MAX_BASE_OFFSET for mark in marks)
        and all(0 <= epoch < 2**31 for _, epoch in state.epochs.starts)
        and all(one[0] < two[0] for one, two in pairwise(state.epochs.starts))
        and all(0 <= each.base_offset <= each.summary.next_offset <= MAX_BASE_OFFSET for each in segments)
        and all(0 <= each.files.hole.size <= each.size < 2**32 for each in segments)
        and all(
            each.base_offset <= each.files.hole.next_offset <= each.summary.next_offset for each in segments
        )
        and all(
            (each.files.hole.size > 0) == (each.files.hole.next_offset > each.base_offset)
            for each in segments
        )
        and all(one.summary.next_offset <= two.base_offset for one, two in pairwise(segments))
    )


def _decode(stored: dict[str, Any], directory: LogDirectory) -> LogState:
    segments = []
    for base_offset, generation, first_write_ms, last_write_ms, summary, stamp in stored["segments"]:
        files = SegmentFiles(directory, base_offset, generation)
        files.stamp = IndexStamp(*stamp)
        summary = SegmentSummary(**dict(zip(stored["summary_fields"], summary, strict=True)))
        segments.append(Segment(base_offset, summary, first_write_ms, last_write_ms, files))
    if segments and "hole" in stored:  # Format 1 has none.
        segments[0].files.hole = Hole(*stored["hole"])
    return LogState(
        segments=segments,
        sequence=stored["sequence"],
        start_offset=stored["start_offset"],
        high_watermark=stored["high_watermark"],
        cleaned_to=stored["cleaned_to"],
        epochs=Epochs(tuple((start, epoch) for start, epoch in stored["epochs"])),
        producers=ProducerStates(
            {key: decode_producer(producer) for key, producer in stored["producers"]},
            (AbortedTransaction(*each) for each in stored["aborted"]),
            (Undo(offset, key, before and decode_producer(before)) for offset, key, before in stored["undo"]),
        ),
    )


def decode_producer(stored: list[Any]) -> ProducerState:
    epoch, batches, *rest = stored
    return ProducerState(epoch, tuple(RememberedBatch(*batch) for batch in batches), *rest)
