"""libcurl's sockets and timer on the event loop, for half the CPU of pycurl's `AsyncCurlMulti`."""

import asyncio
import select

import pycurl

_RESET_CHECK = 0.1  # seconds


class Multi:
    def __init__(self, most_idle: int) -> None:
        self._loop = asyncio.get_running_loop()
        self._multi = pycurl.CurlMulti()
        self._multi.setopt(pycurl.M_MAXCONNECTS, most_idle)
        self._multi.setopt(pycurl.M_SOCKETFUNCTION, self._watch)
        self._running: dict[pycurl.Curl, asyncio.Future[tuple[int, str] | None]] = {}
        self._watched: dict[int, int] = {}
        self._timer: asyncio.Handle | None = None
        self._is_due = False
        self._attend_to_resets()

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
        self._reset_timer.cancel()
        while self._running:
            self._multi.remove_handle(self._running.popitem()[0])
        for socket in [*self._watched]:
            self._watch(pycurl.POLL_REMOVE, socket)
        self._multi.close()

    def _watch(self, wanted: int, socket: int, *_: object) -> None:
        wanted = wanted & pycurl.POLL_INOUT
        before = self._watched.pop(socket, 0)
        if wanted:
            self._watched[socket] = wanted
        if wanted & pycurl.POLL_IN:
            self._loop.add_reader(socket, self._act, socket, pycurl.CSELECT_IN)
        elif before & pycurl.POLL_IN:
            self._loop.remove_reader(socket)
        if wanted & pycurl.POLL_OUT:
            self._loop.add_writer(socket, self._act, socket, pycurl.CSELECT_OUT)
        elif before & pycurl.POLL_OUT:
            self._loop.remove_writer(socket)

    def _act(self, socket: int, event: int) -> None:
        self._multi.socket_action(socket, event)
        self._tend_soon()

    def _attend_to_resets(self) -> None:
        """uvloop reports a socket's error once, when libcurl may be reading what came first."""
        self._reset_timer = self._loop.call_later(_RESET_CHECK, self._attend_to_resets)
        poll = select.poll()
        for socket in self._watched:
            poll.register(socket, 0)  # errors and hang-ups need no asking
        for socket, _ in poll.poll(0):
            self._act(socket, self._watched.get(socket, 0))

    def _tend_soon(self) -> None:
        if not self._is_due:
            self._is_due = True
            self._loop.call_soon(self._tend)

    def _tend(self) -> None:
        """Once for all that happened in a turn of the loop."""
        self._is_due = False
        if self._multi.closed:
            return
        self._multi.socket_action(pycurl.SOCKET_TIMEOUT, 0)
        _, whole, failed = self._multi.info_read()
        for curl, error in [(c, None) for c in whole] + [(f[0], f[1:]) for f in failed]:
            if not self._running[curl].done():
                self._running[curl].set_result(error)
        if self._timer:
            self._timer.cancel()
        if (wait := self._multi.timeout()) >= 0:
            self._timer = self._loop.call_later(wait / 1000, self._tend)
