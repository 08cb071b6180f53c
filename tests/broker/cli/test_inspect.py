"""`cordwood inspect` on directories in the states that a crash or a careless copy leaves."""

import json
import os
import struct
import tracemalloc

import pytest

from cordwood.cli.inspect import main
from support.record_batches import batch, flipped

NOW = 1_900_000_000_000
AT = "--at=2030-03-17T17:46:40Z"
DAY = 86_400_000


def segment(root, name, *batches, folder="t-0"):
    base, _, suffix = str(name).partition(".")
    path = root / folder / f"{int(base):020}.log{suffix and '.' + suffix}"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(b"".join(batches))
    return path


def dated(offset, days_old=0, key=b"k", value=b"v"):
    return batch(offset, (key, value, NOW - days_old * DAY))


@pytest.fixture
def inspect(tmp_path, capsys):
    def run(*arguments, path=tmp_path):
        assert main([str(path), AT, "--json", *arguments]) == 0
        return json.loads(capsys.readouterr().out)

    return run


def partition(report):
    return report["topics"][0]["partitions"][0]


def test_kafkas_defaults_apply_until_config_says_otherwise_and_nothing_is_written(tmp_path, inspect, capsys):
    segment(tmp_path, 0, dated(0, 9), dated(1, 8))
    segment(tmp_path, 2, dated(2, 8), dated(3, 1))
    (tmp_path / "t-0" / f"{2:020}.index").write_bytes(bytes(4096))

    def files():
        return {path: (path.stat().st_mtime_ns, path.stat().st_size) for path in tmp_path.rglob("*")}

    before = files()
    assert inspect()["records_lost"] == 2
    assert inspect("--config=cordwood.mode=exact")["records_lost"] == 3
    assert inspect("--config=log.retention.hours=1")["records_lost"] == 4
    assert inspect("--config=retention.ms=30d", path=tmp_path / "t-0")["records_lost"] == 0
    assert inspect("--config=cleanup.policy=compact")["records_lost"] == 1
    assert inspect("--offset=2")["held_by"]["offset"] == 3
    assert inspect("--key=k")["records"] == 4
    assert files() == before

    assert main([str(tmp_path), AT]) == 0
    text = capsys.readouterr().out
    assert "retention.ms=604800000 (7d), unknown, and assumed from Kafka's default" in text
    assert "The real cleanup.policy, retention.ms, retention.bytes of t cannot be told" in text
    assert (
        "If the assumed settings are right:\nt: 2 of 4 records (140 bytes) would go at Kafka's next check"
        in text
    )
    assert "kafka-configs.sh" not in text


def compact_string(text):
    return b"\0" if text is None else bytes([len(text) + 1]) + text.encode()


def record(kind, *fields):
    return b"\1" + struct.pack(">BB", kind, 0) + b"".join(fields) + b"\0"


def setting(value):
    return record(4, b"\2", *map(compact_string, ("t", "retention.ms", value)))


ID = b"\1" * 16
TOPIC, REMOVAL = record(2, compact_string("t"), ID), record(9, ID)
BEGIN, END, ABORT = record(23), record(24), record(25)


@pytest.fixture
def described(tmp_path, inspect):
    """The report on an old record, given the values in the metadata log and an empty server.properties."""

    def run(values, *arguments, first=0, properties=""):
        segment(tmp_path, 0, dated(0, 9))
        batches = (batch(at, (None, value, NOW)) for at, value in enumerate(values, first))
        segment(tmp_path, first, *batches, folder="__cluster_metadata-0")
        (tmp_path / "server.properties").write_text(properties)
        return inspect(f"--server-properties={tmp_path / 'server.properties'}", *arguments)["topics"][0]

    return run


@pytest.mark.parametrize(
    ("values", "retention_ms"),
    [
        ([TOPIC, setting("-1")], -1),
        ([TOPIC, setting("-1"), setting(None)], 7 * DAY),
        ([TOPIC, setting("-1"), REMOVAL, TOPIC], 7 * DAY),
        ([TOPIC, BEGIN, setting("5"), END], 5),
        ([TOPIC, setting("-1"), BEGIN, setting("5"), ABORT], -1),
        ([TOPIC, setting("-1"), BEGIN, setting("5")], -1),
    ],
)
def test_the_metadata_log_is_replayed(described, values, retention_ms):
    report = described(values)
    assert (report["settings"]["retention.ms"]["value"], report["unknown_settings"]) == (retention_ms, [])


@pytest.mark.parametrize("flaw", ["gap", "short record", "newer format", "other id", "removed"])
def test_metadata_that_cannot_be_relied_on_leaves_the_settings_unknown(tmp_path, described, flaw):
    if flaw == "other id":
        (tmp_path / "t-0").mkdir()
        (tmp_path / "t-0" / "partition.metadata").write_text(f"version: 0\ntopic_id: {'B' * 22}")
    last = {"short record": setting("-1")[:7], "newer format": b"\2" + END[1:], "removed": REMOVAL}
    report = described([TOPIC, last.get(flaw, END)], first=5 * (flaw == "gap"))
    assert "retention.ms" in report["unknown_settings"]
    assert report["partitions"][0]["retention"]["command"] is None


