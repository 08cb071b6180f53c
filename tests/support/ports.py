"""Loopback ports that stay free while their server restarts."""

import fcntl
import os
import socket
import tempfile
from pathlib import Path

# Below the range from which the system picks, so no outgoing connection can take one meanwhile.
_PORTS = range(20_000, 30_000)
_LOCKS = Path(tempfile.gettempdir()) / f"cordwood-test-ports-{os.getuid()}"
_reservations = _LOCKS.open("a")  # One locked byte for each port, released when this process ends.
_untried = iter(_PORTS)


def reserve_port():
    for port in _untried:
        try:
            fcntl.lockf(_reservations, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, port)
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            continue
        return port
    raise RuntimeError("no free port is left")
