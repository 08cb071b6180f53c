"""Durations and sizes as people write them, such as `7d` and `500MiB`."""

import re
from collections.abc import Mapping
from fractions import Fraction

from cordwood_client.errors import InvalidConfig

_MS_PER_UNIT = {
    name: ms
    for ms, names in (
        (1, "ms millisecond milliseconds"),
        (1000, "s sec secs second seconds"),
        (60_000, "m min mins minute minutes"),
        (3_600_000, "h hr hrs hour hours"),
        (86_400_000, "d day days"),
        (604_800_000, "w week weeks"),
    )
    for name in names.split()
}
_BYTES_PER_UNIT = {
    "b": 1,
    "byte": 1,
    "bytes": 1,
    **{f"{prefix}b": 1000**power for power, prefix in enumerate("kmgt", start=1)},
    **{f"{prefix}ib": 1024**power for power, prefix in enumerate("kmgt", start=1)},
}
_INTEGER = re.compile(r"[+-]?[0-9]{1,30}")
_TERM = re.compile(r"([0-9]{1,30}(?:\.[0-9]{1,30})?)\s*([A-Za-z]+)\s*")
_ISO_DURATION = re.compile(
    r"P(?:(\d{1,30})D)?(?:T(?:(\d{1,30})H)?(?:(\d{1,30})M)?(?:(\d{1,30}(?:\.\d{1,30})?)S)?)?", re.IGNORECASE
)
_TERMS = re.compile(f"(?:{_TERM.pattern})+")


def parse_duration_ms(text: str) -> int:
    """Read `7d`, `1h30m`, `1.5s` or a bare number of milliseconds."""
    # A capital M could mean months.
    total = None if re.search(r"M(?![A-Za-z])", text) else _total(text, _MS_PER_UNIT)
    if total is None:
        raise InvalidConfig(
            f"{text!r} is not a duration. Write a whole number of milliseconds, "
            "or use the units ms, s, m, h, d and w, as in 7d or 1h30m."
        )
    return total


def parse_iso_duration_ms(text: str) -> int | None:
    """Read a duration as Java writes it, such as `PT1H30M`. None if it is not one."""
    match = _ISO_DURATION.fullmatch(text)
    if match is None or not any(match.groups()):
        return None
    days, hours, minutes, seconds = (Fraction(each or 0) for each in match.groups())
    return round((((days * 24 + hours) * 60 + minutes) * 60 + seconds) * 1000)


def parse_size(text: str) -> int:
    """Read `500MiB` (powers of 1024), `2MB` (powers of 1000) or a bare number of bytes."""
    total = _total(text, _BYTES_PER_UNIT)
    if total is None:
        raise InvalidConfig(
            f"{text!r} is not a size. Write a whole number of bytes, or use the units "
            "KiB, MiB, GiB and TiB (powers of 1024) or kB, MB, GB and TB (powers of 1000), as in 500MiB."
        )
    return total


def _total(text: str, units: Mapping[str, int]) -> int | None:
    text = text.strip()
    if _INTEGER.fullmatch(text):
        return int(text)
    terms = _TERM.findall(text)
    if not _TERMS.fullmatch(text) or any(unit.lower() not in units for _, unit in terms):
        return None
    total = sum(Fraction(number) * units[unit.lower()] for number, unit in terms)
    return round(total) if total == 0 or total >= 1 else None


def expand_units(key: str, value: str) -> str:
    """Turn a setting's value into the plain number that its name asks for. Other values pass unchanged."""
    if not _TERMS.fullmatch(value.strip()):
        return value
    words = key.split(".")
    try:
        if words[-1] in ("ms", "seconds", "minutes", "hours"):
            count, remainder = divmod(parse_duration_ms(value), _MS_PER_UNIT[words[-1]])
            if remainder:
                raise InvalidConfig(f"{value!r} is not a whole number of {words[-1]}. Use the .ms setting.")
            return str(count)
        if "bytes" in words or words[-1] in ("size", "memory"):
            return str(parse_size(value))
    except InvalidConfig as error:
        raise InvalidConfig(f"Invalid value for {key}: {error}") from None
    return value


def format_size(size_bytes: int) -> str:
    for power, unit in ((40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")):
        if size_bytes >= 1 << power:
            return f"{size_bytes / (1 << power):,.1f}".removesuffix(".0") + f" {unit}"
    return f"{size_bytes:,} byte{'' if size_bytes == 1 else 's'}"
