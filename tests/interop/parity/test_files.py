"""The files of a running broker, as both dump-log tools read them."""

import re
import shutil

from interop.parity.groups import Group
from interop.parity.scenario import scenario
from interop.parity.tools import OurTools
from support.transactions import Transactor
from support.waiting import eventually


def dump(side, tools, path, *flags):
    """Kafka's tool must find nothing wrong, and ours must print the same."""
    arguments = ["--files", str(path), *flags]
    result = tools.run("dump-log", *arguments)
    assert result.status == 0, result
    assert not re.search(
        "[Mm]ismatch|invalid|out of order|isvalid: false|Exception", result.out + result.err
    ), result
    assert OurTools().run("dump-log", arguments, "")[:2] == result[:2]
    return result.out.replace(str(side.broker.data_dir), "DIR")


def closed_segment(topic):
    """Its log, offset index and time index. Cordwood writes the last two at its next checkpoint."""
    paths = [topic.directory / f"{0:020}.{kind}" for kind in ("log", "index", "timeindex")]
    eventually(lambda: all(path.exists() and path.stat().st_size for path in paths))
    return paths


@scenario(tools="java")
def test_a_segment_and_its_indexes(side, tools):
    topic = side.topic({"index.interval.bytes": 200})
    for number in range(20):
        at = topic.clock + number - 7 * (number % 3)
        topic.write(
            f"k{number}=value", "null=null", at=at, headers=[("h", b"1")], producer=(7, 0, 2 * number)
        )
    topic.roll("end=1")
    side.settle()
    log, index, time_index = closed_segment(topic)
    assert side.same(dump(side, tools, log, "--print-data-log")).count("isvalid: true") == 20
    assert side.same(dump(side, tools, index)).count("position: ") == 6
    assert side.same(dump(side, tools, time_index)).count("timestamp: ") > 3
    assert "passed sanity check" in dump(side, tools, index, "--index-sanity-check")


@scenario(tools="java")
def test_a_compacted_segment_and_its_indexes(side, tools):
    topic = side.topic({"index.interval.bytes": 100, "segment.ms": 1000})
    topic.write("gone=0", at=side.now, producer=(7, 0, 0))
    for number, codec in enumerate(["none", "gzip", "snappy", "lz4", "zstd"]):
        topic.write("gone=1", f"{codec}=kept", f"dead-{codec}=null", at=side.now + number, codec=codec)
    topic.write("end=1", at=side.now + 2000)
    topic.compact()
    side.settle()
    log, index, time_index = closed_segment(topic)
    printed = dump(side, tools, log, "--print-data-log")
    side.same(re.sub(r"(position: |size: |crc: |OptionalLong\[)\d+", r"\1", printed))
    assert (printed.count("isvalid: true"), printed.count("payload: kept"), printed.count("count: 0")) == (
        6,
        5,
        1,
    )
    assert printed.count("OptionalLong[") == 5
    dump(side, tools, index, "--verify-index-only")
    assert f"timestamp: {side.now + 4} offset: 15" in dump(side, tools, time_index)


def coordinators_at_work(side, tools):
    topic = side.topic()
    Group(side).join(topic).commit(topic, 3, "caf\u00e9")
    (gone := Group(side)).commit(topic, 1)
    tools.run("consumer-groups", "--delete", "--group", gone.name)
    producer = Transactor(side.wire, side.name())
    assert (producer.init(), producer.add((topic.name, 0)), producer.commit()) == (0, [0], 0)
    eventually(lambda: producer.state() == "CompleteCommit")


@scenario(tools="java", alone=True)
def test_both_tools_decode_the_coordinators_records_alike(side, tools):
    with side.unrecorded():
        coordinators_at_work(side, tools)
    for name, decoder, formatters, sign in (
        ("__consumer_offsets", "offsets", ("Offsets", "GroupMetadata"), '"assignedPartitions":[{'),
        ("__transaction_state", "transaction-log", ("TransactionLog",), '"partitionIds":[0]'),
    ):
        logs = side.broker.data_dir.glob(f"{name}-*/*.log")
        newest = max(logs, key=lambda log: (log.stat().st_size > 0, log.stat().st_mtime_ns))
        copy = shutil.copy(newest, side.broker.data_dir.parent)  # The broker goes on writing.
        flags = ["--files", str(copy), f"--{decoder}-decoder"]
        dumps = (tools.run("dump-log", *flags), OurTools().run("dump-log", flags, ""))
        theirs, ours = ([line for line in each.out.splitlines() if side.prefix in line] for each in dumps)
        assert ours == theirs and sign in "".join(ours)
        if side.broker.is_kafka:
            continue  # Our console consumer speaks only to Cordwood.
        index = newest.parent.name.rpartition("-")[2]
        first = re.search(r"offset: (\d+)", ours[0])[1]
        count = len(ours)
        for formatter in formatters:
            flags = f"--topic {name} --partition {index} --offset {first} --max-messages {count}".split()
            flags += ["--formatter", f"org.apache.kafka.tools.consumer.{formatter}MessageFormatter"]
            theirs = tools.run("console-consumer", *flags)
            ours = OurTools().run("console-consumer", ["--bootstrap-server", side.broker.address, *flags], "")
            assert ours[:2] == theirs[:2] and '"version":' in ours.out
