"""What a row is given to measure one contender with."""

import argparse
import contextlib
import functools
import tempfile
import time
from pathlib import Path

from harness import data, load
from harness.brokers import CORDWOOD, CORDWOOD_DEFAULTS
from harness.report import Goal
from support.ports import reserve_port
from support.security import Secrets


class Stage(contextlib.ExitStack):
    def __init__(self, contender, quick, under=None):
        super().__init__()
        self.contender, self.quick = contender, quick
        self._root = self.enter_context(tempfile.TemporaryDirectory(prefix="cordwood-bench-", dir=under))

    def directory(self):
        return Path(tempfile.mkdtemp(dir=self._root))

    def scaled(self, amount):
        return amount // 50 if self.quick else amount

    def goal(self, *, defaults=None, unsynced=None, at_most=False):
        """This contender's ratio to Kafka, if one is set for it."""
        ratio = {CORDWOOD_DEFAULTS.name: defaults, CORDWOOD.name: unsynced}.get(self.contender.name)
        return ratio and Goal(ratio, at_most)

    def repeat(self, run, times=5, warm_ups=1):
        """The results of `run`, after some that are thrown away."""
        if self.quick:
            return [run()]
        return [run() for _ in range(warm_ups + times)][warm_ups:]

    @functools.cached_property
    def broker(self):
        """One warmed-up broker that the rows share. It starts when the first of them asks."""
        process, secrets = self.contender.process(self.directory()), Secrets(self.directory())
        self.contender.add_tls(process, address := f"127.0.0.1:{reserve_port()}", secrets)
        broker = self.contender.running(self.enter_context(process))
        broker.tls = address, secrets.context
        broker.load_everything()
        self.warm_up(broker)
        return broker

    def warm_up(self, broker, replicas=1):
        """Enough small requests for the JVM to compile its hot paths. Cordwood needs only one pass."""
        batches = data.stream(self.scaled(10_000_000), 100, 2000)
        until = time.monotonic() + (10 if broker.is_kafka and not self.quick else 0)
        while True:
            with broker.topic(3, replicas=replicas) as topic, load.connections(load.Reader, topic) as readers:
                load.fill(topic, batches)
                load.check(readers, batches)
            if time.monotonic() > until:
                return


def run_parts(description, parts):
    """The command line of a benchmark that is made of parts, each a function of a stage."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--only", choices=parts, action="append", help="may be repeated (default: all)")
    parser.add_argument("--quick", action="store_true", help="only check that it works")
    arguments = parser.parse_args()
    with Stage(CORDWOOD_DEFAULTS, arguments.quick) as stage:
        for name in arguments.only or parts:
            parts[name](stage)
