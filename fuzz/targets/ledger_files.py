"""A data directory with its ledger, the ledger's mark or meta.properties replaced."""

import msgpack

from cordwood.storage import DataDirectory, Ledger
from cordwood_client.errors import StorageError
from support.logs import DATA, IDENTITY
from support.memory_fs import MemoryFileSystem
from targets.checksums import framed
from targets.inputs import pick, split

_NAMES = ("ledger", "ledger.synced", "meta.properties")
_COMMITS = ({"topics/t": {"id": "x", "partitions": [1]}}, {"topics/t": None, "clock": 5})
_BETWEEN_FRAMES = b"\xc1"  # The one byte that starts no msgpack value.


def _sound_files():
    fs = MemoryFileSystem()
    ledger = DataDirectory(fs, DATA).open_ledger(IDENTITY)
    for changes in _COMMITS:
        ledger.commit(changes)
    return {name: fs.contents(DATA)[DATA / name] for name in _NAMES}


_FILES = _sound_files()


def seeds():
    for choice, name in enumerate(_NAMES):
        yield bytes([choice, 0]) + _FILES[name]
    yield b"\0\1" + _BETWEEN_FRAMES.join(map(msgpack.packb, ([2, {"a": 1}], *_COMMITS)))
    yield b"\1\1" + _FILES["ledger.synced"][8:]


def check(data):
    (choice, repair), data = split(data, 2)
    if repair % 2:
        data = b"".join(map(framed, data.split(_BETWEEN_FRAMES)))
    fs = MemoryFileSystem()
    for name, contents in (_FILES | {pick(_NAMES, choice): data}).items():
        fs.put(DATA / name, contents)
    before = fs.contents(DATA)
    try:
        directory = DataDirectory(fs, DATA)
        directory.ledger_values()
    except StorageError:
        assert before.items() <= fs.contents(DATA).items()
        return
    ledger = Ledger(fs, DATA / "ledger", create=False)
    assert all(isinstance(key, str) for key in ledger.values())
    ledger.commit({"later": 1})
    assert repr(directory.ledger_values()) == repr(ledger.values())  # NaN is not equal to itself.
