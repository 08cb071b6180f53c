import msgpack
import pytest

from cordwood_client.consumer.fetch_reply import unpack_fetch_reply

ROWS = ((7, 1, b"k", b"v" * 300, (("h", None),), 0, 0), (9, 2, None, None, (), 0, 0))
FAILED = {"topic": "b", "error": "OFFSET_OUT_OF_RANGE", "message": "No."}
PAYLOAD = msgpack.packb({"partitions": [{"records": ROWS, "next_offset": 10}, FAILED, {"records": []}]})


def test_rows_are_counted_before_they_are_unpacked():
    full, failed, empty = unpack_fetch_reply(PAYLOAD)["partitions"]
    assert (len(full["records"]), full["next_offset"], len(empty["records"])) == (2, 10, 0)
    assert (tuple(full["records"]), failed, tuple(empty["records"])) == (ROWS, FAILED, ())


def test_a_failure_of_the_whole_request_reads_as_usual():
    assert unpack_fetch_reply(msgpack.packb(FAILED)) == FAILED


def test_a_reply_that_is_cut_short_is_refused_at_once():
    for size in range(len(PAYLOAD)):
        with pytest.raises(ValueError):
            unpack_fetch_reply(PAYLOAD[:size])
