import struct
import subprocess
import sys

import pytest

from cordwood.cli.dump_log import main
from cordwood.records import (
    BatchDecision,
    Codec,
    KeyMap,
    SegmentSummary,
    compact_batches,
    index_batches,
    read_header,
)
from support import kafka_definitions
from support.kafka import run_tool
from support.programs import require
from support.record_batches import altered, batch, compaction_rules, flipped, marker

FIRST = batch(100, (b"k", b"v1", 5, [("a", b""), ("b", None)]), (None, b"\xff", 6))
SECOND = batch(
    105,
    (b"k", None, 9),
    codec=Codec.LZ4,
    producer_id=7,
    producer_epoch=1,
    base_sequence=4,
    transactional=True,
)
DATA = FIRST + SECOND + marker(106)


def write_segment(directory, data):
    path = directory / f"{100:020}.log"
    _, offsets, times = index_batches(data, 100, 1, SegmentSummary.empty(100))
    for suffix, content in ((".log", data), (".index", offsets), (".timeindex", times)):
        path.with_suffix(suffix).write_bytes(content)
    return path


@pytest.fixture
def log(tmp_path):
    return write_segment(tmp_path, DATA)


@pytest.fixture
def dump(capsys):
    def run(path, *flags):
        try:
            status = main(["--files", str(path), *flags])
        except SystemExit as stop:
            status = stop.code
        out, err = capsys.readouterr()
        return status, out.splitlines(), err.splitlines()

    return run


def test_batches(log, dump):
    status, out, err = dump(log)
    assert (status, err, len(out)) == (0, [], 5)
    assert out[:3] == [
        f"Dumping {log}",
        "Log starting offset: 100",
        "baseOffset: 100 lastOffset: 101 count: 2 baseSequence: -1 lastSequence: -1 producerId: -1 "
        "producerEpoch: -1 partitionLeaderEpoch: 0 isTransactional: false isControl: false "
        "deleteHorizonMs: OptionalLong.empty position: 0 CreateTime: 6 size: 85 magic: 2 "
        f"compresscodec: none crc: {read_header(FIRST).crc} isvalid: true",
    ]


def test_records_and_gaps(log, dump):
    status, out, err = dump(log, "--print-data-log")
    assert [line for line in out if line.startswith("|")] == [
        "| offset: 100 CreateTime: 5 keySize: 1 valueSize: 2 sequence: -1 headerKeys: [a,b] "
        "key: k payload: v1",
        "| offset: 101 CreateTime: 6 keySize: -1 valueSize: 1 sequence: -1 headerKeys: [] payload: \ufffd",
        "| offset: 105 CreateTime: 9 keySize: 1 valueSize: -1 sequence: 4 headerKeys: [] key: k",
        "| offset: 106 CreateTime: 1000000 keySize: 4 valueSize: 6 sequence: -1 headerKeys: [] "
        "endTxnMarker: COMMIT coordinatorEpoch: 3",
    ]
    assert (status, err) == (0, [f"Non-consecutive offsets in {log}", "  101 is followed by 105"])
    assert dump(log, "--deep-iteration")[1][3].endswith("headerKeys: [a,b]")
    assert dump(log, "--print-data-log", "--skip-record-metadata")[1][3] == "| key: k payload: v1"


def test_horizons_bad_checksums_and_a_torn_tail(log, dump):
    log.write_bytes(flipped(altered(FIRST, attributes=0x48), -2) + SECOND[:-1])
    _, out, _ = dump(log)
    assert "deleteHorizonMs: OptionalLong[5] position: 0 LogAppendTime: 6" in out[2]
    assert out[2].endswith("isvalid: false")
    assert out[3:] == [f"Found {len(SECOND) - 1} invalid bytes at the end of {log.name}"]


def test_an_unreadable_batch_does_not_hide_the_rest(log, dump):
    log.write_bytes(flipped(DATA, 61, 0x40))
    status, out, err = dump(log, "--deep-iteration")
    assert status == 1 and "position 0" in err[0] and "endTxnMarker" in out[-1]


def test_max_bytes(log, dump):
    assert dump(log, "--max-bytes", "150")[1] == dump(log)[1][:3]


