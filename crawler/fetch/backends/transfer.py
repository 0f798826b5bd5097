"""What every backend does alike: check the request, collect the body, keep the deadlines."""

import asyncio
import re
from collections.abc import Awaitable, Callable

from crawler.fetch import bodies
from crawler.fetch.backends.base import Fault, NetworkError, Outgoing, Sink
from crawler.records.page import Page
from crawler.settings import Settings

_SWEEP = 0.1  # seconds
_TOKEN = re.compile(r"[\w!#$%&'*+.^`|~-]+", re.ASCII)
_NOT_IN_VALUE = re.compile(r"[\r\n\x00\ud800-\udfff]")


def check(request: Outgoing) -> None:
    """Refuse what would be read as more than one header or request."""
    if not _TOKEN.fullmatch(request.method):
        raise NetworkError(Fault.UNSENDABLE, f"{request.method!r} is not an HTTP method")
    for name, value in request.headers.items():
        if not _TOKEN.fullmatch(name) or _NOT_IN_VALUE.search(value):
            raise NetworkError(Fault.UNSENDABLE, f"a forbidden character in the header {name!r}")


class Transfer:
    """One response as it arrives."""

    def __init__(self, request: Outgoing) -> None:
        self.request = request
        self.connected = False
        self.head: Page | None = None
        self.sink: Sink | None = None  # the request's, once it is open
        self.size = 0
        self._chunks: list[bytes] = []

    def progress(self) -> object:
        """Changes whenever the other side shows life."""
        return self.connected, self.head is None, self.size

    def begin(self, head: Page) -> None:
        self.head = head
        if self.request.sink and 200 <= head.status < 300:
            self.sink = self.request.sink
            self.sink.open(head)

    def add(self, chunk: bytes) -> None:
        self.size += len(chunk)
        if self.sink:
            self.sink.write(chunk)
        elif self.size > self.request.limit:
            raise bodies.too_large(self.request.limit)
        else:
            self._chunks.append(chunk)

    def page(self) -> Page:
        assert self.head
        self.head.content = bodies.decode(self.head, b"".join(self._chunks), self.request.limit)
        return self.head

    def close(self, *, whole: bool) -> None:
        self.head, self._chunks = None, []  # a backend may hold on to the transfer
        if self.sink:
            self.sink.close(whole=whole)


class _Watch:
    """The deadlines of one transfer."""

    def __init__(self, transfer: Transfer, now: float) -> None:
        self.alarm = asyncio.timeout(None)
        self.error: NetworkError | None = None
        self._transfer, self._started, self._heard = transfer, now, now
        self._progress: object = None

    def look(self, settings: Settings, now: float) -> None:
        transfer = self._transfer
        if (progress := transfer.progress()) != self._progress:
            self._progress, self._heard = progress, now
        whole = settings.task_timeout if transfer.sink else settings.request_timeout
        if now - self._started > whole:
            self._ring(Fault.REQUEST_TIMEOUT, "no whole response", whole)
        elif not transfer.connected and now - self._started > settings.connect_timeout:
            self._ring(Fault.CONNECT_TIMEOUT, "no connection", settings.connect_timeout)
        elif transfer.connected and now - self._heard > settings.read_timeout:
            self._ring(Fault.READ_TIMEOUT, "no data", settings.read_timeout)

    def _ring(self, kind: Fault, what: str, seconds: float) -> None:
        if not self.error:
            self.error = NetworkError(kind, f"{what} within {seconds:g} s")
            self.alarm.reschedule(0)


class Transfers:
    """Those in flight. One sweep keeps their deadlines, since a timer cannot follow `clock`."""

    def __init__(self, settings: Settings, clock: Callable[[], float]) -> None:
        self._settings, self._clock = settings, clock
        self._watches: set[_Watch] = set()
        self._sweeping = False

    async def run(self, transfer: Transfer, exchange: Awaitable[None]) -> Page:
        """`exchange` feeds `transfer` until the response is whole."""
        whole = False
        try:
            await self._in_time(transfer, exchange)
            whole = True
            return transfer.page()
        except NetworkError:
            head = transfer.head
            if head and 300 <= head.status < 400 and head.header("location"):
                return head  # browsers do not read a redirect's body
            raise
        finally:
            transfer.close(whole=whole)

    async def _in_time(self, transfer: Transfer, exchange: Awaitable[None]) -> None:
        self._watches.add(watch := _Watch(transfer, self._clock()))
        self._sweep_soon()
        try:
            async with watch.alarm:
                await exchange
        except TimeoutError as error:
            raise watch.error or NetworkError(Fault.REQUEST_TIMEOUT, str(error)) from None
        finally:
            self._watches.remove(watch)

    def _sweep_soon(self) -> None:
        if self._watches and not self._sweeping:
            self._sweeping = True
            asyncio.get_running_loop().call_later(_SWEEP, self._sweep)

    def _sweep(self) -> None:
        self._sweeping, now = False, self._clock()
        for watch in self._watches:
            watch.look(self._settings, now)
        self._sweep_soon()
