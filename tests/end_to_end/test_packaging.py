"""Each way of installing gives a broker that works from another directory."""

import os
import subprocess
import sys

import pytest

from support.broker import BrokerProcess
from support.installing import copy_of_source, new_environment
from support.programs import require

pytestmark = [pytest.mark.xdist_group("packaging"), pytest.mark.timeout(600)]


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
