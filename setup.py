"""Builds the optional compiled kernel. Everything else is declared in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

RECORDS = "broker/cordwood/records"

(kernel,) = cythonize(
    Extension(
        "cordwood.records._kernel",
        sources=[f"{RECORDS}/_kernel.pyx"],
        depends=sorted(glob(f"{RECORDS}/kernel/*.h")),
        include_dirs=[RECORDS],
        # Left to itself, the compiler keeps the record parser out of the loops that call it.
        define_macros=[("CYTHON_INLINE", "inline __attribute__((always_inline, unused))")],
        extra_compile_args=["-O3", "-g0"],
    )
)
# Without a compiler the install goes on, and the twin in plain Python does the work.
kernel.optional = True

setup(ext_modules=[kernel])
