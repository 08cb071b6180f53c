"""Patterns of names, as Kafka's tools read them."""

import re

from cordwood_client.errors import InvalidRequest


def topic_pattern(text: str) -> re.Pattern[str]:
    """A regular expression for whole names, in which a comma means "or"."""
    return compiled(text.replace(",", "|").replace(" ", "").strip("\"'"))


def compiled(text: str) -> re.Pattern[str]:
    try:
        return re.compile(text)
    except re.error as error:
        raise InvalidRequest(f"{text} is an invalid regex: {error}. For any name, write '.*'.") from None
