"""The `Environment`: clocks, files, threads, randomness and the network. Only this layer reaches them."""

from cordwood.platform.clock import BrokerClock, Clock, SystemClock
from cordwood.platform.descriptors import FileClosed, lacks_descriptors
from cordwood.platform.environment import Environment, system_environment
from cordwood.platform.filesystem import File, FileSystem, LocalFileSystem, Mutex, Readable
from cordwood.platform.network import Network
from cordwood.platform.syncer import Syncer, SyncJob
from cordwood.platform.threads import Threads

__all__ = [
    "BrokerClock",
    "Clock",
    "Environment",
    "File",
    "FileClosed",
    "FileSystem",
    "LocalFileSystem",
    "Mutex",
    "Network",
    "Readable",
    "SyncJob",
    "Syncer",
    "SystemClock",
    "Threads",
    "lacks_descriptors",
    "system_environment",
]
