import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordwood_client.errors import InvalidConfig, InvalidRecord, InvalidRequest
from cordwood_client.model import Record, TopicPartition
from cordwood_client.tools.deserializers import deserializer_for
from cordwood_client.tools.get_offsets import parse_rules
from cordwood_client.tools.input_lines import lines_of
from cordwood_client.tools.line_format import LineReader, RecordFormatter
from cordwood_client.tools.partition_files import parse_offsets

STREAM = b"\xef\xbb\xbfone\r\n\n\xef\xbb\xbftwo\rhalves\xff\r\r\nlast"
KEYED = {"parse.key": "true", "key.separator": ":"}


@given(st.sets(st.integers(1, len(STREAM) - 1)))
def test_lines_do_not_depend_on_where_the_stream_is_cut(cuts):
    edges = [0, *sorted(cuts), len(STREAM)]
    chunks = map(STREAM.__getitem__, map(slice, edges, edges[1:]))
    lines = [line for group in lines_of(chunks) for line in group]
    assert lines == [b"one", b"", b"\xef\xbb\xbftwo", b"halves\xff", b"", b"last"]


@pytest.mark.parametrize(
    ("properties", "line", "record"),
    [
        ({}, b"a\tb", (None, b"a\tb", None)),
        (KEYED, b"a:b:c", (b"a", b"b:c", None)),
        (KEYED | {"null.marker": "NIL"}, b"a:null", (b"a", b"null", None)),
        (KEYED | {"null.marker": "NIL"}, b"b:", (b"b", b"", None)),
        (KEYED | {"null.marker": "NIL"}, b"NIL:NIL", (None, None, None)),
        (KEYED | {"ignore.error": "true"}, b"plain", (None, b"plain", None)),
        (
            {"parse.key": "true", "parse.headers": "TRUE"},
            b"h:1,i:\tk\tv",
            (b"k", b"v", [("h", b"1"), ("i", b"")]),
        ),
    ],
)
def test_reading_a_line(properties, line, record):
    assert LineReader.from_properties(properties).parse(line, 1) == record


@pytest.mark.parametrize(
    ("separator", "headers"),
    [
        (r"\|", b"a:1|b:2|"),
        ("|", b"a:1|b:2"),
        ("||", b"a:1||b:2"),
        (r"(,|;)\s*", b"a:1; b:2"),
        ("((", b"a:1((b:2"),
    ],
)
def test_the_headers_separator_is_a_regular_expression_where_it_can_be(separator, headers):
    reader = LineReader.from_properties({"parse.headers": "true", "headers.separator": separator})
    assert reader.parse(headers + b"\tv", 1).headers == [("a", b"1"), ("b", b"2")]


def test_a_property_of_another_tool_or_of_a_plug_in_gets_a_notice(capsys):
    assert (
        RecordFormatter.from_properties({"parse.key": "true", "schema.registry.url": "u"})
        == RecordFormatter()
    )
    assert capsys.readouterr().err.endswith(": parse.key, schema.registry.url.\n")


def test_a_missing_separator_names_the_line():
    with pytest.raises(InvalidRecord, match="No key separator found on line number 7: 'plain'"):
        LineReader.from_properties(KEYED).parse(b"plain", 7)


@pytest.mark.parametrize(
    ("properties", "message"),
    [
        ({"parse.keys": "true"}, "Did you mean 'parse.key'"),
        ({"parse.key": "yes"}, "true or false"),
        (KEYED | {"key.separator": ""}, "key.separator is empty"),
        (KEYED | {"null.marker": ":"}, "may not be equal"),
    ],
)
def test_bad_reader_properties(properties, message):
    with pytest.raises(InvalidConfig, match=message):
        LineReader.from_properties(properties)


def test_fields_print_in_kafkas_order():
    record = Record("t", 2, 5, 1000, b"k", None, (("h", b"1"), ("i", None)), 1, 3)
    everything = {name: "true" for name in RecordFormatter.names() if name.startswith("print.")}
    assert RecordFormatter.from_properties(everything).format(record) == (
        b"LogAppendTime:1000\tPartition:2\tOffset:5\tDelivery:NOT_PRESENT\tEpoch:3\th:1,i:null\tk\tnull\n"
    )
    assert RecordFormatter.from_properties({"null.literal": "NIL"}).format(record) == b"NIL\n"


@pytest.mark.parametrize(
    ("kind", "layout", "number", "text"),
    [
        ("Long", ">q", -5, b"-5"),
        ("Float", ">f", 0.1, b"0.1"),
        ("Double", ">d", 100.0, b"100.0"),
        ("Double", ">d", 1e7, b"1.0E7"),
        ("Double", ">d", -1.5e-4, b"-1.5E-4"),
        ("Double", ">d", float("inf"), b"Infinity"),
    ],
)
def test_numbers_print_as_in_java(kind, layout, number, text):
    deserialize = deserializer_for(f"org.apache.kafka.common.serialization.{kind}Deserializer")
    assert deserialize(struct.pack(layout, number)) == text


def test_partition_ranges_exclude_their_end():
    rules = parse_rules("a:1-3,b.*:2-,c:-1,:4")
    covered = {
        topic: [n for n in range(5) if any(rule.covers(TopicPartition(topic, n)) for rule in rules)]
        for topic in ("a", "bb", "c")
    }
    assert covered == {"a": [1, 2, 4], "bb": [2, 3, 4], "c": [0, 4]}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"partitions": [\n{"topic": "t",}]}', "f, line 2, column"),
        ("[]", 'no list of "partitions"'),
        ('{"partitions": [], "version": 2}', "version"),
        ('{"partitions": [{"topic": "t", "partition": 0}]}', 'entry 1: "offset" must be a whole number'),
        ('{"partitions": [{"topic": "t", "partition": 0, "offset": true}]}', "whole number"),
        ('{"partitions": [{"topic": "t", "partition": 0, "offset": 1, "offset": 9}]}', "given twice"),
        ('{"partitions": [%s, %s]}' % (('{"topic": "t", "partition": 0, "offset": 1}',) * 2), "duplicate"),
    ],
)
def test_a_doubtful_offsets_file_is_refused(text, message):
    with pytest.raises(InvalidRequest, match=message):
        parse_offsets(text, "f")
