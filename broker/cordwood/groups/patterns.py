"""Regular expressions from clients. RE2 is what Kafka takes, and it matches in linear time."""

from typing import Protocol

from cordwood_client.errors import InvalidRegularExpression

_MAX_PROGRAM_BYTES = 1 << 20


class Pattern(Protocol):
    def fullmatch(self, text: str, /) -> object: ...


def compile_pattern(text: str) -> Pattern:
    import re2  # type: ignore[import-untyped]  # Few brokers need it.

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, _MAX_PROGRAM_BYTES
    try:
        pattern: Pattern = re2.compile(text, options)
    except re2.error as error:
        why = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
        raise InvalidRegularExpression(f"{text[:200]!r} is not a valid regular expression: {why}") from None
    return pattern