def test_the_brokers_file_counts_and_a_trial_gets_no_advice(described):
    assert "retention.ms=1209600000" in described([TOPIC])["partitions"][0]["retention"]["command"]
    forever = "log.retention.hours=-1\nprocess.roles=broker\n"
    assert described([TOPIC], properties=forever)["due"]["records_lost"] == 0
    for trial in ("retention.ms=1h", "log.retention.hours=1"):
        report = described([TOPIC], f"--config={trial}", properties="log.retention.ms=-1")
        assert (report["due"]["records_lost"], report["partitions"][0]["retention"]["command"]) == (1, None)


def test_kafkas_internal_topics_are_left_out(tmp_path, inspect):
    for folder in ("t-0", "__share_group_state-0", "__transaction_state-0"):
        segment(tmp_path, 0, dated(0), folder=folder)
    assert [each["topic"] for each in inspect()["topics"]] == ["t"]


def test_checkpoints_give_the_start_and_the_clean_part(tmp_path, inspect):
    segment(tmp_path, 0, *(dated(offset, key=b"%d" % offset) for offset in range(6)))
    (tmp_path / "log-start-offset-checkpoint").write_text("0\n2\nother 0 1\nt 0 2\n")
    (tmp_path / "cleaner-offset-checkpoint").write_text("0\n1\nt 0 4\n")
    assert [partition(inspect())[name] for name in ("start_offset", "cleaned_to", "records")] == [2, 4, 4]
    assert inspect("--offset=1")["state"] == "removed"


@pytest.mark.parametrize(("unfinished", "records"), [(None, 2), (3, 2), (0, 4)])
def test_a_swap_counts_unless_its_round_was_cut_short(tmp_path, inspect, unfinished, records):
    segment(tmp_path, 0, dated(0), dated(1))
    segment(tmp_path, 2, dated(2))
    segment(tmp_path, 3, dated(3))
    segment(tmp_path, "0.swap", dated(2))
    segment(tmp_path, "9.deleted", dated(9))
    for stray in ("t-1.0123456789abcdef0123456789abcdef-delete", "__cluster_metadata-0"):
        segment(tmp_path, 0, dated(0), folder=stray)
    if unfinished is not None:
        segment(tmp_path, f"{unfinished}.cleaned", b"")
    [topic] = inspect()["topics"]
    assert (topic["records"], len(topic["partitions"])) == (records, 1)


@pytest.mark.parametrize("tail", [bytes(5000), dated(1)[:-3]])
def test_a_preallocated_or_torn_end_is_left_out(tmp_path, inspect, tail):
    segment(tmp_path, 0, dated(0), tail)
    assert partition(inspect())["end_offset"] == 1


def test_damage_is_reported_for_its_partition_alone(tmp_path, inspect):
    segment(tmp_path, 0, flipped(dated(0), 65), dated(1))
    segment(tmp_path, 0, dated(0), folder="t-1")
    damaged, sound = inspect()["topics"][0]["partitions"]
    assert "cannot be read at byte 0" in damaged["message"]
    assert sound["records"] == 1


def test_a_large_log_shows_progress_and_is_compacted_in_bounded_memory(tmp_path, capsys):
    segment(tmp_path, 0, *(dated(at, key=b"%d" % (at % 700), value=bytes(100_000)) for at in range(800)))
    segment(tmp_path, 800)
    tracemalloc.start()
    try:
        assert main([str(tmp_path), "--json", "--config=cleanup.policy=compact"]) == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    output = capsys.readouterr()
    assert json.loads(output.out)["records_lost"] == 100
    assert output.err.splitlines()[-1] == "Read 100% of 76.4 MiB"
    assert peak < 40 << 20


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--topic=order"], "Did you mean 'orders'"),
        (["--partition=7"], "no partition 7"),
        (["--offset=0"], "Name one with --topic"),
        (["--topic=t", "--offset=5"], "no offset 5"),
        (["--topic=t", "--group=g"], "no offset of group 'g'"),
        (["--config=retention.time=1"], "retention.ms"),
        (["--config=retention.hours=1"], "retention.ms"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, capsys, arguments, message):
    for folder in ("t-0", "orders-0"):
        segment(tmp_path, 0, dated(0), folder=folder)
    assert main([str(tmp_path), *arguments]) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line


@pytest.mark.parametrize(
    ("name", "message"), [(".", "no folder named TOPIC-PARTITION"), ("gone", "No such file")]
)
def test_a_wrong_directory_is_named(tmp_path, capsys, name, message):
    assert main([str(tmp_path / name)]) == 1
    assert message in capsys.readouterr().err


def test_no_segment_is_left_open(tmp_path, inspect):
    for offset in range(30):
        segment(tmp_path, offset, dated(offset))
    before = len(os.listdir("/dev/fd"))
    inspect()
    assert len(os.listdir("/dev/fd")) <= before
