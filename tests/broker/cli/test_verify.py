import pytest

from cordwood.cli.verify import main, verify_directory
from support.logs import segment_files
from support.world import DATA, World


@pytest.fixture
async def world():
    async with World() as world:
        await world.create("events", {"segment.bytes": 100}, partitions=2)
        for _ in range(3):
            await world.produce("events", (b"k", b"v"))
        yield world


def verify(world, fs, repair=False):
    return verify_directory(fs, world.clock, DATA, repair=repair)


async def test_a_torn_tail_is_not_damage_and_is_left_to_the_broker(world):
    fs = world.fs.after_kill()
    path, data = list(segment_files(fs).items())[-1]
    fs.put(path, data + data[:40])
    files = fs.contents()
    assert verify(world, fs, repair=True) == (2, [], [], [])
    assert fs.contents() == files


async def test_what_precedes_the_start_is_not_missed(world):
    with world.fs.stalled(lambda call: call.kind == "create"):
        await world.delete_records("events", 2)
        fs = world.fs.after_kill()
    fs.put(next(iter(segment_files(fs))), None)
    assert verify(world, fs).is_sound


async def test_a_missing_folder_is_reported_and_not_made_anew(world):
    fs = world.fs.after_kill()
    fs.put(DATA / "events-0", None)
    [problem] = verify(world, fs, repair=True).problems
    assert problem.startswith("/data/events-0 is missing")
    assert not fs.exists(DATA / "events-0")


async def test_a_damaged_ledger_is_only_reported_until_it_is_repaired_before_any_log(world):
    fs = world.fs.after_kill()
    fs.put(DATA / "ledger", b"garbled")
    fs.put(next(iter(segment_files(fs))), b"garbled")
    files = fs.contents()
    report = verify(world, fs)
    assert report.problems[0].startswith("/data/ledger is missing or damaged")
    assert [finding.repaired for finding in report.findings] == [False]
    assert fs.contents() == files
    report = verify(world, fs, repair=True)
    assert report.notes[0].startswith("The ledger was rebuilt")
    assert [finding.repaired for finding in report.findings] == [True]
    assert list(fs.contents().values()).count(b"garbled") == 2


async def test_a_partition_that_cannot_be_read_does_not_hide_the_others(world):
    fs = world.fs.after_kill()
    fs.fail(lambda call: call.path == DATA / "events-0" / "log.synced", times=None)
    report = verify(world, fs)
    assert (report.partitions, report.is_sound) == (2, False)
    assert report.problems[0].startswith("Cannot read /data/events-0")


@pytest.mark.parametrize("name", ["", "nowhere"])
def test_a_directory_that_is_not_a_brokers_is_left_alone(tmp_path, capsys, name):
    assert main([str(tmp_path / name), "--repair"]) == 1
    assert "has no meta.properties" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())
