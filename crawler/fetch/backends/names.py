"""Host names, looked up on threads of our own.

libcurl has twenty threads for this, which a few dead name servers fill, and pycurl cannot add any.
"""

import asyncio
import contextlib
import socket
import threading
import time

from crawler.cache import Recent
from crawler.fetch.backends.base import Fault, NetworkError

_THREADS = 128
_KEEP = 300  # seconds


class Resolver:
    def __init__(self) -> None:
        self._known: Recent[str, tuple[float, list[str]]] = Recent(10_000)
        self._pending: dict[str, asyncio.Task[list[str] | Exception]] = {}
        self._threads = asyncio.Semaphore(_THREADS)

    async def addresses(self, name: str) -> list[str]:
        known = self._known.get(name)
        if known and time.monotonic() < known[0]:
            return known[1]
        if name not in self._pending:  # so a dead name holds one thread, however often it is asked
            self._pending[name] = asyncio.create_task(self._look_up(name))
        found = await asyncio.shield(self._pending[name])
        if isinstance(found, Exception):
            raise NetworkError(Fault.CONNECT, f"cannot look up {name}: {found}")
        return found

    def close(self) -> None:
        for task in self._pending.values():
            task.cancel()

    async def _look_up(self, name: str) -> list[str] | Exception:
        loop, done = asyncio.get_running_loop(), asyncio.Event()
        found: list[str] | Exception = []

        def ask() -> None:
            nonlocal found
            try:
                answers = socket.getaddrinfo(name, None, type=socket.SOCK_STREAM)
                found = [str(answer[4][0]) for answer in answers]
            except (OSError, UnicodeError) as error:
                found = error
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(done.set)

        async with self._threads:
            threading.Thread(target=ask, daemon=True).start()  # an executor's would delay the exit
            await done.wait()
        del self._pending[name]
        if isinstance(found, list):
            self._known.put(name, (time.monotonic() + _KEEP, found))
        return found
