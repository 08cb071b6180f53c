"""The process that runs the brokers of tests, one after another.

Requests come on stdin and replies go to stdout, a line of JSON each. Requests take turns to start a broker
and to stop it. The end of stdin means that the test's process is gone.
"""

import asyncio
import json
import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path

import uvloop

from cordwood.config import check_static
from cordwood.listener import run_broker
from cordwood.listener.lazy_http import import_http
from cordwood.listener.process import prepare_process
from cordwood.platform import system_environment
from cordwood_client.errors import CordwoodError

logger = logging.getLogger("cordwood")


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    import_http()  # While the test's process imports its client.
    prepare_process()
    while line := sys.stdin.readline():
        request = json.loads(line)
        log_path = Path(request["log"])
        with log_path.open("ab") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
        try:
            was_asked_to_stop = uvloop.run(_serve(request["settings"]))
        except CordwoodError as error:
            _reply(error=error.name, message=str(error))
            continue
        if not was_asked_to_stop:
            shutil.rmtree(log_path.parent, ignore_errors=True)
            return
        _reply()


async def _serve(given: Mapping[str, str]) -> bool:
    # No CORDWOOD_* variables: a test must not depend on the shell that it is run from.
    settings = check_static({}, {}, given)
    for warning in settings.warnings:
        logger.warning("%s", warning)
    async with run_broker(settings.values, system_environment(), simulated_clock=True) as broker:
        mode = broker.node.metadata.broker_config.mode
        logger.info("Ready on %s, in %s mode", broker.addresses[0], mode)
        _reply()
        return bool(await asyncio.to_thread(sys.stdin.readline))


def _reply(**fields: str) -> None:
    print(json.dumps(fields), flush=True)


if __name__ == "__main__":
    main()
