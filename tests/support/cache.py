"""What the tests fetch or build once, and keep in .cache for later runs."""

import fcntl
import hashlib
import shutil
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]


def cached_directory(name, inputs, make):
    """What `make(directory)` makes of these input files. Whichever process asks first makes it."""
    digest = hashlib.sha256(b"".join(path.read_bytes() for path in inputs)).hexdigest()
    cache = REPOSITORY / ".cache"
    cache.mkdir(exist_ok=True)
    directory, draft = cache / f"{name}-{digest[:8]}", cache / f"{name}.partial"
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not directory.exists():
            shutil.rmtree(draft, ignore_errors=True)
            make(draft)
            draft.rename(directory)
    return directory
