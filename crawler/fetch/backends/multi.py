"""libcurl's sockets and timer on the event loop, for half the CPU of pycurl's `AsyncCurlMulti`."""

import asyncio
import selectors

import pycurl


class Multi:
    """The loop watches one selector, which has all the sockets.

    They are served as a batch, and an error on one is reported until libcurl has dealt with it,
    where uvloop would report it once. The selector's events have the same numbers as libcurl's.
    """

    def __init__(self, most_idle: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, most_idle)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._running: dict[pycurl.Curl, asyncio.Future[tuple[int, str] | None]] = {}
        self._sockets = selectors.DefaultSelector()
        self._watched: set[int] = set()  # the selector's own map raises to say no, which is slow
        self._timer: asyncio.Handle | None = None
        self._is_due = False
        self._loop.add_reader(self._sockets.fileno(), self._tend)

    async def perform(self, curl: pycurl.Curl) -> tuple[int, str] | None:
        """Returns libcurl's error code and message, if it failed."""
        self._multi.add_handle(curl)
        done: asyncio.Future[tuple[int, str] | None] = self._loop.create_future()
        self._running[curl] = done
        self._tend_soon()
        try:
            return await done
        finally:
            if self._running.pop(curl, None):
                self._multi.remove_handle(curl)

    def close(self) -> None:
        self._loop.remove_reader(self._sockets.fileno())
        while self._running:
            self._multi.remove_handle(self._running.popitem()[0])
        self._multi.close()
        self._sockets.close()

    def _watch(self, wanted: int, socket: int, *_: object) -> None:
        if socket in self._watched:
            self._watched.remove(socket)
            self._sockets.unregister(socket)
        if events := wanted & pycurl.POLL_INOUT:
            self._sockets.register(socket, events)
            self._watched.add(socket)

    def _tend_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._tend)

    def _tend(self) -> None:
        """Once for all that happened in a turn of the loop."""
        self._is_due = False
        if self._multi.closed:
            return
        for key, events in self._sockets.select(0):
            self._multi.socket_action(key.fd, events)
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, whole, failed = self._multi.info_read()
        for curl, error in [(c, None) for c in whole] + [(f[0], f[1:]) for f in failed]:
            if not self._running[curl].done():
                self._running[curl].set_result(error)
        if self._timer:
            self._timer.cancel()
        if (wait := self._multi.timeout()) >= 0:
            self._timer = self._loop.call_later(wait / 1000, self._tend)
