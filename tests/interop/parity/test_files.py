"""The files of a running broker, as both dump-log tools read them."""

import re

from interop.parity.scenario import scenario
from interop.parity.tools import OurTools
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
