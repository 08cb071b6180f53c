"""The CSV of `consumer-groups --from-file`, as `--export` prints it or a spreadsheet saves it."""

import csv
import io
import re

from cordwood_client.errors import InvalidRequest
from cordwood_client.model import TopicPartition

_FORM = "[group,]topic,partition,offset"
_SEPARATORS = ",;\t|"
_DECLARED = re.compile(r'\s*"?sep=([^\w"\r\n])"?\1*[ \t]*(?=[\r\n])', re.IGNORECASE)
"""The first line by which Excel is told the separator."""
_BETWEEN_NUMBERS = re.compile(rf'([{_SEPARATORS}])[ "]*-?[0-9]+(?:\.0)?[ "]*\1[ "]*-?[0-9]')
"""Finds the separator, which a spreadsheet chooses by its language."""
_BESIDE_HEADING = re.compile(
    rf'\bpartition[ "]*([{_SEPARATORS}])|([{_SEPARATORS}])[ "]*partition\b', re.IGNORECASE
)
_HEADINGS = {"group": "group", "groupid": "group", "topic": "topic", "partition": "partition"}
_HEADINGS |= {"offset": "offset", "newoffset": "offset"}
_TOPIC = re.compile(r"[A-Za-z0-9._-]+")
_NUMBER = re.compile(r"-?[0-9]{1,19}(?:\.0)?")

Rows = list[tuple[int, list[str]]]
"""Each with its line number."""


class GroupNotInPlan(InvalidRequest):
    """The file has lines, and all are for other groups."""


def parse_plan(text: str, source: str, group_id: str) -> dict[TopicPartition, int]:
    """The offsets for one group. Lines have the group in front if the file covers several."""
    plan: dict[TopicPartition, int] = {}
    rows = _table(_rows(text, source), source)
    if not rows:
        raise InvalidRequest(f"{source} has no offsets. Give lines of {_FORM}.")
    width = len(rows[0][1])
    for number, row in rows:
        cells = [cell.strip() for cell in row]
        if flaw := _flaw(cells, width):
            raise InvalidRequest(f"Line {number} of {source} must be {_FORM}, but {flaw}.")
        if width == 3 or group_id in (row[0], cells[0]):
            index, offset = (int(cell.removesuffix(".0")) for cell in cells[-2:])
            if plan.setdefault(partition := TopicPartition(cells[-3], index), offset) != offset:
                raise InvalidRequest(
                    f"Line {number} of {source} gives {partition} a second offset. Keep one."
                )
    if not plan:
        others = sorted({repr(row[0].strip()[:100]) for _, row in rows})
        raise GroupNotInPlan(
            f"{source} has no offsets for the group {group_id!r}, only for "
            f"{', '.join(others[:5])}{' and more' if others[5:] else ''}."
        )
    return plan


def _table(rows: Rows, source: str) -> Rows:
    """The rows below any title and headings, with their cells in the order of `--export`."""
    start = next((at for at, (_, row) in enumerate(rows) if not _is_text(row)), len(rows))
    for at, (number, row) in enumerate(rows[:start]):
        names = [_HEADINGS.get(re.sub(r"[\W_]", "", cell.lower())) for cell in row]
        if {"topic", "partition", "offset"}.issubset(names):
            return _by_headings(names, number, rows[at + 1 :], source)
    # Three cells may be headings that we do not know, in an order that we do not expect: no title, then.
    return rows[next((at for at, (_, row) in enumerate(rows[:start]) if len(row) >= 3), start) :]


def _is_text(row: list[str]) -> bool:
    return not any(_NUMBER.fullmatch(cell.strip()) for cell in row)


def _by_headings(names: list[str | None], line: int, rows: Rows, source: str) -> Rows:
    order = [name for name in ("group", "topic", "partition", "offset") if name in names]
    for name in order:
        if names.count(name) > 1:
            raise InvalidRequest(f"Line {line} of {source} has two columns for the {name}. Keep one.")
    for number, row in rows:
        if len(row) > len(names):
            raise InvalidRequest(
                f"Line {number} of {source} has {len(row)} columns, and the headings name {len(names)}."
            )
        row += [""] * (len(names) - len(row))
    return [(number, [row[names.index(name)] for name in order]) for number, row in rows]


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


def _rows(text: str, source: str) -> Rows:
    """Without the empty rows and columns that spreadsheets add."""
    if declared := _DECLARED.match(text):
        separator, text = declared[1], re.sub(r"[^\r\n]", "", declared[0]) + text[declared.end() :]
    else:
        found = _BETWEEN_NUMBERS.search(text) or _BESIDE_HEADING.search(text)
        separator = next(filter(None, found.groups())) if found else ","
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=separator)
    rows = []
    try:
        for row in reader:
            while row and not row[-1].strip():
                row.pop()
            if row:
                rows.append((reader.line_num, row))
    except csv.Error as error:
        raise InvalidRequest(f"Line {reader.line_num} of {source} is not valid CSV: {error}.") from None
    used = {at for _, row in rows for at, cell in enumerate(row) if cell.strip()}
    return [(number, [cell for at, cell in enumerate(row) if at in used]) for number, row in rows]
