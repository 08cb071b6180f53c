"""The process that runs the brokers of tests, or a cluster's metadata store, one after another.

Requests come on stdin and replies go to stdout, a line of JSON each. The first request starts something,
and the one with `stop` ends it. The end of stdin means that the test's process is gone.
"""

import asyncio
import contextlib
import json
import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import uvloop

from cordwood.testing.etcd import EXPIRY_CHECK_SECONDS, GatewayConnection, Store
from cordwood_client.errors import CordwoodError


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
    while request := _next_request():
        with Path(request["log"]).open("ab") as log:
            os.dup2(log.fileno(), sys.stderr.fileno())
        try:
            was_asked_to_stop = uvloop.run((_run_broker if "settings" in request else _run_store)(request))
        except CordwoodError as error:
            _reply(error=error.name, message=str(error))
            continue
        if not was_asked_to_stop:
            shutil.rmtree(request["root"], ignore_errors=True)
            return
        _reply()


async def _run_store(request: Mapping[str, Any]) -> bool:
    loop = asyncio.get_running_loop()
    store = Store(loop.time)

    def expire_leases() -> None:
        store.expire_leases()
        loop.call_later(EXPIRY_CHECK_SECONDS, expire_leases)

    expire_leases()
    with contextlib.closing(await loop.create_server(lambda: GatewayConnection(store), *request["address"])):
        _reply()
        while (order := await asyncio.to_thread(_next_request)) and "stop" not in order:
            store.revoke_lease_of(order["expire"])
            _reply()
    return bool(order)


async def _run_broker(request: Mapping[str, Any]) -> bool:
    # Only here, so that a store starts sooner and leaves the cores to its brokers.
    from cordwood.testing.hosted import hosted_broker

    async with hosted_broker(request) as node:
        _reply()
        while (order := await asyncio.to_thread(_next_request)) and "stop" not in order:
            _reply()
            if not _next_request():  # The event loop stands still until then, which is the pause.
                order = {}
                break
            _reply()
        node.hands_over = order.get("stop") == "alone"
    return bool(order)


def _next_request() -> dict[str, Any]:
    return dict(json.loads(sys.stdin.readline() or "{}"))


def _reply(**fields: str) -> None:
    print(json.dumps(fields), flush=True)


if __name__ == "__main__":
    main()
