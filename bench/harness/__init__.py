"""What the benchmarks share. They start brokers with the code that the tests use."""

import os
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))
# An installed package has its bytecode, so the brokers must be free to save theirs.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
