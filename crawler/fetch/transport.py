"""httpx's transport interface over aiohttp, which takes a tenth of the stock transport's CPU.

Parsing a URL and headers into httpx's types costs as much again as aiohttp does. So the request
and response here are httpx's, but they fill in those parts only if somebody looks.
"""

import socket
import ssl
from collections import OrderedDict
from contextvars import ContextVar
from functools import cached_property, partial
from typing import Any

import aiohttp
import httpx
import yarl
from aiohttp.abc import AbstractResolver, ResolveResult

from crawler import urls
from crawler.errors import UsageError
from crawler.threads import Threads

_LOOKUPS = 64
_MAX_HEADER = 256 * 1024
_guarded = ContextVar("guarded", default=False)


class CertificateError(httpx.ConnectError):
    pass


class PrivateAddress(httpx.ConnectError):
    pass


class _Refused(OSError):
    pass


# The first match wins.
_ERRORS: list[tuple[type[Exception], type[httpx.TransportError]]] = [
    (aiohttp.ClientConnectorCertificateError, CertificateError),
    (aiohttp.ClientProxyConnectionError, httpx.ConnectError),
    (aiohttp.ClientHttpProxyError, httpx.ProxyError),
    (aiohttp.ClientConnectorError, httpx.ConnectError),
    (aiohttp.ConnectionTimeoutError, httpx.ConnectTimeout),
    (aiohttp.ServerTimeoutError, httpx.ReadTimeout),
    (aiohttp.ClientConnectionError, httpx.ReadError),
    (ValueError, httpx.LocalProtocolError),
    (Exception, httpx.RemoteProtocolError),
]
_FAILURES = (aiohttp.ClientError, aiohttp.http.HttpProcessingError, ValueError)


def _translate(error: Exception) -> httpx.TransportError:
    if isinstance(getattr(error, "os_error", None), _Refused):
        return PrivateAddress(str(error))
    return next(ours for theirs, ours in _ERRORS if isinstance(error, theirs))(_describe(error))


def _describe(error: Exception) -> str:
    if isinstance(error, aiohttp.ClientConnectorError):
        return f"cannot connect to {error.host}:{error.port}: {error.__cause__ or error}"
    return str(getattr(error, "message", error)) or type(error).__name__


def _open_socket(address: Any) -> socket.socket:
    """The guard sits here, where the address is the very one that will be connected to."""
    family, kind, protocol, _, (ip, *_) = address
    if _guarded.get() and urls.is_private(ip):
        raise _Refused(0, "a private address")
    return socket.socket(family, kind, protocol)


class _Resolver(AbstractResolver):
    """uvloop's own look-ups share four threads, which a few dead name servers would fill."""

    def __init__(self) -> None:
        self._threads = Threads(_LOOKUPS)

    async def resolve(self, host: str, port: int = 0, family: int = 0) -> list[ResolveResult]:
        lookup = partial(socket.getaddrinfo, host, port, family, socket.SOCK_STREAM)
        flags = socket.AI_NUMERICHOST | socket.AI_NUMERICSERV
        return [
            ResolveResult(
                hostname=host, host=str(at[0]), port=int(at[1]), family=kind, proto=0, flags=flags
            )
            for kind, _, _, _, at in await self._threads.run(lookup)
        ]

    async def close(self) -> None:
        pass


class _Pool(aiohttp.TCPConnector):
    """aiohttp bounds the connections in use, but a broad crawl's idle ones only by their age."""

    def __init__(self, most_idle: int, **options: Any) -> None:
        super().__init__(**options)
        self._most_idle = most_idle
        self._released: OrderedDict[Any, Any] = OrderedDict()

    def _release(self, key: Any, protocol: Any, *, should_close: bool = False) -> None:
        super()._release(key, protocol, should_close=should_close)
        self._released[protocol] = key
        self._released.move_to_end(protocol)
        if len(self._released) > self._most_idle:
            oldest, key = self._released.popitem(last=False)
            idle = self._conns.get(key)
            if idle and idle[0][0] is oldest:  # and so not in use again
                idle.popleft()
                oldest.close()
                if not idle:
                    del self._conns[key]


class WireRequest(httpx.Request):
    """`href` is sent as it is; httpx would escape it again. `guarded` bars private addresses."""

    def __init__(
        self,
        method: str,
        href: str,
        fields: dict[str, str],
        body: bytes,
        proxy: str | None,
        guarded: bool,
    ) -> None:
        self.method, self.href, self.fields, self._content = method, href, fields, body
        self.proxy, self.guarded = proxy, guarded
        self.stream, self.extensions = httpx.ByteStream(body), {}

    def __getattr__(self, name: str) -> Any:
        if name == "url":
            self.url = httpx.URL(self.href)
        elif name == "headers":
            self.headers = httpx.Headers(self.fields, encoding="utf-8")
        return object.__getattribute__(self, name)


class WireResponse(httpx.Response):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self.status_code, self.stream = response.status, _Body(response)
        self.raw_headers = response.raw_headers

    def __getattr__(self, name: str) -> Any:
        if "headers" not in vars(self):
            super().__init__(self.status_code, headers=self.raw_headers, stream=self.stream)
        return object.__getattribute__(self, name)


class _Body(httpx.AsyncByteStream):
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    def __aiter__(self) -> "_Body":
        return self

    async def __anext__(self) -> bytes:
        try:
            if chunk := await self._response.content.readany():
                return chunk
        except _FAILURES as error:
            raise _translate(error) from error
        raise StopAsyncIteration

    async def aclose(self) -> None:
        self._response.release()


class Transport(httpx.AsyncBaseTransport):
    def __init__(self, most_idle: int, timeout: httpx.Timeout, ca_file: str | None) -> None:
        self._ca_file = ca_file
        if ca_file:
            _ = self._tls  # a bad file is reported before the crawl starts
        pool = _Pool(
            most_idle, limit=0, resolver=_Resolver(), ttl_dns_cache=300, socket_factory=_open_socket
        )
        self._session = aiohttp.ClientSession(
            connector=pool,
            cookie_jar=aiohttp.DummyCookieJar(),
            timeout=aiohttp.ClientTimeout(
                sock_connect=timeout.connect, sock_read=timeout.read, ceil_threshold=float("inf")
            ),
            auto_decompress=False,
            max_line_size=_MAX_HEADER,
            max_field_size=_MAX_HEADER,
            max_headers=1000,
        )

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        context = httpx.create_ssl_context()
        if self._ca_file:
            try:
                context.load_verify_locations(self._ca_file)
            except OSError as error:
                raise UsageError(f"cannot load ca_file {self._ca_file}: {error}") from None
        return context

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        assert isinstance(request, WireRequest)
        href, proxy = request.href, request.proxy
        _guarded.set(request.guarded and not proxy)
        try:
            response = await self._session.request(
                request.method,
                yarl.URL(href, encoded=True),
                headers=request.fields,
                data=request.content or None,
                allow_redirects=False,
                proxy=proxy,
                ssl=self._tls if href[4] == "s" or proxy else True,
            )
        except _FAILURES as error:
            raise _translate(error) from error
        return WireResponse(response)

    async def aclose(self) -> None:
        await self._session.close()
