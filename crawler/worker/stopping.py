"""A request to stop, and the signals that make one."""

import asyncio
import contextlib
import logging
import os
import signal
import threading
from collections.abc import Iterator

log = logging.getLogger("crawler")

SIGNALS = (signal.SIGINT, signal.SIGTERM)

_LAST_RESORT = 20  # seconds, for a loop that user code has blocked


class Stop:
    """May be asked for from any thread, or from a signal handler."""

    def __init__(self) -> None:
        self.signal: int | None = None
        self._waiters: list[asyncio.Future[None]] = []

    def ask(self, number: int = signal.SIGINT) -> None:
        self.signal = self.signal or int(number)
        for waiter in self._waiters:
            with contextlib.suppress(RuntimeError):  # its loop has closed
                waiter.get_loop().call_soon_threadsafe(_resolve, waiter)

    def asked(self) -> asyncio.Future[None]:
        self._waiters.append(waiter := asyncio.get_running_loop().create_future())
        if self.signal:
            _resolve(waiter)
        return waiter

    @contextlib.contextmanager
    def on_signals(self) -> Iterator[None]:
        """The first signal asks to stop. A second ends the process, which loses nothing."""

        def leave(number: int | None = None) -> None:
            os.write(2, b"\nStopped at once. Run the same command to resume.\n")
            os._exit(128 + (number or self.signal or 0))

        last_resort = threading.Timer(_LAST_RESORT, leave)
        last_resort.daemon = True

        def handle(number: int, _: object) -> None:
            if self.signal:
                leave(number)
            self.ask(number)
            log.warning("Finishing what is in flight; Ctrl-C again stops at once.")
            last_resort.start()

        is_main = threading.current_thread() is threading.main_thread()
        before = {number: signal.signal(number, handle) for number in SIGNALS if is_main}
        try:
            yield
        finally:
            last_resort.cancel()
            for number, handler in before.items():
                signal.signal(number, handler)


def _resolve(waiter: asyncio.Future[None]) -> None:
    if not waiter.done():
        waiter.set_result(None)
