"""Descriptors that only imports may use. Modules load on first use, which may be when no other is left."""

import contextlib
import resource
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.machinery import ExtensionFileLoader, ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType

IMPORT_DESCRIPTORS = 16


class _Allowance:
    """Raises the soft limit on open files for as long as any thread is reading a module."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._users = 0
        self._usual = (0, 0)

    @contextlib.contextmanager
    def granted(self) -> Iterator[None]:
        with self._lock:
            if not self._users:
                soft, hard = self._usual = resource.getrlimit(resource.RLIMIT_NOFILE)
                _set_limit(soft + IMPORT_DESCRIPTORS, hard)
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    _set_limit(*self._usual)


_allowance = _Allowance()


class _SourceLoader(SourceFileLoader):
    def get_data(self, path: str) -> bytes:
        with _allowance.granted():
            return super().get_data(path)


class _ExtensionLoader(ExtensionFileLoader):
    def create_module(self, spec: ModuleSpec) -> ModuleType:
        with _allowance.granted():
            return super().create_module(spec)


class _Finder(PathFinder):
    @classmethod
    def find_spec(
        cls, fullname: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        with _allowance.granted():
            spec = super().find_spec(fullname, path, target)
        if spec and spec.origin and type(spec.loader) is SourceFileLoader:
            spec.loader = _SourceLoader(fullname, spec.origin)
        elif spec and spec.origin and type(spec.loader) is ExtensionFileLoader:
            spec.loader = _ExtensionLoader(fullname, spec.origin)
        return spec


def limit_open_files(most: int) -> None:
    """Let this process open up to that many files, of which the last few are kept for imports."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft != resource.RLIM_INFINITY:
        wanted = max(soft + IMPORT_DESCRIPTORS, most)
        _set_limit(
            (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard)) - IMPORT_DESCRIPTORS, hard
        )
        sys.meta_path[:] = [_Finder if finder is PathFinder else finder for finder in sys.meta_path]


def _set_limit(soft: int, hard: int) -> None:
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
