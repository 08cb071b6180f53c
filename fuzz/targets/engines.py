"""Compares the kernel with its twin."""

from cordwood.records import engine, twin
from cordwood_client.errors import CordwoodError

_INSTALLED = engine.loops


def on_both_engines(action):
    """What `action` returns or raises, which must be the same for the kernel and its twin."""
    outcomes = []
    for loops in (_INSTALLED, twin):
        engine.loops = loops
        try:
            outcomes.append((action(), None))
        except CordwoodError as error:
            outcomes.append((None, (type(error), str(error))))
        finally:
            engine.loops = _INSTALLED
    assert outcomes[0] == outcomes[1], outcomes
    return outcomes[0][0]
