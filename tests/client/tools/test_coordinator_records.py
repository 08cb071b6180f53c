from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cordwood_client.errors import InvalidRecord
from cordwood_client.tools.coordinator_records import GROUP, OFFSET, TRANSACTION, as_json, decode

KEY = b"\0\1" + b"\0\1g" + b"\0\1t" + (2).to_bytes(4)


def test_an_offset_as_kafka_0_11_wrote_it():
    value = b"\0\1" + (7).to_bytes(8) + b"\0\0" + (10).to_bytes(8) + (20).to_bytes(8)
    assert decode(OFFSET, KEY, value) == (
        {"group": "g", "topic": "t", "partition": 2},
        1,
        {"offset": 7, "metadata": "", "commitTimestamp": 10, "expireTimestamp": 20},
    )
    assert decode(GROUP, KEY, value) is None
    with pytest.raises(InvalidRecord, match="not one that a coordinator wrote"):
        decode(OFFSET, KEY, value[:-1])


@given(
    st.sampled_from([OFFSET, GROUP, TRANSACTION]),
    st.integers(0, 5),
    st.lists(st.sampled_from([0, 0, 0, 1, 1, 2, 127, 255]), min_size=20, max_size=80).map(bytes),
)
def test_any_bytes_are_decoded_or_refused(kind, version, body):
    with suppress(InvalidRecord):
        assert as_json(decode(kind, kind.type.to_bytes(2) + KEY[2:], version.to_bytes(2) + body).value)
