"""Reads the README and the pages under docs/: their examples, links and headings."""

import re
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]

_BLOCK = re.compile(
    r"^(?: *<!-- (?P<note>[^\n]*) -->\n\n?)?"
    r"(?P<indent> *)```(?P<language>\w*)\n(?P<code>.*?)^(?P=indent)```$",
    re.MULTILINE | re.DOTALL,
)
_SHELLS = ("sh", "bash", "shell")


class Example(NamedTuple):
    line: int
    language: str
    """`python` or `sh`."""
    code: str
    status: int


def examples(text):
    """The blocks to run. A comment before one may say `not run: WHY`, or `exits: N` for its last command."""
    found = []
    for block in _BLOCK.finditer(text):
        note, language = block["note"] or "", block["language"]
        if note.startswith("not run: ") or language not in ("python", "console", *_SHELLS):
            continue
        code = re.sub(f"(?m)^{block['indent']}", "", block["code"])
        if language == "console":
            # A command starts with a prompt, and goes on after a backslash. The rest is what it prints.
            code = "\n".join(re.findall(r"(?m)^\$ ((?:.*\\\n)*.*)", code))
        status = int(note.removeprefix("exits: ")) if note.startswith("exits: ") else 0
        line = text.count("\n", 0, block.start("language")) + 1
        found.append(Example(line, "python" if language == "python" else "sh", code, status))
    return found


def broken_links(page):
    """The page's links to files and headings of the project that are not there."""
    prose = re.sub(r"`[^`]*`", "", _BLOCK.sub("", page.read_text()))
    broken = []
    for target in re.findall(r"\]\(([^)\s]+)\)", prose):
        name, _, anchor = target.partition("#")
        path = page.parent / name if name else page
        if "://" not in target and (not path.exists() or (anchor and anchor not in _anchors(path))):
            broken.append(target)
    return broken


def _anchors(page):
    headings = re.findall(r"(?m)^#+ (.*)", _BLOCK.sub("", page.read_text()))
    return {re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings}
