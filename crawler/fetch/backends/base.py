"""What a backend is given, and how it fails."""

from collections.abc import Awaitable, Callable
from enum import StrEnum
from typing import TYPE_CHECKING, NamedTuple, Protocol

from crawler.records.page import Page

if TYPE_CHECKING:
    import httpx


class Sink(Protocol):
    """Takes a 2xx body as it arrives, still encoded. `close` follows every call of `open`."""

    def open(self, head: Page) -> None: ...
    def write(self, chunk: bytes) -> None: ...
    def close(self, *, whole: bool) -> None: ...


class Outgoing(NamedTuple):
    """`url` and `headers` are sent as they are. `guarded` bars private addresses."""

    method: str
    url: str
    headers: dict[str, str]
    body: bytes
    proxy: str | None
    guarded: bool
    limit: int  # of the body, in bytes, after decompression
    sink: Sink | None
    body_types: list[str] | None = None  # the only media types whose bodies are read
    referer: str | None = None  # apart from `headers`, which seldom change between requests
    room: Callable[[], Awaitable[None]] | None = None  # waits until the body may be in memory
    on_new_connection: bool = False  # since those that lie idle may be dead


class Backend(Protocol):
    async def send(self, request: Outgoing) -> Page:
        """Raises a `NetworkError`, `Fail` for a body over the limit, or what the sink raised."""

    async def close(self) -> None: ...


class Fault(StrEnum):
    CONNECT_TIMEOUT = "connect timeout"
    READ_TIMEOUT = "read timeout"
    REQUEST_TIMEOUT = "request timeout"
    CONNECT = "cannot connect"
    PROXY = "proxy error"
    PROXY_DOWN = "proxy down"
    LOST = "connection lost"
    BROKEN = "short or broken response"
    CERTIFICATE = "bad certificate"
    OBSOLETE_TLS = "obsolete TLS"
    PRIVATE = "private address"
    UNSENDABLE = "bad request"


class NetworkError(Exception):
    def __init__(self, kind: Fault, detail: str) -> None:
        super().__init__(detail)
        self.kind = kind
        self.was_refused = False  # something was there to refuse the connection
        self.verdict: Exception | None = None  # for the page whose `self.fetch` lets it through

    def as_httpx(self) -> "httpx.HTTPError":
        import httpx

        return {
            Fault.CONNECT_TIMEOUT: httpx.ConnectTimeout,
            Fault.READ_TIMEOUT: httpx.ReadTimeout,
            Fault.REQUEST_TIMEOUT: httpx.TimeoutException,
            Fault.PROXY: httpx.ProxyError,
            Fault.PROXY_DOWN: httpx.ProxyError,
            Fault.LOST: httpx.ReadError,
            Fault.BROKEN: httpx.RemoteProtocolError,
            Fault.UNSENDABLE: httpx.LocalProtocolError,
        }.get(self.kind, httpx.ConnectError)(str(self))


class Doubt(NetworkError):
    """Only a second response can show whether this one was whole."""

    def __init__(self) -> None:
        super().__init__(Fault.BROKEN, "the body has no stated length, and may have been cut off")
