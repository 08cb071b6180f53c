"""A data directory of each released format opens whole."""

import json
import runpy
import shutil
from pathlib import Path

import pytest

from cordwood.cli.verify import verify_directory
from cordwood.platform import LocalFileSystem
from cordwood.service.access import ANONYMOUS
from cordwood.storage.data_directory import FORMAT_VERSION
from support.world import World

FIXTURES = Path(__file__).parents[2] / "fixtures"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
async def test_it_opens_whole(version, tmp_path, caplog):
    fixture = FIXTURES / f"format-{version}"
    describe = runpy.run_path(fixture / "make.py")["describe"]
    expected = json.loads((fixture / "expected.json").read_text())
    data = shutil.copytree(fixture / "data", tmp_path / "data")
    # The manual clock stands where it stood when the directory was made.
    async with World({"log.dirs": data}, fs=LocalFileSystem()) as world:
        await world.settle()
        assert await describe(world) == expected
        retry = {"producer_id": 0, "producer_epoch": 0, "base_sequence": 6}
        assert await world.produce("trimmed.v1", (b"k", b"3"), (b"l", b""), **retry) == 6
        assert await world.service.writes.new_producer_id(ANONYMOUS) > 0
        await world.clean("table")
        assert [record.key for record in await world.read("table")] == [b"c", b"d", b"e", b"b", b"a"]
    # A state that could not be read would be rebuilt from the segments, and hide a change of format.
    assert not [record.message for record in caplog.records if record.levelname != "INFO"]
    assert verify_directory(world.fs, world.clock, data, repair=False).is_sound
    assert f"cordwood.format.version={FORMAT_VERSION}\n" in (data / "meta.properties").read_text()
