"""Installing the project afresh, away from the work tree."""

import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def copy_of_source(target):
    """What .dockerignore lets through, which is all that a build needs."""
    rules = (ROOT / ".dockerignore").read_text().split()
    left_out = shutil.ignore_patterns(*(rule.removeprefix("**/") for rule in rules if rule.startswith("**/")))
    target.mkdir(exist_ok=True)
    for name in (rule[1:] for rule in rules if rule.startswith("!")):
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, target / name, ignore=left_out)
        else:
            shutil.copy(ROOT / name, target)
    return target


def new_environment(path):
    subprocess.run([sys.executable, "-m", "venv", path], check=True)
    return path / "bin"


def quick_compiler(directory):
    """A value for CC that does not optimize. The optimized build is the one that all other tests run on."""
    script = directory / "cc-O0"
    script.write_text('#!/bin/sh\nexec cc "$@" -O0\n')
    script.chmod(0o755)
    return str(script)
