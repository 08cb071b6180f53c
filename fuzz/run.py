"""Fuzzes Cordwood's parsers with atheris, one after another. Needs Linux and clang.

Everything that it writes goes to .cache/fuzz/. It exits 1 if any target met an input that broke it.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import atheris

from targets import SANITIZED, TARGETS

HERE = Path(__file__).resolve().parent
RECORDS = HERE.parent / "broker/cordwood/records"
WORK = HERE.parent / ".cache/fuzz"
LIMITS = ("-max_len=4096", "-timeout=20", "-rss_limit_mb=1500", "-malloc_limit_mb=256")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"default: {' '.join(TARGETS)}")
    parser.add_argument("--seconds", type=int, default=60, help="for each target (default: 60)")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--replay", type=Path, metavar="FILE", help="give one target just this input")
    arguments = parser.parse_args()
    if unknown := set(arguments.targets) - set(TARGETS):
        parser.error(f"no target is called {min(unknown)}. Choose from: {' '.join(TARGETS)}")
    if min(arguments.seconds, arguments.seed) < 1:
        parser.error("--seconds and --seed must be at least 1")
    if arguments.replay:
        if len(arguments.targets) != 1:
            parser.error("--replay needs one target")
        return session(arguments.targets[0], [str(arguments.replay)])
    print(f"{'target':16}{'inputs':>12}{'edges':>8}  result")
    passed = [fuzz(name, arguments.seconds, arguments.seed) for name in arguments.targets or TARGETS]
    return 0 if all(passed) else 1


def fuzz(name: str, seconds: int, seed: int) -> bool:
    corpus, log = WORK / name / "corpus", WORK / name / "log"
    shutil.rmtree(corpus, ignore_errors=True)
    corpus.mkdir(parents=True)
    options = [f"-max_total_time={seconds}", f"-seed={seed}", f"-artifact_prefix={WORK / name}/"]
    # Sound seeds often take one path, and libFuzzer would keep only the shortest of those.
    options += ["-keep_seed=1", "-print_final_stats=1"]
    with log.open("w") as output:
        status = session(name, [str(corpus), *options], output)
    text = log.read_text(errors="replace")
    inputs, edges = (
        int([0, *re.findall(label + r": +(\d+)", text)][-1]) for label in ("number_of_executed_units", "cov")
    )
    print(f"{name:16}{inputs:>12,}{edges:>8,}  {f'FAILED, see {log}' if status else 'passed'}", flush=True)
    return status == 0


def session(name: str, arguments: list[str], output: object = None) -> int:
    environment = {**os.environ, "PYTHONHASHSEED": "0", "PYTHONPATH": str(HERE.parent / "tests")}
    if name in SANITIZED:
        environment |= {
            "FUZZ_KERNEL": str(sanitized_kernel()),
            "LD_PRELOAD": str(Path(atheris.path()) / "asan_with_fuzzer.so"),
            "ASAN_OPTIONS": "detect_leaks=0",  # The interpreter does not free everything at exit.
            "PYTHONMALLOC": "malloc",  # Inside Python's own pools, an overrun would go unseen.
        }
    command = [sys.executable, str(HERE / "session.py"), name, *arguments, *LIMITS]
    return subprocess.run(command, env=environment, stdout=output, stderr=output).returncode


def sanitized_kernel() -> Path:
    """The kernel built with AddressSanitizer and UBSan, apart from the one that is installed."""
    source, library = WORK / "build/_kernel.c", WORK / "build/_kernel.so"
    inputs = [Path(__file__), RECORDS / "_kernel.pyx", *RECORDS.glob("kernel/*")]
    if library.exists() and library.stat().st_mtime > max(path.stat().st_mtime for path in inputs):
        return library
    if not shutil.which("clang"):
        sys.exit("The sanitizers need clang. Install it, or name only targets that do without.")
    source.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run([sys.executable, "-m", "cython", RECORDS / "_kernel.pyx", "-o", source], check=True)
    checks = ["-fsanitize=address,undefined,fuzzer-no-link", "-fno-sanitize-recover=all"]
    includes = [f"-I{RECORDS}", f"-I{sysconfig.get_path('include')}"]
    flags = ["-fPIC", "-O1", "-gline-tables-only", *checks, *includes]
    subprocess.run(["clang", "-c", *flags, source, "-o", source.with_suffix(".o")], check=True)
    # Linked without the sanitizers' own libraries, since atheris brings those.
    subprocess.run(["clang", "-shared", source.with_suffix(".o"), "-o", library], check=True)
    return library


if __name__ == "__main__":
    sys.exit(main())
