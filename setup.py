"""Builds the optional compiled modules. Everything else is declared in pyproject.toml."""

from glob import glob

from Cython.Build import cythonize
from setuptools import Extension, setup

BROKER = "broker/cordwood"
FLAGS = ["-O3", "-g0"]

modules = cythonize(
    [
        Extension(
            "cordwood.records._kernel",
            sources=[f"{BROKER}/records/_kernel.pyx"],
            depends=sorted(glob(f"{BROKER}/records/kernel/*.h")),
            include_dirs=[f"{BROKER}/records"],
            # Left to itself, the compiler keeps the record parser out of the loops that call it.
            define_macros=[("CYTHON_INLINE", "inline __attribute__((always_inline, unused))")],
            extra_compile_args=FLAGS,
        ),
        Extension(
            "cordwood.platform._sync_loop", [f"{BROKER}/platform/_sync_loop.pyx"], extra_compile_args=FLAGS
        ),
        Extension("cordwood.protocol.wire", [f"{BROKER}/protocol/wire.py"], extra_compile_args=FLAGS),
    ],
    # Cython would take `bytes` to exclude a memoryview, and so on.
    compiler_directives={"annotation_typing": False},
)
for module in modules:
    # Without a compiler the install goes on, and plain Python does the work.
    module.optional = True

setup(ext_modules=modules)
