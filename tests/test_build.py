"""The compiled parts are optional, so a build that fails goes unnoticed unless a test looks."""

import importlib.machinery
import importlib.util
import os
import re
import shutil
import subprocess
import sys

import pytest

from support.installing import ROOT

EXTENSIONS = re.findall(r'Extension\(\s*"([\w.]+)"', (ROOT / "setup.py").read_text())


@pytest.mark.parametrize("name", EXTENSIONS)
def test_it_is_compiled_and_loads(name):
    spec = importlib.util.find_spec(name)
    if not (spec and isinstance(spec.loader, importlib.machinery.ExtensionFileLoader)):
        pytest.skip(f"{name} is not built")
    assert importlib.import_module(name).__file__ == spec.origin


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
