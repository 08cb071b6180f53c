"""Takes every record before the start of a log out of its files."""

from collections.abc import Callable

from cordwood.cleaner.planner import plan_trim
from cordwood.cleaner.removals import unlink_before
from cordwood.records import read_header, without_records_before
from cordwood.storage import DamagedLog, Log, Rewrite
from cordwood.storage.reserve import is_full

_LENT_SECONDS = 600
"""How long a socket is taken to hold pages that `sendfile` lent it. A hole would change them."""


def reclaim(log: Log, *, requested: bool, now: float, pause: Callable[[], None]) -> int:
    """Return the offset before which no record is left. `now` is monotonic time."""
    start = log.kept_from
    unlink_before(log, start)
    view = log.view()
    trim = plan_trim(view, start, requested=requested)
    if not (trim.hole.size or trim.cuts_batch):
        return start
    if len(view.segments) == 1:
        log.roll()
        view = log.view()
        trim = plan_trim(view, start, requested=requested)
    head = view.segments[0]
    may_punch = trim.hole.size > 0 and now - head.files.lent_at > _LENT_SECONDS
    if may_punch and not trim.prefers_copy and log.punch_hole(head, trim.hole):
        return start
    try:
        _copy_from(log, start, pause)
    except (OSError, DamagedLog) as error:
        # A hole needs no room, and reads nothing.
        can_go_round = may_punch and (isinstance(error, DamagedLog) or is_full(error))
        if not (can_go_round and log.punch_hole(log.view().segments[0], trim.hole)) or trim.cuts_batch:
            raise
    return start


def _copy_from(log: Log, start: int, pause: Callable[[], None]) -> None:
    view = log.view()
    with Rewrite(log, view.segments[:1]) as output:
        for chunk in view.batches(start, view.segments[0].summary.next_offset):
            data = chunk.data
            if (first := read_header(data)).base_offset < start:
                output.append(without_records_before(data[: first.size], start))
                data = data[first.size :]
            output.append(data)
            pause()
        output.commit()
