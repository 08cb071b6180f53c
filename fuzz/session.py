"""One target under libFuzzer: `session.py TARGET CORPUS_OR_FILE [OPTION...]`. run.py starts it."""

import logging
import os
import sys
from importlib.util import spec_from_file_location
from pathlib import Path

import atheris

import targets
from support.uncompiled import import_from_source

KERNEL = "cordwood.records._kernel"
ROOT = Path(__file__).resolve().parent.parent
PACKAGES = {"cordwood": ROOT / "broker", "cordwood_client": ROOT / "client"}


class SanitizedKernel:
    """An import finder that puts the sanitized build in the place of the installed one."""

    @staticmethod
    def find_spec(name, path, target=None):
        return spec_from_file_location(name, os.environ["FUZZ_KERNEL"]) if name == KERNEL else None


def unrelated_modules(name: str) -> list[str]:
    """Atheris includes only whole packages, and instrumenting all of the broker is slow."""
    modules = (
        ".".join(path.relative_to(home).with_suffix("").parts).removesuffix(".__init__")
        for package, home in PACKAGES.items()
        for path in (home / package).rglob("*.py")
    )
    return [module for module in modules if not module.startswith(targets.TARGETS[name])]


def main(name: str, corpus: str, *options: str) -> None:
    logging.disable()
    import_from_source()  # Or atheris would not see the branches of the write path.
    with atheris.instrument_imports(include=list(PACKAGES), exclude=unrelated_modules(name)):
        if name in targets.SANITIZED:
            sys.meta_path.insert(0, SanitizedKernel)
        target = targets.load(name)
    # The broker falls back on the twin without a word, which here would test nothing.
    assert name not in targets.SANITIZED or sys.modules[KERNEL].__file__ == os.environ["FUZZ_KERNEL"]
    if Path(corpus).is_dir():
        for number, seed in enumerate(target.seeds()):
            Path(corpus, f"seed-{number}").write_bytes(seed)
    atheris.Setup([sys.argv[0], corpus, *options], target.check)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
