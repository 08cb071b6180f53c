import contextlib
from random import Random

import pytest

from cordwood.platform import LocalFileSystem
from cordwood.platform.metering import BLOCK_BYTES, MeteredFileSystem, OverBudget
from support.disk_contents import du

DATA = Random(0).randbytes(20 * BLOCK_BYTES)


def write(fs, path, size):
    with contextlib.closing(fs.open(path, write=True)) as file:
        file.write(file.size(), DATA[:size])


def test_it_follows_du_through_every_kind_of_change(tmp_path):
    fs = MeteredFileSystem(LocalFileSystem())
    fs.make_directory(folder := tmp_path / "folder")
    write(fs, folder / "a", len(DATA))
    fs.measure(tmp_path)
    directories = fs.used_bytes - du(tmp_path)  # Some file systems charge nothing for them.

    def punch():
        with contextlib.closing(fs.open(folder / "a", write=True)) as file:
            file.punch_hole(0, 10 * BLOCK_BYTES + 5)
            file.write(0, b"header")

    def truncate():
        with contextlib.closing(fs.open(folder / "b", write=True)) as file:
            file.truncate(1)

    for change in (
        lambda: write(fs, folder / "b", 3 * BLOCK_BYTES + 1),
        punch,
        truncate,
        lambda: fs.rename(folder / "b", folder / "a"),
        lambda: fs.rename(folder, tmp_path / "moved"),
        lambda: fs.remove(tmp_path / "moved" / "a"),
    ):
        change()
        assert fs.used_bytes - directories == du(tmp_path)


def test_no_write_crosses_the_limit_unless_it_was_crossed_already(tmp_path):
    fs = MeteredFileSystem(LocalFileSystem())
    fs.measure(tmp_path)
    fs.limit_bytes = fs.used_bytes + 2 * BLOCK_BYTES
    write(fs, tmp_path / "a", 2 * BLOCK_BYTES)
    with pytest.raises(OverBudget):
        write(fs, tmp_path / "a", 1)
    assert (tmp_path / "a").stat().st_size == 2 * BLOCK_BYTES
    fs.limit_bytes -= 1
    write(fs, tmp_path / "a", 1)
