"""Tells systemd how the broker is doing, if it has asked (sd_notify)."""

import logging
import os
import socket

logger = logging.getLogger(__name__)


def notify(*lines: str) -> None:
    if address := os.environ.get("NOTIFY_SOCKET"):
        try:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as link:
                link.setblocking(False)
                link.sendto("\n".join(lines).encode(), f"\0{address[1:]}" if address[0] == "@" else address)
        except OSError as error:
            logger.warning("Cannot reach systemd at NOTIFY_SOCKET: %s", error)
