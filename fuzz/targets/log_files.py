"""A partition with one file replaced, through checking, recovery, reading and writing.

Half the inputs get their checksums repaired, as a bug or a hand edit might leave a file.
"""

import contextlib

from cordwood.records import crc32c, decode_batches
from cordwood.storage import DamagedLog
from cordwood.storage.checkpoint import STATE_FILE, SYNCED_FILE
from cordwood.storage.durable import frame, unframe
from cordwood_client.errors import CordwoodError
from support.logs import FOLDER, commit, compact, damage_on, new_log, recover, rows, rows_in
from targets.checksums import framed, resealed
from targets.inputs import pick, split

_SETTINGS = {"segment.bytes": 300, "index.interval.bytes": 100}
_FRAME_HEADER_BYTES = 8


def _stopped_log():
    """Compacted segments with gaps, then plain ones, in two epochs. The saved state covers part of them."""
    log = new_log(_SETTINGS)
    commit(log, (b"first", b"v"), producer_id=3, producer_epoch=0, base_sequence=0)
    for key in b"abcb":
        commit(log, (bytes([key]), b"old"))
    compact(log)
    log.begin_epoch(2)
    for number in range(6):
        commit(log, (b"k%d" % number, b"new"), (b"l", None))
        if number == 2:
            log.checkpoint()
    return log.directory.fs.after_power_cut(1), rows(log)


_DISK, _WRITTEN = _stopped_log()
_FILES = {path: data for path, data in _DISK.contents(FOLDER).items() if path.suffix != ".metadata"}


def seeds():
    for choice, (path, data) in enumerate(_FILES.items()):
        is_framed = path.name in (STATE_FILE, SYNCED_FILE)
        yield bytes([choice, 0]) + data
        yield bytes([choice, 1]) + data[_FRAME_HEADER_BYTES * is_framed :]


def check(data):
    (choice, repair), data = split(data, 2)
    path, fs = pick(list(_FILES), choice), _DISK.after_kill()
    if repair % 2:
        _put_repaired(fs, path, data)
    else:
        fs.put(path, data)
    # Only the segments hold records, so plain damage to any other file must cost none.
    if not repair % 2 and path.suffix != ".log" and (data == _FILES[path] or not unframe(data)):
        assert rows(recover(fs, _SETTINGS).log) == _WRITTEN
        return
    with contextlib.suppress(CordwoodError):
        damage_on(fs)
        log = recover(fs, _SETTINGS).log
        offsets = list(_offsets_around_damage(log))
        assert offsets == sorted(set(offsets))
        offset = commit(log, (b"later", b""))
        assert offset > max(offsets, default=-1)
        assert rows_in(log.view().read(offset, offset + 1, 200).data, offset)[0][:2] == (offset, b"later")
        log.checkpoint()


def _put_repaired(fs, path, data):
    if path.name in (STATE_FILE, SYNCED_FILE):
        data = framed(data)
    elif path.suffix == ".log":
        data = resealed(data)
    else:
        state = unframe(_FILES[FOLDER / STATE_FILE])[0]
        at = 0 if path.suffix == ".index" else 2
        for base_offset, *_, stamp in state["segments"]:
            if base_offset == int(path.stem):
                stamp[at : at + 2] = len(data), crc32c(data)
        fs.put(FOLDER / STATE_FILE, frame(state))
    fs.put(path, data)


def _offsets_around_damage(log):
    offset = log.start_offset
    while offset < log.end_offset:
        try:
            if (chunk := log.view().read(offset, log.end_offset, 200)) is None:
                return
            yield from (row[0] for row in decode_batches(chunk.data, offset)[0])
            following = chunk.next_offset
        except DamagedLog as error:
            following = error.damage.next_offset
        assert following > offset
        offset = following
