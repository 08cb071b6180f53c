"""Runs the examples of the README and docs/, each page from top to bottom on a broker of its own.

Blocks marked python, sh or console are run, with localhost:9092 swapped for that broker. They must succeed;
the output that a page shows is not compared. `<!-- not run: WHY -->` before a block leaves it out, and
`<!-- exits: 3 -->` gives the status of its last command. A block within a comment runs unseen, to set
the scene.
"""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.broker import CORDWOOD, BrokerProcess
from support.manual import PAGES, ROOT, broken_links, examples
from support.programs import require
from support.waiting import PATIENCE_SECONDS

# These would start a second broker, install something or run for ever. Their blocks must be marked.
UNRUNNABLE = re.compile(r"(?m)^\s*(\S*/)?(cordwood (serve|cluster|demo)|pip|docker|make|git|sudo|apt|brew)\b")
OTHER_SERVER = re.compile(r"(localhost|127\.0\.0\.1):(?!9092\b)\d{4,5}|\b(?!localhost|127\.)[\w.-]+:9092\b")


def page_name(page):
    return page.name


def run_example(example, broker, directory, path_variable):
    """What went wrong, if anything did."""
    code = re.sub(r"(localhost|127\.0\.0\.1):9092", broker.address, example.code)
    if found := UNRUNNABLE.search(code) or OTHER_SERVER.search(example.code):
        return f"`{found[0].strip()}` cannot be run here. Put <!-- not run: WHY --> before the block."
    if example.language == "sh":
        command = ["bash", "-e", "-c", code]
    else:
        path = directory / f"test_line_{example.line}.py"
        path.write_text(code)
        has_tests = re.search(r"(?m)^(async )?def test_", code)
        command = [sys.executable, *(["-m", "pytest", "-q"] if has_tests else []), path.name]
    environment = {**broker.environment, "PATH": path_variable, "no_proxy": "127.0.0.1"}
    status, output = run_bounded(command, directory, environment)
    if status != example.status:
        return f"exit status {status}, not {example.status}:\n{output}"
    # curl succeeds whatever the broker answers.
    if "curl " in code and '{"error":' in output:
        return f"the broker refused a request:\n{output}"
    return None


def run_bounded(command, directory, environment):
    streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(
        command, cwd=directory, env=environment, text=True, start_new_session=True, **streams
    ) as process:
        try:
            output, _ = process.communicate(timeout=PATIENCE_SECONDS)
        except subprocess.TimeoutExpired:
            return None, "It did not end."
        finally:
            with contextlib.suppress(OSError):
                os.killpg(process.pid, signal.SIGKILL)
    return process.returncode, output


def failures_in(text, directory, *, activated=True):
    """Unless `activated`, each block starts as in a new terminal, with the environment in ./.venv."""
    folders = os.environ["PATH"].split(os.pathsep)
    others = [folder for folder in folders if not Path(folder, "cordwood").exists()]
    path = os.pathsep.join([str(Path(CORDWOOD).parent), *others] if activated else others)
    (directory / ".venv").symlink_to(sys.prefix)
    with BrokerProcess(directory / "broker", arguments=["--simulated-clock"]) as broker:
        (directory / "cordwood-data").symlink_to(broker.data_dir)
        problems = ((each.line, run_example(each, broker, directory, path)) for each in examples(text))
        return {line: problem for line, problem in problems if problem}


@pytest.mark.parametrize("page", [page for page in PAGES if examples(page.read_text())], ids=page_name)
def test_the_examples_run(page, tmp_path):
    if any("kcat " in each.code for each in examples(page.read_text())):
        require("kcat")
    failures = failures_in(page.read_text(), tmp_path, activated=page.name != "README.md")
    report = (f"{page.relative_to(ROOT)}:{line}: {problem}" for line, problem in failures.items())
    assert not failures, "\n".join(report)


@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_the_links_lead_somewhere(page):
    assert broken_links(page) == []


def test_the_readme_names_what_its_examples_need_installed():
    text = (ROOT / "README.md").read_text()
    code = "\n".join(each.code for each in examples(text) if each.language == "python")
    modules = set(re.findall(r"(?m)^(?:from|import) (?!cordwood)(\w+)", code)) - sys.stdlib_module_names
    needed = {name.replace("_", "-") for name in modules} | ({"pytest"} if "def test_" in code else set())
    assert needed <= set(" ".join(re.findall(r"pip install ([\w -]+)", text)).split())


def test_wrong_examples_are_caught(tmp_path):
    text = """\
```console
$ curl -s \\
    localhost:9092/v1/health
this is output
```
```sh
false
true
```
<!-- not run: it fails -->
```sh
false
```
<!-- exits: 3 -->
```sh
exit 3
```
```python
assert False
```
```sh
curl -s localhost:9092/v1/no-such-route
```
```sh
cordwood serve
```
"""
    assert list(failures_in(text, tmp_path)) == [6, 18, 21, 24]


def test_wrong_links_are_caught(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `a.b` key\n[1](#the-ab-key) [2](page.md#other) [3](gone.md) [4](https://x.test/#y)\n"
    )
    assert broken_links(page) == ["page.md#other", "gone.md"]
