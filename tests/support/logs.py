"""One log on a disk in memory, with no broker around it."""

from dataclasses import replace

from cordwood.config import BrokerLayers, resolve_topic
from cordwood.platform import BrokerClock
from cordwood.records import KeyMap, compact_batches, decode_batches, encode_batch
from cordwood.storage import DataDirectory, MetaProperties, Rewrite, find_damage, open_log
from support.clock import START_MS, ManualClock
from support.memory_fs import MemoryFileSystem
from support.record_batches import compaction_rules
from support.world import DATA

FOLDER = DATA / "events-0"
IDENTITY = MetaProperties("cluster", 1, "directory", clustered=False)


def topic_config(settings=None):
    return resolve_topic({key: str(value) for key, value in (settings or {}).items()}, BrokerLayers({}))


def log_directory(fs):
    directory = DataDirectory(fs, DATA)
    directory.release()
    found = directory.log_directory("events", 0, "T" * 22)
    directory.sync()
    return replace(found, fs=fs)  # Without the meter, so that a test reaches the disk through its log.


def new_disk():
    fs = MemoryFileSystem()
    fs.put(DATA / "meta.properties", _META)
    return fs


def recover(fs, settings=None, start_offset=0, clock=None):
    clock = BrokerClock(clock or ManualClock())
    return open_log(log_directory(fs), topic_config(settings), clock, start_offset)


def new_log(settings=None, clock=None):
    return recover(new_disk(), settings, clock=clock).log


def damage_on(fs, start_offset=0):
    return find_damage(log_directory(fs), BrokerClock(ManualClock()), start_offset)


def encoded(*records, **options):
    """A client's batch of (key, value[, timestamp])."""
    return encode_batch([(*record, None, None)[:4] for record in records], now_ms=START_MS, **options)


def commit(log, *records, **options):
    """Append one batch, sync it, and return its base offset."""
    appended = log.append(encoded(*records, **options))
    log.sync()
    log.advance_high_watermark(log.end_offset)
    return appended.base_offset


def compact(log):
    """Keep the last record of each key, rewriting each segment on its own."""
    log.roll()
    view, key_map = log.view(), KeyMap(0, 1000)
    for chunk in view.batches(0, view.end_offset):
        key_map.add(chunk.data)
    rules = compaction_rules(end_offset=view.end_offset, keep_headers=frozenset([view.end_offset - 1]))
    for segment in view.segments[:-1]:
        with Rewrite(log, [segment]) as output:
            for chunk in view.batches(segment.base_offset, segment.summary.next_offset):
                output.append(compact_batches(chunk.data, key_map, rules).data)
            output.commit()
    log.mark_cleaned(view.end_offset)


def rows_in(data, start=0):
    """(offset, key, value, leader epoch) for each record."""
    return [(row[0], row[2], row[3], row[6]) for row in decode_batches(data, start)[0]]


def rows(log):
    view = log.view()
    chunks = view.batches(view.start_offset, view.end_offset)
    return [row for chunk in chunks for row in rows_in(chunk.data, view.start_offset)]


def segment_files(fs, folder=FOLDER):
    return {path: data for path, data in fs.contents(folder).items() if path.suffix == ".log"}


_META = b"cordwood.format.version=1\ncordwood.metadata=ledger\ncluster.id=c\nnode.id=1\ndirectory.id=d\n"
