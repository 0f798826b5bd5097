"""Host names, looked up on threads of our own.

libcurl has twenty threads for this, which a few dead name servers fill, and pycurl cannot add any.
"""

import asyncio
import contextlib
import socket
import threading
import time
from queue import SimpleQueue

from crawler.cache import Recent
from crawler.fetch.backends.base import Fault, NetworkError

_THREADS = 128
_KEEP = 300  # seconds


class Resolver:
    def __init__(self) -> None:
        self._known: Recent[str, tuple[float, list[str]]] = Recent(10_000)
        self._pending: dict[str, asyncio.Future[list[str] | Exception]] = {}
        self._questions: SimpleQueue[str | None] = SimpleQueue()
        self._threads = 0

    async def addresses(self, name: str) -> list[str]:
        known = self._known.get(name)
        if known and time.monotonic() < known[0]:
            return known[1]
        if name not in self._pending:  # so a dead name holds one thread, however often it is asked
            loop = asyncio.get_running_loop()
            self._pending[name] = loop.create_future()
            self._questions.put(name)
            if self._threads < min(len(self._pending), _THREADS):
                self._threads += 1  # an executor's would hold up the exit
                threading.Thread(target=self._serve, args=[loop], daemon=True).start()
        found = await asyncio.shield(self._pending[name])
        if isinstance(found, Exception):
            raise NetworkError(Fault.CONNECT, f"cannot look up {name}: {found}")
        return found

    def close(self) -> None:
        for _ in range(self._threads):
            self._questions.put(None)

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        while (name := self._questions.get()) and not loop.is_closed():
            try:
                answers = socket.getaddrinfo(name, 0, socket.AF_UNSPEC, socket.SOCK_STREAM)
                found: list[str] | Exception = [str(answer[4][0]) for answer in answers]
            except (OSError, UnicodeError) as error:
                found = error
            with contextlib.suppress(RuntimeError):  # the loop has closed
                loop.call_soon_threadsafe(self._answer, name, found)

    def _answer(self, name: str, found: list[str] | Exception) -> None:
        if isinstance(found, list):
            self._known.put(name, (time.monotonic() + _KEEP, found))
        self._pending.pop(name).set_result(found)
