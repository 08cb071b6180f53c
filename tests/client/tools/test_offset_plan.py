import pytest

from cordwood_client.errors import InvalidRequest
from cordwood_client.tools.offset_plan import parse_plan


def test_only_the_lines_of_the_group_count():
    text = 'other,t,0,1\n"a;1;2,\n",t,0,2\n g ,t,1,3\n'
    assert parse_plan(text, "f", "a;1;2,\n") == {("t", 0): 2}
    assert parse_plan(text, "f", "g") == {("t", 1): 3}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("t,1,1,500", "4 columns, and the first line has 3"),
        ("t,1,1.5E+04", r"'1.5E\+04' is not a whole number"),
        ("t,1," + "9" * 5000, "is not a whole number"),
        ("\x1b[32mt,1,5", r"'\\x1b\[32mt' is not a topic's name"),
        ("t,1", "2 column"),
        ("t,0,6", "a second offset"),
        ("t,1," + "x" * 200_000, "not valid CSV"),
    ],
    ids=range(7),
)
def test_doubt_is_refused_with_its_line(line, cause):
    with pytest.raises(InvalidRequest, match=f"^Line 3 of f .*{cause}"):
        parse_plan(f"t,0,5\n\n{line}\n", "f", "g")


@pytest.mark.parametrize(
    "text",
    [
        "sep=;\r\nt;0;5\r\nu;1;7\r\n",
        '"sep=|"\nt|0|5\nu|1|7',
        ",t,,0,5\n,u,,1,7\n",
        "Offsets to go back to\n\nt,0,5\nu,1,7\n",
        "Offsets, as agreed,,\nt,0,5.0\nu,1,7.0\n",
        "Who, what, when\nOffset;Topic;Partition\n5;t;0\n7;u;1\n",
        "partition\ttopic\tNEW-OFFSET\tnote\tGroup ID\n0\tt\t5\t\tg\n1\tu\t7\tlate\tg\n0\tt\t9\t\tother\n",
    ],
)
def test_a_sheet_gives_the_same_plan_as_an_export(text):
    assert parse_plan(text, "f", "g") == {("t", 0): 5, ("u", 1): 7}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("topic,position,partition\nt,5,0\n", "Line 1 .* 'position' is not a whole number"),
        ("sep=;\ntopic;partition;offset;new-offset\nt;0;1;2\n", "Line 2 .* two columns for the offset"),
        ("topic,partition,offset\nt,0,1,500\n", "Line 2 .* 4 columns, and the headings name 3"),
        ("billing,t,0,5\n", "no offsets for the group 'g', only for 'billing'"),
    ],
)
def test_a_sheet_that_could_be_misread_is_refused(text, cause):
    with pytest.raises(InvalidRequest, match=cause):
        parse_plan(text, "f", "g")
