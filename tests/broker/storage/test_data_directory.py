import errno

import pytest

from cordwood.storage import DataDirectory, MetaProperties
from cordwood_client.errors import StorageError
from support.memory_fs import MemoryFileSystem
from support.world import DATA, World

IDENTITY = MetaProperties("cluster", 1, "directory", clustered=False)
META = DATA / "meta.properties"


@pytest.fixture
def fs():
    fs = MemoryFileSystem()
    directory = DataDirectory(fs, DATA)
    directory.open_ledger(IDENTITY)
    directory.log_directory("a.b-c", 2, "T" * 22)
    directory.release()
    return fs


def test_it_remembers_its_identity_and_its_folders(fs):
    directory = DataDirectory(fs, DATA)
    assert directory.identity == IDENTITY
    assert directory.folders() == [(DATA / "a.b-c-2", "a.b-c", 2, "T" * 22)]


def test_it_has_one_user_at_a_time(fs):
    first = DataDirectory(fs, DATA)
    with pytest.raises(StorageError, match="/data is in use by another broker"):
        DataDirectory(fs, DATA)
    first.release()
    assert DataDirectory(fs, DATA).identity == IDENTITY


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda meta: meta.replace(b"version=2", b"version=3"), "format version 3.*Upgrade Cordwood"),
        (lambda meta: meta.replace(b"version=2", b"version=?"), "is damaged"),
        (lambda meta: b"version=1\nnode.id=1\ncluster.id=x\n", "one of Kafka's log directories"),
        (lambda meta: b"", "is damaged"),
        (lambda meta: None, "holds a.b-c-2 but no meta.properties"),
    ],
    ids=["newer", "garbled", "kafka", "empty", "missing"],
)
def test_what_it_cannot_read_is_refused_untouched(fs, edit, message):
    fs.put(META, edit(fs.contents()[META]))
    fs.put(DATA / ".lock", None)
    files = fs.contents()
    with pytest.raises(StorageError, match=message):
        DataDirectory(fs, DATA)
    assert fs.contents() == files


def test_an_unusable_path_is_named(fs):
    with pytest.raises(StorageError, match=r"Cannot use /data/meta\.properties/x .*Not a directory"):
        DataDirectory(fs, META / "x")


async def test_a_parent_that_may_not_be_read_does_not_stop_the_first_start():
    world = World({"log.dirs": "/home/someone/data"})
    refused = world.fs.fail(lambda call: call[1:] == ("sync_directory", DATA.parent / "home"), errno.EACCES)
    async with world:
        assert refused


async def test_only_an_explicit_record_deletes_a_folder(fs):
    for name in ("a.b-c-2", "notes-to-delete", "backup"):
        fs.put(DATA / name / "file", name.encode())
    async with World(fs=fs):
        pass
    kept = {data.decode(): path.parent.name for path, data in fs.contents().items() if path.name == "file"}
    assert kept.pop("a.b-c-2").endswith("-stray")
    assert kept == {"notes-to-delete": "notes-to-delete", "backup": "backup"}
