"""Learns producers and epochs from batches that were written elsewhere, or before a restart."""

from cordwood.records import iter_headers, read_marker
from cordwood.storage.epochs import Epochs
from cordwood.storage.producers import ProducerStates


def note_producers(data: memoryview, producers: ProducerStates, wall_ms: int) -> None:
    for position, header in iter_headers(data):
        if header.producer_id >= 0:
            marker = read_marker(data[position : position + header.size]) if header.is_control else None
            producers.record(header, header.base_offset, marker, wall_ms)


def with_epochs_of(data: memoryview, epochs: Epochs) -> Epochs:
    for _, header in iter_headers(data):
        if header.leader_epoch != epochs.latest:
            epochs = epochs.beginning(header.leader_epoch, header.base_offset)
    return epochs
