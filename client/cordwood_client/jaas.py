"""The options of a JAAS configuration, where Kafka's clients and brokers keep their passwords."""

import re

_OPTION = re.compile(r"""([^\s=;"']+)\s*=\s*(?:"((?:[^"\\]|\\.)*)"|'([^']*)'|([^\s;"']+))""")


def options(text: str) -> list[tuple[str, str]]:
    return [
        (name, re.sub(r"\\(.)", r"\1", double_quoted) or single_quoted or bare)
        for name, double_quoted, single_quoted, bare in _OPTION.findall(text)
    ]


def credentials(text: str) -> dict[str, str]:
    """Its first `username` and `password`, as far as it has them."""
    return {name: value for name, value in reversed(options(text)) if name in ("username", "password")}
