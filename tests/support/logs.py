"""One log on a disk in memory, with no broker around it."""

from cordwood.cleaner.compaction import Compaction, RoundResult
from cordwood.cleaner.planner import Pacing
from cordwood.cleaner.planner.verdicts import Requested, Round
from cordwood.config import BrokerLayers, resolve_topic
from cordwood.platform import BrokerClock
from cordwood.records import decode_batches, encode_batch
from cordwood.storage import DataDirectory, Identity, find_damage, open_log
from support.clock import START_MS, ManualClock
from support.memory_fs import MemoryFileSystem
from support.world import DATA

FOLDER = DATA / "events-0"
IDENTITY = Identity("cluster", 1, "directory", clustered=False)


def topic_config(settings=None):
    return resolve_topic({key: str(value) for key, value in (settings or {}).items()}, BrokerLayers({}))


def log_directory(fs):
    directory = DataDirectory(fs, DATA)
    directory.release()
    found = directory.log_directory("events", 0, "T" * 22)
    directory.sync()
    return found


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
    log.roll()
    verdict = Round(log.cleaned_to, log.end_offset, Requested())
    Compaction(log, log.config, Pacing(0, 0), 1000, START_MS, lambda _: None, RoundResult()).run(verdict)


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
