"""Making what was written outlast a loss of power."""

import fcntl
import os
from contextlib import suppress


def sync(descriptor: int) -> None:
    """On macOS, `fsync` stops at the drive's cache."""
    if full_sync := getattr(fcntl, "F_FULLFSYNC", None):
        with suppress(OSError):  # a network volume may lack it
            fcntl.fcntl(descriptor, full_sync)
            return
    os.fsync(descriptor)
