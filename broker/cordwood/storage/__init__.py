"""Logs on disk: segments, indexes, producer state and recovery. docs/storage.md describes the files."""

from cordwood.storage.admission import admission_rules
from cordwood.storage.data_directory import DataDirectory, Folder, MetaProperties, SetAside
from cordwood.storage.epochs import Epochs
from cordwood.storage.hold import Hold, Timeline
from cordwood.storage.ledger import Ledger
from cordwood.storage.log import Log
from cordwood.storage.producers import AbortedTransaction, ProducerState, ProducerStates, aborted_between
from cordwood.storage.recovery import Recovered, open_log
from cordwood.storage.repair import find_damage, repair_log
from cordwood.storage.rewrite import Rewrite
from cordwood.storage.scanner import Chunk, Damage, DamagedLog
from cordwood.storage.segment import Segment, StaleView
from cordwood.storage.view import BatchPosition, LogView, TimedOffset
from cordwood.storage.writable_log import Appended

__all__ = [
    "AbortedTransaction",
    "Appended",
    "BatchPosition",
    "Chunk",
    "Damage",
    "DamagedLog",
    "DataDirectory",
    "Epochs",
    "Folder",
    "Hold",
    "Ledger",
    "Log",
    "LogView",
    "MetaProperties",
    "ProducerState",
    "ProducerStates",
    "Recovered",
    "Rewrite",
    "Segment",
    "SetAside",
    "StaleView",
    "TimedOffset",
    "Timeline",
    "aborted_between",
    "admission_rules",
    "find_damage",
    "open_log",
    "repair_log",
]