@pytest.mark.parametrize("preallocated", [0, 24 * 1000])
@pytest.mark.parametrize(
    ("suffix", "lines"),
    [
        (".index", ["offset: 105 position: 85", f"offset: 106 position: {85 + len(SECOND)}"]),
        (".timeindex", ["timestamp: 9 offset: 105", "timestamp: 1000000 offset: 106"]),
    ],
)
def test_indexes(log, dump, suffix, lines, preallocated):
    index = log.with_suffix(suffix)
    index.write_bytes(index.read_bytes() + bytes(preallocated))
    assert dump(index) == (0, [f"Dumping {index}", *lines], [])
    assert dump(index, "--verify-index-only") == (0, [f"Dumping {index}"], [])
    index.write_bytes(bytes(preallocated))
    assert dump(index)[1][1:] == [f"{index} is empty."]


def test_indexes_that_disagree_with_the_log(log, dump):
    index, times = log.with_suffix(".index"), log.with_suffix(".timeindex")
    index.write_bytes(struct.pack(">ii", 3, 85))
    times.write_bytes(struct.pack(">qi", 8, 5))
    status, _, err = dump(f"{index},{times}")
    assert status == 1
    assert err == [
        f"Mismatches in :{index}",
        "  Index offset: 103, log offset: 105",
        f"Found timestamp mismatch in :{times}",
        "  Index timestamp: 8, log timestamp: 9",
    ]


def test_an_entry_may_stand_for_a_run_of_batches(log, dump):
    log.with_suffix(".index").write_bytes(struct.pack(">ii", 6, 85))
    assert dump(log.with_suffix(".index"))[0] == 0


@pytest.mark.parametrize(("tail", "cause"), [(b"\1", "inside an entry"), (b"\0\0\0\1" * 2, "out of order")])
def test_sanity_check(log, dump, tail, cause):
    index = log.with_suffix(".index")
    assert dump(index, "--index-sanity-check")[1][1:] == [f"{index} passed sanity check."]
    index.write_bytes(index.read_bytes() + tail)
    status, _, err = dump(index, "--index-sanity-check")
    assert status == 1 and cause in err[0]


@pytest.mark.parametrize(
    ("name", "flags", "cause"),
    [
        ("5.log", [], "No such file"),
        ("copy.log", [], "base offset"),
        ("5.snapshot", [], "Give a .log"),
        ("5.log", ["--key-decoder-class", "com.example.Avro"], "com.example.Avro"),
    ],
)
def test_bad_input_gets_one_line(tmp_path, dump, name, flags, cause):
    status, out, (line,) = dump(tmp_path / name, *flags)
    assert (status, out) == (1, []) and cause in line


def test_a_closed_pipe_ends_quietly(log):
    log.write_bytes(FIRST * 5000)
    program = "import sys; from cordwood.cli.dump_log import main; sys.exit(main(sys.argv[1:]))"
    command = [sys.executable, "-c", program, "--files", log]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.readline()
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 0)


@pytest.mark.parametrize("flags", [["--print-data-log"], ["--print-data-log", "--skip-record-metadata"]])
def test_kafkas_tool_prints_the_same_of_a_compacted_segment(tmp_path, dump, flags):
    require("java", "mvn")
    # Oldest, since Kafka's tool cannot confirm a time entry that points at an emptied batch.
    data = batch(100, (b"old", b"1", 1))
    for codec in Codec:
        records = (b"old", b"2", 5), (codec.name, None, 6), (b"%d" % codec, "x" * 70_000, 7, [("h", None)])
        data += batch(101 + 3 * codec, *records, codec=codec, producer_id=3, base_sequence=3 * codec)
    data += marker(116)
    key_map = KeyMap(0, 100)
    key_map.add(data)
    rules = compaction_rules(keep_headers=frozenset({100}))
    data = compact_batches(data, key_map, rules, lambda *_: BatchDecision.SPENT).data
    log = write_segment(tmp_path, data + data[:30])
    files = ",".join(str(log.with_suffix(suffix)) for suffix in (".log", ".index", ".timeindex"))
    theirs = run_tool("dump-log", "--files", files, *flags)
    assert theirs.stdout.count("isvalid: true") == 7 and "ismatch" not in theirs.stderr
    assert dump(files, *flags)[:2] == (0, theirs.stdout.splitlines())


@pytest.mark.parametrize("java_class", kafka_definitions.listed("decoder"))
def test_every_decoder_of_kafka_is_taken(tmp_path, dump, java_class):
    (tmp_path / "0.log").touch()
    assert dump(tmp_path / "0.log", "--value-decoder-class", java_class)[::2] == (0, [])
