"""Runs the modules that are compiled from Python as they are written, for tools that work on source."""

import sys
from importlib.machinery import EXTENSION_SUFFIXES, ExtensionFileLoader, FileFinder, SourceFileLoader
from pathlib import Path

import cordwood

PACKAGE = Path(cordwood.__file__).parent


def import_from_source(loader=SourceFileLoader):
    """Call it before any of them is imported: a compiled one needs the others to be compiled too."""

    def finder(folder):
        if not Path(folder).is_relative_to(PACKAGE):
            raise ImportError
        return FileFinder(folder, (loader, [".py"]), (ExtensionFileLoader, EXTENSION_SUFFIXES))

    sys.path_hooks.insert(0, finder)
    sys.path_importer_cache.clear()
