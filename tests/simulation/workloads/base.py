"""What every workload is given, and must provide."""

import asyncio
import contextlib
import logging
from abc import ABC, abstractmethod

from cordwood_client.errors import CordwoodError

logger = logging.getLogger(__name__)

CLIENT = {"request.timeout.ms": 2000, "retry.backoff.max.ms": 500}
READER = {**CLIENT, "auto.offset.reset": "earliest", "isolation.level": "read_committed"}
ONE_TRY = {**CLIENT, "default.api.timeout.ms": 1}
"""With these, a request that succeeded has no earlier copy that could still arrive."""


class Workload(ABC):
    takes_from_others = False
    """It would remove other workloads' records, and so runs alone."""

    def __init__(self, cluster, random, healed):
        self.cluster = cluster
        self.random = random
        self.healed = healed

    async def before_start(self):  # noqa: B027 - few have anything to do then.
        """Before any broker runs."""

    @abstractmethod
    async def prepare(self, admin):
        """Before the first fault."""

    @abstractmethod
    async def run(self):
        """Work until the cluster is `healed`, and then until what was written has been read."""

    @abstractmethod
    def violations(self, *, finished):
        """Unless every workload has `finished`, replicas and readers may be behind."""

    async def create_topic(self, admin, name, partitions, config=None):
        segment_bytes = self.random.choice((1024, 8192, 1 << 20))
        await admin.create_topic(
            name, partitions, 3, config={"internal.segment.bytes": segment_bytes, **(config or {})}
        )
        return [(name, index) for index in range(partitions)]

    async def pause(self, mean_seconds):
        await asyncio.sleep(self.random.expovariate(1 / mean_seconds))


@contextlib.contextmanager
def may_fail(what):
    try:
        yield
    except CordwoodError as error:
        logger.info("%s failed: %r", what, error)


async def until(probe):
    """The scenario bounds the wait."""
    while not probe():
        await asyncio.sleep(0.2)
