"""Record batches through every loop of the kernel, which must do as its twin does."""

import contextlib
import struct
from array import array
from itertools import pairwise

from cordwood.records import (
    AdmissionRules,
    BatchDecision,
    Codec,
    KeyMap,
    SegmentSummary,
    admit,
    compact_batches,
    decode_batches,
    engine,
    find_key,
    iter_headers,
    pack_batches,
)
from cordwood.records.header import DELETE_HORIZON, LOG_APPEND_TIME
from cordwood.records.values import segment_overflow
from cordwood_client.errors import CordwoodError
from support.record_batches import NOW, altered, batch, compaction_rules, marker
from targets.checksums import resealed
from targets.engines import on_both_engines
from targets.inputs import pick, split

_CHOICES = 4
_RECORDS = [(b"a", b"1"), (b"b", None, NOW - 5), (None, b"", -1), (b"a", b"x" * 70, NOW, [("h", None)])]


def seeds():
    plain = batch(0, *_RECORDS)
    log = b"".join(
        [
            plain,
            altered(batch(4, *_RECORDS[:2]), attributes=DELETE_HORIZON),
            batch(9, (b"a key of more than 16 bytes", b""), transactional=True, producer_id=7),
            marker(10),
            altered(batch(11, (b"b", b"2")), attributes=LOG_APPEND_TIME),
        ]
    )
    for action in range(len(_ACTIONS)):
        for data in (plain, log, batch(0, *_RECORDS, codec=Codec.SNAPPY)):
            yield bytes([action, 1, 0, 20]) + data


def check(data):
    (action, repair, low, high), data = split(data, _CHOICES)
    if repair % 4:
        data = resealed(data)
    # Bytes end in a spare zero, which would hide a read of one too many from the sanitizer.
    exact = memoryview(array("B", [0]) * len(data))
    exact[:] = data
    on_both_engines(lambda: pick(_ACTIONS, action)(exact, low, high))


def _admit(data, low, high):
    bound = 2**63 - 1 if high % 2 == 0 else high
    admitted = admit(data, AdmissionRules("t-0", 1 << 20, bool(low & 1), bool(low & 2), bound, bound), NOW)
    [(_, header)] = iter_headers(admitted)
    assert [row[0] for row in decode_batches(admitted)[0]] == list(range(header.record_count))
    return admitted


def _decode(data, low, _):
    return pack_batches(data, low), decode_batches(data, low)


def _find(data, low, high):
    return find_key(data, pick((b"a", b"", None), high), low, low + high)


def _verify(data, low, high):
    """The end of the data serves as the index and the epochs. Out of order, they need only be safe."""
    options = {"position": 0, "next_offset": low >> 2, "base_offset": 0, "exact": bool(high & 1)}
    tail = data[len(data) - min(len(data), high >> 1) :]
    engine.loops.verify(data, index=tail, epochs=tail, **options)
    index = _in_order(tail, ">ii", 1) if low & 1 else None
    epochs = _in_order(tail, "=qq", 0) if low & 2 else None
    return engine.loops.verify(data, index=index, epochs=epochs, **options)


def _in_order(data, layout, field):
    entries = struct.iter_unpack(layout, data[len(data) % struct.calcsize(layout) :])
    return b"".join(struct.pack(layout, *entry) for entry in sorted(entries, key=lambda entry: entry[field]))


def _seek(data, low, high):
    return engine.loops.seek(data, **{pick(("offset", "timestamp", "position"), high): low << high % 48})


def _index(data, low, high):
    try:
        return engine.loops.index_batches(data, low, high, SegmentSummary.empty(low))
    except ValueError as error:
        assert str(error) == str(segment_overflow())
        return None


def _compact(data, low, high):
    """Compaction trusts what `verify` has checked: that offsets ascend. It must still be safe without."""

    def fate(header, _):
        if header.base_offset % 2:
            return BatchDecision.ORDINARY
        return BatchDecision.SPENT if header.is_control else BatchDecision.ABORTED

    key_map = KeyMap(low % 16, high)
    has_room = key_map.add(data, lambda *seen: fate(*seen) is BatchDecision.ABORTED)
    rules = compaction_rules(end_offset=key_map.end_offset, drop_keyless=bool(low & 16), now_ms=low << 13)
    headers = [header for _, header in iter_headers(data)]
    if all(one.next_offset <= two.base_offset for one, two in pairwise(headers)):
        compacted = compact_batches(data, key_map, rules, fate)
        assert set(decode_batches(compacted.data)[0]) <= set(decode_batches(data)[0])
        return has_room, key_map.keys, compacted
    with contextlib.suppress(CordwoodError):
        compact_batches(data, key_map, rules, fate)
    return None


_ACTIONS = (_admit, _decode, _find, _verify, _seek, _index, _compact)
