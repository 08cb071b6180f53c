import pytest

from cordwood_client.errors import InvalidConfig
from cordwood_client.units import expand_units, parse_duration_ms, parse_size


@pytest.mark.parametrize(
    ("text", "ms"),
    [
        ("7d", 604_800_000),
        ("1h30m", 5_400_000),
        ("1.1s", 1100),
        ("2 Days", 172_800_000),
        ("-1", -1),
        ("0s", 0),
    ],
)
def test_durations(text, ms):
    assert parse_duration_ms(text) == ms


@pytest.mark.parametrize("text", ["", "d", "1M", "1y", "1.5", "1,000", "-1d", "0.1ms", "1h30"])
def test_doubtful_durations_are_refused(text):
    with pytest.raises(InvalidConfig, match="not a duration"):
        parse_duration_ms(text)


def test_sizes_tell_binary_from_decimal():
    assert [parse_size(text) for text in ("500MiB", "2MB", "1.5 kib", "12")] == [524288000, 2000000, 1536, 12]
    with pytest.raises(InvalidConfig, match="not a size"):
        parse_size("1G")


@pytest.mark.parametrize(
    ("key", "value", "expanded"),
    [
        ("retention.ms", "7d", "604800000"),
        ("log.retention.hours", "7d", "168"),
        ("retention.minutes", "2h", "120"),
        ("retention.hours", "5", "5"),
        ("retention.bytes", "1GiB", "1073741824"),
        ("client.id", "7d", "7d"),
        ("retention.ms", "soon", "soon"),
    ],
)
def test_a_setting_takes_the_unit_of_its_name(key, value, expanded):
    assert expand_units(key, value) == expanded


@pytest.mark.parametrize(
    ("key", "value"), [("retention.hours", "90m"), ("retention.ms", "1GiB"), ("retention.bytes", "7d")]
)
def test_a_unit_that_does_not_fit_names_the_setting(key, value):
    with pytest.raises(InvalidConfig, match=key):
        expand_units(key, value)
