"""The JSON of `delete-records`, and the CSV of `consumer-groups --from-file`."""

import contextlib
import json

from cordwood_client.errors import CordwoodError
from cordwood_client.properties import read_text
from cordwood_client.tools.offset_plan import parse_plan
from cordwood_client.tools.partition_files import parse_offsets
from targets.inputs import saved


def seeds():
    yield b'{"partitions": [{"topic": "t", "partition": 0, "offset": 5.0}], "version": 1}'
    yield b'\xef\xbb\xbft,0,5\r\n"u", 1 ,7\r\n'
    yield b"GROUP;TOPIC;PARTITION;OFFSET\ng;t;0;5\nother;t;0;6\n"


def check(data):
    try:
        text = read_text(saved(data))
    except CordwoodError:
        return
    offsets, plan = {}, {}
    with contextlib.suppress(CordwoodError):
        offsets = parse_offsets(text, "file")
    entries = [{**partition._asdict(), "offset": offset} for partition, offset in offsets.items()]
    assert parse_offsets(json.dumps({"partitions": entries}), "again") == offsets
    with contextlib.suppress(CordwoodError):
        plan = parse_plan(text, "file", "g")
    if plan:
        lines = (f"{topic},{index},{offset}" for (topic, index), offset in plan.items())
        assert parse_plan("\n".join(lines), "again", "g") == plan
