"""All that a broker takes from the machine. Only entry points build one, so a simulator can supply its own.

Timers belong to the event loop that the entry point runs.
"""

import base64
from dataclasses import dataclass
from random import Random, SystemRandom
from uuid import UUID

from cordwood.platform.clock import Clock, SystemClock
from cordwood.platform.filesystem import FileSystem, LocalFileSystem
from cordwood.platform.network import Network, SystemNetwork
from cordwood.platform.outages import FillableFileSystem
from cordwood.platform.threads import SystemThreads, Threads


@dataclass(frozen=True, slots=True)
class Environment:
    clock: Clock
    fs: FileSystem
    threads: Threads
    random: Random
    network: Network
    """The links to clients, to other brokers and to etcd."""

    def new_uuid(self) -> UUID:
        return UUID(int=self.random.getrandbits(128), version=4)

    def new_id(self) -> str:
        """A random id as Kafka prints them. One that starts with a dash would read as a flag."""
        while (text := base64.urlsafe_b64encode(self.new_uuid().bytes).decode().rstrip("=")).startswith("-"):
            pass
        return text


def system_environment(*, allow_faults: bool = False) -> Environment:
    fs = FillableFileSystem() if allow_faults else LocalFileSystem()
    return Environment(SystemClock(), fs, SystemThreads(), SystemRandom(), SystemNetwork())
