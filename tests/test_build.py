"""The compiled parts are optional, so a build that fails goes unnoticed unless a test looks."""

import importlib.machinery
import importlib.util
import os
import shutil
import subprocess
import sys

import pytest

from support.installing import ROOT

SOURCES = sorted(each for pattern in ("*.pyx", "*.pxd") for each in (ROOT / "broker").rglob(pattern))
EXTENSIONS = [".".join(each.relative_to(ROOT / "broker").with_suffix("").parts) for each in SOURCES]


@pytest.mark.parametrize("name", EXTENSIONS)
def test_it_is_compiled_and_loads(name):
    spec = importlib.util.find_spec(name)
    if not (spec and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)):
        pytest.skip(f"{name} is not built")
    assert importlib.import_module(name).__file__ == spec.origin


def test_no_compiled_module_hides_a_later_change_to_its_source():
    outdated = [
        source.name
        for types in SOURCES
        for built in types.parent.glob(f"{types.stem}.*.so")
        if (source := types.with_suffix(".py")).exists() and source.stat().st_mtime > built.stat().st_mtime
    ]
    assert not outdated, "Run `make compile`."


def test_the_write_path_does_the_same_without_a_compiler(tmp_path):
    check = "import cordwood.kafka.connection as it; assert it.__file__.endswith('.py')"
    program = (
        "import sys, pytest; from support.uncompiled import import_from_source; import_from_source(); "
        f"{check}; sys.exit(pytest.main(sys.argv[1:]))"
    )
    tests = ["tests/broker/kafka/test_connection.py", "tests/broker/protocol/test_codecs.py"]
    command = [
        sys.executable,
        "-c",
        program,
        "-q",
        "-p",
        "no:cacheprovider",
        f"--basetemp={tmp_path}",
        *tests,
    ]
    subprocess.run(command, cwd=ROOT, env={**os.environ, "PYTHONPATH": str(ROOT / "tests")}, check=True)


@pytest.mark.parametrize(("ci", "summary"), [("", "3 skipped"), ("true", "1 failed, 1 skipped, 1 error")])
def test_in_ci_a_skip_is_a_failure_unless_it_is_for_the_platform(tmp_path, ci, summary):
    shutil.copy(ROOT / "tests" / "conftest.py", tmp_path)
    (tmp_path / "test_skips.py").write_text("""
import pytest

@pytest.fixture
def built():
    pytest.importorskip("cordwood.not_built")

def test_in_a_fixture(built): ...

def test_in_its_body():
    pytest.skip("not built")

@pytest.mark.skipif(True, reason="another platform")
def test_by_a_mark(): ...
""")
    environment = {**os.environ, "CI": ci, "PYTHONPATH": str(ROOT / "tests")}
    command = [sys.executable, "-m", "pytest", "-q"]
    done = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.stdout.splitlines()[-1].startswith(summary), done.stdout
