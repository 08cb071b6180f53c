"""The CSV of `consumer-groups --from-file`, as `--export` prints it or a spreadsheet saves it."""

import csv
import io
import re
from collections.abc import Iterator

from cordwood_client.errors import InvalidRequest
from cordwood_client.model import TopicPartition

_FORM = "[group,]topic,partition,offset"
_BETWEEN_NUMBERS = re.compile(r'([,;\t])[ "]*-?[0-9]+[ "]*\1[ "]*-?[0-9]')
"""Finds the separator, which a spreadsheet chooses by its language."""
_HEADINGS = re.compile(r"(group,)?topic,partition,(new.)?offset", re.IGNORECASE)
_TOPIC = re.compile(r"[A-Za-z0-9._-]+")
_NUMBER = re.compile(r"-?[0-9]{1,19}")


def parse_plan(text: str, source: str, group_id: str) -> dict[TopicPartition, int]:
    """The offsets for one group. Lines have the group in front if the file covers several."""
    plan: dict[TopicPartition, int] = {}
    width = None
    for number, row in _rows(text, source):
        cells = [cell.strip() for cell in row]
        if width is None and _HEADINGS.fullmatch(",".join(cells)):
            continue
        width = width or len(cells)
        if flaw := _flaw(cells, width):
            raise InvalidRequest(f"Line {number} of {source} must be {_FORM}, but {flaw}.")
        if width == 3 or group_id in (row[0], cells[0]):
            partition, offset = TopicPartition(cells[-3], int(cells[-2])), int(cells[-1])
            if plan.setdefault(partition, offset) != offset:
                raise InvalidRequest(
                    f"Line {number} of {source} gives {partition} a second offset. Keep one."
                )
    if width is None:
        raise InvalidRequest(f"{source} has no offsets. Give lines of {_FORM}.")
    return plan


def _flaw(cells: list[str], width: int) -> str | None:
    if len(cells) not in (3, 4):
        return f"it has {len(cells)} column(s)"
    # Otherwise `t,0,1,500` would pass as a line for a group called t.
    if len(cells) != width:
        return f"it has {len(cells)} columns, and the first line has {width}"
    if not _TOPIC.fullmatch(cells[-3]):
        return f"{cells[-3][:40]!r} is not a topic's name"
    wrong = (cell for cell in cells[-2:] if not _NUMBER.fullmatch(cell))
    return next((f"{cell[:40]!r} is not a whole number in plain digits" for cell in wrong), None)


def _rows(text: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Each row with its line number, leaving out the empty rows and columns that spreadsheets add."""
    found = _BETWEEN_NUMBERS.search(text)
    separator = found[1] if found else ","
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    try:
        for row in reader:
            while row and not row[-1].strip():
                row.pop()
            if row:
                yield reader.line_num, row
    except csv.Error as error:
        raise InvalidRequest(f"Line {reader.line_num} of {source} is not valid CSV: {error}.") from None
