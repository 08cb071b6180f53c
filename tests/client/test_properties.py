import javaproperties
import pytest
from hypothesis import assume, example, given
from hypothesis import strategies as st

from cordwood_client.errors import InvalidConfig
from cordwood_client.properties import parse_properties, read_properties, read_text

TEXT = "# caf\u00e9\nretention.ms=5000\ncleanup.policy=compact,delete\n"
EXPECTED = {"retention.ms": "5000", "cleanup.policy": "compact,delete"}


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_reads_any_encoding_and_line_ending(tmp_path, encoding, newline):
    path = tmp_path / "x.properties"
    path.write_bytes(TEXT.replace("\n", newline).encode(encoding))
    assert read_properties(path) == EXPECTED


@pytest.mark.parametrize(
    "text",
    [
        "retention.ms = 5000 \t\n\n  cleanup.policy\t=\tcompact,delete",
        "retention.ms: 5000\ncleanup.policy:compact,delete",
        "retention.ms 5000\n! note\ncleanup.policy\u00a0=\u00a0compact,delete\u00a0",
        "retention.ms=\\\n  5000\ncleanup.policy=compact,\\\r\n\tdelete\\",
        "# a comment does not continue \\\nretention.ms=5000\ncleanup.policy=compact\\,delete",
    ],
)
def test_reads_any_layout(text):
    assert parse_properties(text, "f") == EXPECTED


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("k=", ""),
        ("k=a=b:c", "a=b:c"),
        ("k=a#b", "a#b"),
        (r"k=a \#b", "a #b"),
        (r"k=\"a\"", '"a"'),
        (r"k=\t\u00e9\ud83d\ude00\\", "\t\u00e9\U0001f600\\"),
        ('k=Module required password="a #b";', 'Module required password="a #b";'),
    ],
)
def test_values(line, value):
    assert parse_properties(line, "f") == {"k": value}


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("k=5 # five", "after #"),
        ("\x1bk=5 # five", r"value of '\\x1bk'"),
        ('k="5"', "quotes"),
        ("k=\u201c5\u201d", "quotes"),
        ("k=a,\\ \n b", "blanks follow the backslash"),
        ("k", "expected key=value"),
        ("=5", "expected key=value"),
        ("[section]", "not a setting"),
        ("; note", "not a setting"),
        (r"k=C:\users", "four hex digits"),
    ],
)
def test_doubt_is_refused_with_its_line(line, cause):
    with pytest.raises(InvalidConfig, match=f"^f, line 3: .*{cause}"):
        parse_properties(f"a=1\n\n{line}\n", "f")


def test_the_last_of_two_entries_wins_with_a_warning(caplog):
    assert parse_properties("k=1\nk=2", "f") == {"k": "2"}
    assert "f, line 2: k is set again" in caplog.text


def test_unreadable_files_are_named(tmp_path):
    with pytest.raises(InvalidConfig, match=r"Cannot read .*absent: No such file"):
        read_properties(tmp_path / "absent")
    (tmp_path / "zip").write_bytes(b"PK\x03\x04\x00\x00")
    with pytest.raises(InvalidConfig, match="not a text file"):
        read_properties(tmp_path / "zip")


UNICODE_FORMS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-le", "utf-32-be"]
ANY_CHARACTER = st.characters(codec="utf-8", exclude_characters="\0\ufeff")


@given(st.text(ANY_CHARACTER), st.sampled_from(UNICODE_FORMS))
@example("&??(+!(", "utf-8")
@example("\u0436", "utf-8")
@example("\u2013\u201c\u20acb\u2013\u20ac\u20ac\u201c", "utf-16-le")
def test_no_value_is_mistaken_for_another_encoding(tmp_path_factory, value, encoding):
    path = tmp_path_factory.getbasetemp() / "encoded"
    path.write_bytes(f"k={value}\n".encode(encoding))
    assert read_text(path) == f"k={value}\n"


@given(st.text(st.characters(codec="latin-1", exclude_characters="\0")))
def test_what_is_not_unicode_is_latin_1(tmp_path_factory, value):
    path = tmp_path_factory.getbasetemp() / "encoded"
    path.write_bytes(f"k=p\u00e4ss{value}\n".encode("latin-1"))
    assert read_text(path) == f"k=p\u00e4ss{value}\n"


@given(st.dictionaries(st.text(ANY_CHARACTER), st.text(ANY_CHARACTER)), st.sampled_from(["=", ": ", " = "]))
def test_what_java_writes_is_read_as_javaproperties_reads_it(entries, separator):
    text = javaproperties.dumps(entries, separator=separator, timestamp=False)
    try:
        parsed = parse_properties(text, "f")
    except InvalidConfig:
        assume(False)
    assert javaproperties.loads(text) == entries
    assert parsed == {key: value.rstrip(" ") for key, value in entries.items()}  # As Kafka trims a setting.
