"""`log.state`: all that is known of a log up to a synced point. Replacing it commits a change of segments."""

from dataclasses import dataclass, field
from typing import Any

from cordwood.records import SegmentSummary
from cordwood.storage.durable import frame, unframe
from cordwood.storage.epochs import Epochs
from cordwood.storage.index import IndexStamp
from cordwood.storage.producers import AbortedTransaction, Producer, Producers, RememberedBatch, Undo
from cordwood.storage.segment import LogDirectory, Segment, SegmentFiles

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
    producers: Producers = field(default_factory=Producers)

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
                    segment.files.stamp,
                )
                for segment in state.segments
            ],
            "producers": list(state.producers.by_id.items()),
            "aborted": state.producers.aborted,
            "undo": list(state.producers.undo),
        }
    )


def decode_state(data: bytes, directory: LogDirectory) -> LogState | None:
    """None if the file is empty, damaged or something else."""
    found = unframe(data)
    try:
        return _decode(found[0], directory) if found else None
    except (KeyError, TypeError, ValueError):
        return None


def _decode(stored: dict[str, Any], directory: LogDirectory) -> LogState:
    segments = []
    for base_offset, generation, first_write_ms, last_write_ms, summary, stamp in stored["segments"]:
        files = SegmentFiles(directory, base_offset, generation)
        files.stamp = IndexStamp(*stamp)
        summary = SegmentSummary(**dict(zip(stored["summary_fields"], summary, strict=True)))
        segments.append(Segment(base_offset, summary, first_write_ms, last_write_ms, files))
    return LogState(
        segments=segments,
        sequence=stored["sequence"],
        start_offset=stored["start_offset"],
        high_watermark=stored["high_watermark"],
        cleaned_to=stored["cleaned_to"],
        epochs=Epochs(tuple((start, epoch) for start, epoch in stored["epochs"])),
        producers=Producers(
            {key: decode_producer(producer) for key, producer in stored["producers"]},
            (AbortedTransaction(*each) for each in stored["aborted"]),
            (Undo(offset, key, before and decode_producer(before)) for offset, key, before in stored["undo"]),
        ),
    )


def decode_producer(stored: list[Any]) -> Producer:
    epoch, batches, *rest = stored
    return Producer(epoch, tuple(RememberedBatch(*batch) for batch in batches), *rest)
