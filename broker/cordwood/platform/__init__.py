"""The clock and the file system. Only entry points build the real ones; tests pass their own."""

from cordwood.platform.clock import BrokerClock, Clock, SystemClock
from cordwood.platform.descriptors import FileClosed, lacks_descriptors
from cordwood.platform.filesystem import File, FileSystem, LocalFileSystem, Readable
from cordwood.platform.syncer import Syncer, SyncJob

__all__ = [
    "BrokerClock",
    "Clock",
    "File",
    "FileClosed",
    "FileSystem",
    "LocalFileSystem",
    "Readable",
    "SyncJob",
    "Syncer",
    "SystemClock",
    "lacks_descriptors",
]
