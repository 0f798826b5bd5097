"""Host names. libcurl has twenty threads to look them up, which a few dead name servers fill."""

import asyncio
import socket
import time
from functools import partial

from crawler.fetch.backends.base import Fault, NetworkError
from crawler.memory.cache import Recent
from crawler.process.threads import Threads

_KEEP = 300  # seconds


class Resolver:
    def __init__(self) -> None:
        self._threads = Threads(asyncio.get_running_loop())
        self._known: Recent[str, tuple[float, asyncio.Future[list[str] | str]]] = Recent(10_000)

    async def addresses(self, name: str) -> list[str]:
        """Callers share a look-up, so a dead name holds one thread however often it is asked."""
        known = self._known.get(name)
        if not known or known[0] < time.monotonic():
            lookup = self._threads.submit(partial(_look_up, name))
            known = self._known.put(name, (time.monotonic() + _KEEP, lookup))
        if isinstance(found := await asyncio.shield(known[1]), str):
            self._known.discard(name)
            raise NetworkError(Fault.CONNECT, found)
        return found


def _look_up(name: str) -> list[str] | str:
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(name, 0, type=socket.SOCK_STREAM)]
    except (OSError, UnicodeError) as error:
        return f"cannot look up {name}: {error}"
