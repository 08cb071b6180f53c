import pytest

from cordwood_client.errors import InvalidConfig
from cordwood_client.tools.arguments import Parser, bootstrap_servers, with_plain_numbers
from cordwood_client.tools.configs import parse_add_config
from cordwood_client.tools.pasted import repair

OPTIONS = ["--create", "--topic", "--config", "--replication-factor", "--key"]


@pytest.mark.parametrize(
    ("pasted", "typed"),
    [
        (["\u2013create", "\u2014topic=t", "-\u2013config"], ["--create", "--topic=t", "--config"]),
        (["\u2013replication\u2011factor", "-topic"], ["--replication-factor", "--topic"]),
        (["\u2013create\u00a0\u2013topic\u00a0t", "\u00a0", "u\u00a0"], ["--create", "--topic", "t", "u"]),
        ([" --topic", "\u201ct\u201d"], ["--topic", "t"]),
        (["\u201ca=1,", "b=2\u201d", "--create"], ["a=1, b=2", "--create"]),
        (
            ["key.separator=\u2018:\u2019", "key.separator=\u201d-\u201d"],
            ["key.separator=:", "key.separator=-"],
        ),
        (["retention.ms=\u20131", "\u22122"], ["retention.ms=-1", "-2"]),
    ],
)
def test_pasted_commands_are_repaired(pasted, typed):
    assert repair(pasted, OPTIONS) == typed


@pytest.mark.parametrize(
    "value",
    ["a\u2013b", "\u2013other", "it\u2019s", "a\u00a0b", "sep=\u00a0", "sep= ", "sep=\u2013", "", "\u201c"],
)
def test_values_are_left_alone(value):
    assert repair(["--key", value], OPTIONS) == ["--key", value]


@pytest.fixture
def parser():
    parser = Parser("tool", "A tool.")
    parser.add_connection_options()
    return parser


def test_an_abbreviation_is_a_usage_error_that_names_the_flag(parser, capsys):
    with pytest.raises(SystemExit) as exit:
        parser.parse(["--bootstrap", "x:1"])
    assert exit.value.code == 1
    assert capsys.readouterr().err == (
        "cordwood tool: '--bootstrap' is not a recognized option. "
        "Did you mean --bootstrap-server? See 'cordwood tool --help'.\n"
    )


@pytest.mark.parametrize("zookeeper", ["box:2181", "box", "box:2181,other:2181/kafka", "box/kafka"])
def test_zookeeper_means_the_default_port_on_its_host(parser, monkeypatch, capsys, zookeeper):
    monkeypatch.setenv("CORDWOOD_BOOTSTRAP_SERVER", "127.0.0.1:1234")
    assert bootstrap_servers(parser.parse(["--zookeeper", zookeeper])) == "box:1234"
    assert capsys.readouterr().err.count("\n") == 1


def test_units_are_expanded_aloud_and_contradictions_refused(capsys):
    assert with_plain_numbers([("retention.ms", "1m")]) == {"retention.ms": "60000"}
    assert "retention.ms=60000" in capsys.readouterr().err
    with pytest.raises(InvalidConfig, match="twice"):
        with_plain_numbers([("a", "1"), ("a", "2")])


@pytest.mark.parametrize(
    "text",
    ["cleanup.policy=[compact,delete],retention.ms=5", " cleanup.policy = compact, delete, retention.ms=5,"],
)
def test_add_config_reads_lists_with_or_without_brackets(text):
    assert parse_add_config(text) == [("cleanup.policy", "compact,delete"), ("retention.ms", "5")]


@pytest.mark.parametrize("text", ["retention.ms", "retention.ms=60,000", "=5"])
def test_add_config_refuses_what_is_not_a_pair(text):
    with pytest.raises(InvalidConfig, match='format "key=val"'):
        parse_add_config(text)
