"""A request to stop, and the signals that make one."""

import asyncio
import contextlib
import logging
import os
import resource
import signal
import threading
import time
from collections.abc import Iterator
from typing import Any

log = logging.getLogger("crawler")

GRACE = 3.0  # seconds for work in flight to finish
LAST_RESORT = 20  # seconds, for code that nothing else can end
FINISHING = "Finishing what is in flight; Ctrl-C again stops at once."
TIME_UP = signal.SIGALRM  # asked for by `max_time`, and never sent

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_displaced: dict[int, Any] = {}  # the handlers that ours stand in for


class StopSignal:
    """May be asked for from any thread, or from a signal handler."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._asked_at = float("inf")
        self._waiters: list[asyncio.Future[None]] = []
        self._reaped = resource.getrusage(resource.RUSAGE_CHILDREN)

    def ask(self, number: int = signal.SIGINT) -> None:
        self.signal = self.signal or int(number)
        self._asked_at = min(self._asked_at, time.monotonic())
        for waiter in self._waiters:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                waiter.get_loop().call_soon_threadsafe(_resolve, waiter)

    def asked(self) -> asyncio.Future[Any]:
        waiter = asyncio.get_running_loop().create_future()
        self._waiters.append(waiter)
        if self.signal:
            _resolve(waiter)
        return waiter

    @property
    def is_interrupted(self) -> bool:
        return self.signal not in (None, TIME_UP)

    @property
    def is_overdue(self) -> bool:
        return time.monotonic() > self._asked_at + GRACE

    @property
    def may_have_hit_children(self) -> bool:
        """A terminal signals the whole group, so what a child process gave since is in doubt."""
        if not self.is_interrupted:
            return False
        try:
            if hasattr(os, "waitid"):  # macOS has it from Python 3.13
                os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
        except ChildProcessError:
            return resource.getrusage(resource.RUSAGE_CHILDREN) != self._reaped
        return True

    @contextlib.contextmanager
    def on_signals(self, *, supervised: bool = False) -> Iterator[None]:
        """The first signal asks to stop. A second ends the process, which loses nothing.

        A `supervised` process leaves that to its parent, which repeats the signals that it gets.
        """
        stopped = threading.Event()

        def leave(number: int) -> None:
            os.write(2, b"\nStopped at once. Run the same command to resume.\n")
            os._exit(128 + number)

        def count_down(number: int) -> None:
            log.warning(FINISHING)
            if not stopped.wait(LAST_RESORT):
                leave(number)

        def handle(number: int, _: object) -> None:
            if self.signal and not supervised:
                leave(number)
            self.ask(number)
            if not supervised:  # on a thread, since the signal may have come in mid-print
                threading.Thread(target=count_down, args=[number], daemon=True).start()

        if is_main := threading.current_thread() is threading.main_thread():
            _displaced.update({number: signal.signal(number, handle) for number in _SIGNALS})
        try:
            yield
        finally:
            stopped.set()
            if is_main:
                _restore_handlers()


def _restore_handlers() -> None:
    while _displaced:
        number, handler = _displaced.popitem()
        signal.signal(number, signal.SIG_DFL if handler is None else handler)


# A `multiprocessing.Pool` ends its processes with SIGTERM, and waits for them.
os.register_at_fork(after_in_child=_restore_handlers)


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
