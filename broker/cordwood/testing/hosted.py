"""A test's broker, inside its host process."""

import contextlib
import logging
from collections import Counter
from collections.abc import AsyncIterator, Mapping
from functools import cache
from pathlib import Path
from typing import Any
from urllib.parse import quote

from cordwood.config import check_static
from cordwood.listener import run_broker
from cordwood.listener.lazy_http import import_http
from cordwood.listener.process import prepare_process
from cordwood.node.node import Node
from cordwood.platform import system_environment
from cordwood.service import Service
from cordwood.service.access import ANONYMOUS
from cordwood.service.faults import Fault, Tally
from cordwood.testing.strikes import count_strikes, take_strike

logger = logging.getLogger("cordwood")


class _SharedTally(Tally):
    def __init__(self, directory: Path) -> None:
        self._directory, self._tried = directory, Counter[str]()

    def count(self, fault: Fault) -> int:
        return count_strikes(self._directory, quote(fault.id, safe=""))

    def take(self, fault: Fault) -> bool:
        while (number := self._tried[fault.id]) < fault.times:
            self._tried[fault.id] += 1
            if take_strike(self._directory, quote(fault.id, safe=""), number):
                return True
        return False

    def forget(self, fault: Fault) -> None:
        """The test may still ask."""


@cache
def _prepare_once() -> None:
    import_http()
    prepare_process()


@contextlib.asynccontextmanager
async def hosted_broker(request: Mapping[str, Any]) -> AsyncIterator[Node]:
    async def prepare(node: Node, service: Service) -> None:
        assert service.faults
        if request["first_producer_id"]:
            await node.skip_producer_ids(request["first_producer_id"])
        for each in request["faults"]:
            await service.faults.add(ANONYMOUS, Fault(**each))

    _prepare_once()
    # No CORDWOOD_* variables: a test must not depend on the shell that it is run from.
    settings = check_static({}, {}, request["settings"])
    for warning in settings.warnings:
        logger.warning("%s", warning)
    async with run_broker(
        settings.values,
        system_environment(allow_faults=True),
        simulated_clock=True,
        faults=_SharedTally(Path(request["strikes"])),
        passwords=request["passwords"],
        prepare=prepare,
    ) as broker:
        logger.info("Ready on %s, in %s mode", broker.addresses[0], broker.node.metadata.broker_config.mode)
        yield broker.node
