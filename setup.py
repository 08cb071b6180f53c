"""Builds the optional compiled modules. Everything else is declared in pyproject.toml."""

import os
from pathlib import Path

from Cython.Build import cythonize
from setuptools import Extension, setup

BROKER = Path("broker")
RECORDS = BROKER / "cordwood" / "records"


def extension(source: Path, level: str, **options) -> Extension:
    name = ".".join(source.relative_to(BROKER).with_suffix("").parts)
    return Extension(name, [str(source)], extra_compile_args=[level, "-g0", "-fno-plt"], **options)


loops = [
    extension(
        RECORDS / "_kernel.pyx",
        "-O3",
        depends=sorted(map(str, RECORDS.glob("kernel/*.h"))),
        include_dirs=[str(RECORDS)],
        # Left to itself, the compiler keeps the record parser out of the loops that call it.
        define_macros=[("CYTHON_INLINE", "inline __attribute__((always_inline, unused))")],
    ),
    extension(BROKER / "cordwood" / "platform" / "_sync_loop.pyx", "-O3"),
]
typed = [extension(types.with_suffix(".py"), "-O2") for types in sorted(BROKER.rglob("*.pxd"))]
# A module must do the same whether or not it is compiled.
AS_IN_PYTHON = {"annotation_typing": False, "overflowcheck": True, "auto_pickle": False}

modules = cythonize(loops) + cythonize(typed, include_path=[str(BROKER)], compiler_directives=AS_IN_PYTHON)
for module in modules:
    # Without a compiler the install goes on, and plain Python does the work.
    module.optional = True

setup(ext_modules=modules, options={"build_ext": {"parallel": os.cpu_count()}})
