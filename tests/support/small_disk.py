"""A real file system of a few MiB: a tmpfs in a mount namespace of its own, which ends with the test."""

import contextlib
import errno
import os
import shutil
import subprocess
from pathlib import Path

import pytest

_MOUNT = 'mount -t tmpfs -o size="$1" tmpfs "$2" && echo mounted && exec cat'


@contextlib.contextmanager
def small_disk(mount_point, size_bytes):
    """Yields a path by which processes outside the namespace reach it."""
    if shutil.which("unshare") is None:
        _give_up("unshare is missing")
    mount_point.mkdir(parents=True)
    command = [
        "unshare",
        "--map-root-user",
        "--mount",
        "sh",
        "-c",
        _MOUNT,
        "sh",
        str(size_bytes),
        mount_point,
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    with subprocess.Popen(command, text=True, **pipes) as holder:
        if (said := holder.stdout.readline().strip()) != "mounted":
            _give_up(said)
        yield Path(f"/proc/{holder.pid}/root{mount_point.resolve()}")


def free_bytes(disk):
    status = os.statvfs(disk)
    return status.f_bavail * status.f_frsize


def take_the_rest(disk):
    """As another program would. Returns the file that holds it."""
    with (path := disk / "filler").open("ab", buffering=0) as file, pytest.raises(OSError) as refusal:
        for _ in range(free_bytes(disk) // 4096 + 1000):
            file.write(bytes(4096))
    assert refusal.value.errno == errno.ENOSPC
    return path


def _give_up(why):
    reason = f"This test mounts a tmpfs, which needs Linux with user namespaces allowed ({why})."
    if os.environ.get("CI"):
        pytest.fail(reason, pytrace=False)
    pytest.skip(reason)
