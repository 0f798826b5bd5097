"""What every backend does alike: check the request, collect the body, keep the deadlines."""

import asyncio
import contextlib
import re
import tempfile
from collections.abc import Awaitable, Callable
from functools import lru_cache
from typing import BinaryIO

from crawler.errors import Halted
from crawler.fetch import bodies
from crawler.fetch.backends.base import Fault, NetworkError, Outgoing, Sink
from crawler.memory import limit
from crawler.options.settings import Settings
from crawler.records.page import Page

_SWEEP = 0.1  # seconds
_DRAINED = 2**16  # bytes; an unwanted body this short costs less than a new connection
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NOT_IN_VALUE = re.compile(r"[\r\n\x00\ud800-\udfff]")
_NOT_IN_COOKIE = re.compile(r"[\r\n\x00\ud800-\udc7f\udd00-\udfff]")  # the rest stand for bytes


def header_lines(request: Outgoing) -> list[bytes]:
    """Refuses what would be read as more than one header or request."""
    if not _TOKEN.fullmatch(request.method):
        raise NetworkError(Fault.UNSENDABLE, f"{request.method!r} is not an HTTP method")
    return [*map(_header_line, request.headers.items())]


@lru_cache(maxsize=256)  # most are the same in every request
def _header_line(header: tuple[str, str]) -> bytes:
    """As libcurl takes it: one with no value ends in a semicolon."""
    name, value = header
    forbidden = _NOT_IN_COOKIE if name.lower() == "cookie" else _NOT_IN_VALUE
    if not _TOKEN.fullmatch(name) or forbidden.search(value):
        raise NetworkError(Fault.UNSENDABLE, f"a forbidden character in the header {name!r}")
    return header_bytes(f"{name}: {value}" if value.strip(" \t") else f"{name};")


def header_bytes(text: str) -> bytes:
    """UTF-8, except that a cookie goes back as the bytes that came."""
    return text.encode(errors="surrogateescape")


class _Unwanted(Exception):
    """Breaks off a transfer whose head is all that was asked for."""


class Transfer:
    """One response as it arrives."""

    connected = False
    size = 0
    head: Page | None = None
    sink: Sink | None = None  # the request's, once it is open
    is_wanted = True  # its body
    timeout: NetworkError | None = None
    most_in_memory = 0  # a longer body waits in a temporary file
    _file: BinaryIO | None = None
    _heard: tuple[object, float] = (None, 0)  # its latest progress, and when

    def __init__(self, request: Outgoing) -> None:
        task = asyncio.current_task()
        assert task
        self.request = request
        self.task = task
        self._chunks: list[bytes] = []

    def progress(self) -> object:
        """Changes whenever the other side shows life."""
        return self.connected, self.head is None, self.size

    def check_time(self, settings: Settings, started: float, now: float) -> None:
        if (progress := self.progress()) != self._heard[0]:
            self._heard = progress, now
        whole = settings.task_timeout if self.sink else settings.request_timeout
        overall = Fault.REQUEST_TIMEOUT, "no whole response", started, whole
        if self.connected:
            phase = Fault.READ_TIMEOUT, "no data", self._heard[1], settings.read_timeout
        else:
            phase = Fault.CONNECT_TIMEOUT, "no connection", started, settings.connect_timeout
        for kind, what, since, seconds in (overall, phase):
            if now - since > seconds and not self.timeout:
                self.timeout = NetworkError(kind, f"{what} within {seconds:g} s")
                self.task.cancel()

    def begin(self, head: Page) -> None:
        self.head = head
        if self.request.body_types is not None:
            self.is_wanted = head.media_type in self.request.body_types
            head.is_truncated = not self.is_wanted
        if self.request.sink and 200 <= head.status < 300:
            self.sink = self.request.sink
            self.sink.open(head)

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if not self.is_wanted:
            length = (self.head and self.head.header("content-length")) or ""
            if not (length.isdecimal() and max(float(length), self.size) <= _DRAINED):
                raise _Unwanted
        elif self.sink:
            self.sink.write(chunk)
        elif self.size > self.request.limit:
            raise bodies.too_large(self.request.limit)
        else:
            self._chunks.append(chunk)
            if self.size > self.most_in_memory:
                self._spill()

    def _spill(self) -> None:
        try:
            self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
            self._file.writelines(self._chunks)
            self._file.flush()
        except OSError as error:
            raise Halted(f"cannot keep a large body in a temporary file: {error}") from None
        self._chunks.clear()

    def body(self) -> bytes:
        """As it was sent."""
        if self._file:
            self._file.seek(0)
        return self._file.read() if self._file else b"".join(self._chunks)

    def page(self) -> Page:
        assert self.head
        self.head.content = bodies.decode(self.head, self.body(), self.request.limit)
        return self.head

    def close(self, *, whole: bool) -> None:
        self.head = None
        self._chunks = []  # a backend may hold on to the transfer
        if self._file:
            with contextlib.suppress(OSError):  # it has what a full disk refused
                self._file.close()
        if self.sink:
            self.sink.close(whole=whole)


class Transfers:
    """Those in flight. One sweep keeps their deadlines, since a timer cannot follow `clock`."""

    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._clock = clock
        self._open: dict[Transfer, float] = {}  # when each began
        self._sweep()

    def close(self) -> None:
        self._timer.cancel()

    async def run(self, transfer: Transfer, exchange: Awaitable[None]) -> Page:
        """`exchange` feeds `transfer` until the response is whole."""
        self._open[transfer] = self._clock()
        whole = False
        transfer.most_in_memory = limit.LIMIT // self._settings.concurrency
        try:
            await exchange
            whole = True
            del self._open[transfer]
            if transfer.request.room:
                await transfer.request.room()
            return transfer.page()
        except _Unwanted:
            return transfer.page()
        except (NetworkError, asyncio.CancelledError) as error:
            if transfer.timeout and transfer.task.uncancel():
                raise
            failure = transfer.timeout or error
            head = transfer.head
            if isinstance(failure, NetworkError) and head and head.is_redirect:
                return head  # browsers do not read a redirect's body
            raise failure from None
        finally:
            self._open.pop(transfer, None)
            transfer.close(whole=whole)

    def _sweep(self) -> None:
        now = self._clock()
        for transfer, started in self._open.items():
            transfer.check_time(self._settings, started, now)
        self._timer = asyncio.get_running_loop().call_later(_SWEEP, self._sweep)
