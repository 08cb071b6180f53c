"""Logs on disk: segments, indexes, producer state and recovery. docs/storage.md describes the files."""

from cordwood.storage.admission import admission_rules
from cordwood.storage.data_directory import DataDirectory, Folder, Identity, new_id
from cordwood.storage.epochs import Epochs
from cordwood.storage.ledger import Ledger
from cordwood.storage.live_log import Appended
from cordwood.storage.log import Log
from cordwood.storage.producers import AbortedTransaction, Producer, Producers, aborted_between
from cordwood.storage.recovery import Recovered, open_log
from cordwood.storage.repair import find_damage, repair_log
from cordwood.storage.rewrite import Rewrite
from cordwood.storage.scanner import Chunk, Damage, DamagedLog
from cordwood.storage.segment import Segment, StaleView
from cordwood.storage.view import LogView, Place, TimedOffset

__all__ = [
    "AbortedTransaction",
    "Appended",
    "Chunk",
    "Damage",
    "DamagedLog",
    "DataDirectory",
    "Epochs",
    "Folder",
    "Identity",
    "Ledger",
    "Log",
    "LogView",
    "Place",
    "Producer",
    "Producers",
    "Recovered",
    "Rewrite",
    "Segment",
    "StaleView",
    "TimedOffset",
    "aborted_between",
    "admission_rules",
    "find_damage",
    "new_id",
    "open_log",
    "repair_log",
]
