"""Taking turns at a SQLite file, whose own lock can only be polled for, with ever longer sleeps.

This only saves time. SQLite's lock still keeps writers apart, and says so if the wait is long.
"""

import fcntl
import os
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

_PATIENCE = 1.0  # seconds, since whoever has the turn may be frozen


@contextmanager
def turn(folder: Path) -> Iterator[None]:
    with ExitStack() as held:
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            held.callback(os.close, descriptor)
            _take(descriptor)
            # Closing would not free it if the spider has forked meanwhile.
            held.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield


def _take(descriptor: int) -> None:
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        # `flock` has no time limit. The copy shares the lock, which goes once both are closed.
        waiter = threading.Thread(target=_wait, args=[os.dup(descriptor)], daemon=True)
        waiter.start()
        waiter.join(_PATIENCE)


def _wait(descriptor: int) -> None:
    with suppress(OSError):
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    os.close(descriptor)
