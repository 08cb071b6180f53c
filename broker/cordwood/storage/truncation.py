"""What remains of a log that is cut at an offset."""

from cordwood.storage.checkpoint import LogState
from cordwood.storage.epochs import Epochs
from cordwood.storage.producers import ProducerStates
from cordwood.storage.view import LogView


def state_before(offset: int, view: LogView, epochs: Epochs, producers: ProducerStates) -> LogState:
    """Without the batches that end at or after `offset`. Rolls `producers` back, and changes no file."""
    slot = view.slot_of(offset)
    cut = view.segments[slot]
    place = view.place_of(offset)
    size = min(cut.size, place.bytes_before - sum(each.size for each in view.segments[:slot]))
    # The end offset matters only if the last bytes kept are damaged, and must then not reach past the cut.
    summary = cut.summary._replace(size=size, next_offset=min(place.offset, offset, cut.summary.next_offset))
    kept = cut._replace(summary=summary).reindexed(epochs.packed)
    end_offset = kept.summary.next_offset
    producers.roll_back(end_offset)
    return LogState(
        [*view.segments[:slot], kept],
        start_offset=min(view.kept_from, end_offset),
        high_watermark=min(view.high_watermark, end_offset),
        cleaned_to=min(view.cleaned_to, end_offset),
        epochs=epochs.cut_at(end_offset),
        producers=producers,
    )
