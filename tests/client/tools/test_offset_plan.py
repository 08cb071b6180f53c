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
