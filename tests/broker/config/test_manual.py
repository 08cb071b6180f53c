"""The tables of docs/settings.md follow from the table of settings. Run this file to rewrite them."""

import re
from pathlib import Path

from cordwood.config import NEVER
from cordwood.config.table import BROKER, TOPIC
from cordwood.config.values import render

MANUAL = Path(__file__).resolve().parents[3] / "docs" / "settings.md"


def code(text):
    return f"`{text}`" if text else ""


def default(row):
    if row.default is None:
        return ""
    return "max" if row.default == NEVER else code(render(row.default).replace(",", "`, `")) or "empty"


def accepted(row):
    general = row.type.value if row.rule is None else f"{row.type.value}: {row.rule}"
    return general if row.kafka_rule is None else f"{general}; in `kafka`, {row.kafka_rule}"


def meaning(row):
    return re.sub(r"\b[a-z]+(\.[a-z]+)+|__\w+|acks=all", lambda match: code(match[0]), row.doc)


def table(heads, rows):
    lines = ["| " + " | ".join(cells) + " |" for cells in (heads, *rows)]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:]])


def tables():
    defaults_for_topics = {row.broker for row in TOPIC.values()}
    broker_rows = [row for row in BROKER.values() if row.name not in defaults_for_topics]
    return {
        "topic": table(
            ("Key", "Default", "Accepted", "Meaning", "Broker setting"),
            [
                (code(row.name), default(row), accepted(row), meaning(row), code(row.broker))
                for row in TOPIC.values()
                if not row.inert
            ],
        ),
        "broker": table(
            ("Key", "Default", "Accepted", "Meaning", "Live"),
            [
                (code(row.name), default(row), accepted(row), meaning(row), row.live.value)
                for row in broker_rows
                if not row.inert
            ],
        ),
        "inert": table(
            ("Topic key", "Broker key", "Default"),
            [(code(row.name), code(row.broker), default(row)) for row in TOPIC.values() if row.inert]
            + [("", code(row.name), default(row)) for row in broker_rows if row.inert],
        ),
    }


def rewritten(manual):
    for name, text in tables().items():
        before, mark, rest = manual.partition(f"<!-- {name} -->\n")
        manual = f"{before}{mark}{text}\n{rest[rest.index('<!-- end -->') :]}"
    return manual


def test_the_manual_agrees_with_the_table():
    manual = MANUAL.read_text()
    assert manual == rewritten(manual), "Run: python tests/broker/config/test_manual.py"
    assert [name for name in (*TOPIC, *BROKER) if code(name) not in manual] == []


if __name__ == "__main__":
    MANUAL.write_text(rewritten(MANUAL.read_text()))
