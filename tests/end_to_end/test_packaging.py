"""Each way of installing gives a broker that works from another directory."""

import os
import re
import subprocess
import sys
import tomllib

import pytest

from support.broker import BrokerProcess
from support.installing import ROOT, copy_of_source, new_environment, quick_compiler
from support.programs import require

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("packaging"), pytest.mark.timeout(900)]


@pytest.fixture(scope="module", autouse=True)
def compiler(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CC", quick_compiler(tmp_path_factory.mktemp("compiler")))
        yield


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    return copy_of_source(tmp_path_factory.mktemp("source"))


@pytest.fixture(scope="module")
def built(source, tmp_path_factory):
    """`build` makes the wheel from the sdist, so a file missing from the sdist shows in the wheel too."""
    require("cc")
    dist = tmp_path_factory.mktemp("dist")
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", "--outdir", dist, source], check=True)
    return dist


def check_installation(directory, requirement, *, compiler):
    programs = new_environment(directory / "venv")
    environment = os.environ if compiler else {**os.environ, "CC": "false"}
    subprocess.run(
        [programs / "pip", "install", "--quiet", requirement], check=True, env=environment, cwd=directory
    )
    with BrokerProcess(directory, program=programs / "cordwood") as broker:
        assert (
            broker.run("topics", "--create", "--topic", "t", "--config", "cleanup.policy=compact").returncode
            == 0
        )
        broker.run(
            "console-producer", "--topic", "t", "--property", "parse.key=true", input="k\told\nk\tnew\n"
        )
        broker.run("clean", "--topic", "t")
        assert (
            broker.run("console-consumer", "--topic", "t", "--from-beginning", "--exit-at-end").stdout
            == "new\n"
        )
        assert b"<html" in broker.get("/")
        assert ("compiled kernel is not in use" in broker.log) == (not compiler)


def test_the_wheel(built, tmp_path):
    check_installation(tmp_path, next(built.glob("*.whl")), compiler=True)


def test_the_sdist_where_there_is_no_compiler(built, tmp_path):
    check_installation(tmp_path, next(built.glob("*.tar.gz")), compiler=False)


def test_a_git_url(source, tmp_path):
    require("git", "cc")
    author = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "--quiet"], ["add", "."], [*author, "commit", "--quiet", "--message", "All"]):
        subprocess.run(["git", *command], cwd=source, check=True)
    check_installation(tmp_path, f"git+{source.as_uri()}", compiler=True)


# Between them they use every dependency, and each feature of one that has set its bound.
ON_THE_LOWEST_BOUNDS = (
    "tests/cluster/test_secured.py",
    "tests/broker/http",
    "tests/broker/protocol/test_codecs.py",
    "tests/broker/kafka/test_data.py",
    "tests/broker/listener",
    "tests/broker/records/test_framing.py",
    "tests/broker/web/test_metrics.py",
    "tests/client/test_properties.py",
)


def lowest(requirement):
    """Pins it to the release that its lower bound names."""
    bound = re.fullmatch(r"([\w-]+)>=([\d.]+)(,<[\d.]+)?", requirement)
    assert bound, f"{requirement} has no lower bound"
    return f"{bound[1]}=={bound[2]}"


def test_the_lowest_bounds(tmp_path):
    require("cc")
    source = copy_of_source(tmp_path / "source")
    project = tomllib.loads((source / "pyproject.toml").read_text())
    builders = list(map(lowest, project["build-system"]["requires"]))
    pins = map(lowest, project["project"]["dependencies"])
    programs = new_environment(tmp_path / "venv")
    install = [programs / "pip", "install", "--quiet"]
    subprocess.run([*install, *builders], check=True)
    subprocess.run([*install, "--no-build-isolation", f"{source}[test]", *pins], check=True)
    tests = [programs / "pytest", "-q", "-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tests'}"]
    subprocess.run([*tests, "tests/test_build.py"], check=True, cwd=ROOT, env={**os.environ, "CI": "true"})
    subprocess.run([*tests, *ON_THE_LOWEST_BOUNDS], check=True, cwd=ROOT)
