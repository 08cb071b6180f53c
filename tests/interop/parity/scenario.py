"""Runs each scenario against Apache Kafka and against Cordwood in mode `kafka`, and compares them.

A scenario is a function of a `Side`. Its assertions must hold on every side, and all answers that the sides
gave it must be equal. To add some, write a module like the others: nothing needs to be registered.
"""

import zlib
from concurrent.futures import ThreadPoolExecutor, wait

import pytest

from interop.parity.side import Side, wall_ms

_AT_ONCE = 12


def scenario(function=None, *, tools=None, alone=False, slow=False):
    """Make a test of `function`.

    With `tools` it also gets a `Tools`: "java" is Kafka's on both brokers, and "both" adds ours on ours.
    One that is `alone` may disturb the whole broker. One that is `slow` mostly waits, so it starts first.
    """
    if function is None:
        return lambda function: scenario(function, tools=tools, alone=alone, slow=slow)

    @pytest.mark.xdist_group("parity")
    @pytest.mark.timeout(900)
    def test(comparison):
        comparison.check(test)

    test.play, test.tools, test.alone, test.slow = function, tools, alone, slow
    return test


class Comparison:
    """Plays the scenarios ahead of their tests, many at once, so that their waits overlap."""

    def __init__(self, kafka, cordwood, second_cordwood, java_tools, our_tools):
        self._casts = {
            "Kafka": (kafka, java_tools),
            "Cordwood": (cordwood, java_tools),
            "Cordwood with its own tools": (second_cordwood, our_tools),
        }
        self._pools = {name: ThreadPoolExecutor(_AT_ONCE) for name in self._casts}
        self._plays = {}

    def start(self, tests):
        for test in sorted(tests, key=lambda test: (not test.slow, not test.tools)):
            if not test.alone:
                self._submit(test)

    def close(self):
        for pool in self._pools.values():
            pool.shutdown(cancel_futures=True)

    def check(self, test):
        if test.alone:
            wait([play for plays in self._plays.values() for play in plays.values()])
            self._submit(test)
        transcripts = {name: play.result() for name, play in self._plays[test].items()}
        reference = transcripts.pop("Kafka")
        for name, transcript in transcripts.items():
            for step, (kafkas, ours) in enumerate(zip(reference, transcript, strict=True)):
                assert ours[1] == kafkas[1], f"{name} differs from Kafka at step {step}, {kafkas[0]}"

    def _submit(self, test):
        names = list(self._casts)[: 3 if test.tools == "both" else 2]
        now = wall_ms()
        self._plays[test] = {name: self._pools[name].submit(self._play, test, name, now) for name in names}

    def _play(self, test, name, now):
        broker, tools = self._casts[name]
        title = f"{test.play.__module__}.{test.play.__name__}"
        side = Side(broker, f"s{zlib.crc32(title.encode()):08x}", now)
        try:
            test.play(side, tools.on(side)) if test.tools else test.play(side)
        except Exception as error:
            error.add_note(f"The side that failed: {name}")
            raise
        finally:
            side.wire.close()
        return side.transcript
