"""The backend for `transport=`: any httpx transport, which picks its own proxies and addresses."""

import ssl
from collections.abc import Callable
from typing import cast

import httpx

from crawler.fetch.backends.base import Fault, NetworkError, Outgoing
from crawler.fetch.backends.transfer import Transfer, Transfers, header_bytes, header_lines
from crawler.options.settings import Settings
from crawler.records.page import Page

# The first match wins.
_FAULTS: dict[type[Exception], Fault] = {
    httpx.ConnectTimeout: Fault.CONNECT_TIMEOUT,
    httpx.ReadTimeout: Fault.READ_TIMEOUT,
    httpx.TimeoutException: Fault.REQUEST_TIMEOUT,
    httpx.ConnectError: Fault.CONNECT,
    httpx.ProxyError: Fault.PROXY,
    httpx.NetworkError: Fault.LOST,
    httpx.LocalProtocolError: Fault.UNSENDABLE,
    httpx.InvalidURL: Fault.UNSENDABLE,
    httpx.HTTPError: Fault.BROKEN,
}


def from_httpx(error: httpx.HTTPError | httpx.InvalidURL) -> NetworkError:
    cause: BaseException | None = error
    while cause and not isinstance(cause, ssl.SSLCertVerificationError):
        cause = cause.__cause__ or cause.__context__
    kind = next(kind for theirs, kind in _FAULTS.items() if isinstance(error, theirs))
    return NetworkError(Fault.CERTIFICATE if cause else kind, str(error) or type(error).__name__)


class TransportBackend:
    def __init__(
        self, transport: httpx.AsyncBaseTransport, settings: Settings, clock: Callable[[], float]
    ) -> None:
        self._transport = transport
        self._transfers = Transfers(settings, clock)
        self._timeout = httpx.Timeout(None, connect=settings.connect_timeout)

    async def send(self, request: Outgoing) -> Page:
        header_lines(request)  # only for its checks
        transfer = Transfer(request)
        transfer.connected = True  # only the transport can tell, so it keeps that deadline
        return await self._transfers.run(transfer, self._exchange(transfer))

    async def close(self) -> None:
        self._transfers.close()
        await self._transport.aclose()

    async def _exchange(self, transfer: Transfer) -> None:
        try:
            response = await self._transport.handle_async_request(self._build(transfer.request))
            stream = cast(httpx.AsyncByteStream, response.stream)
            try:
                headers = [
                    (name.decode("latin-1").lower(), value.decode("latin-1"))
                    for name, value in response.headers.raw
                ]
                transfer.begin(Page(transfer.request.url, response.status_code, headers))
                async for chunk in stream:
                    transfer.add(chunk)
            finally:
                await stream.aclose()
        except (httpx.HTTPError, httpx.InvalidURL) as error:
            raise from_httpx(error) from error

    def _build(self, request: Outgoing) -> httpx.Request:
        built = httpx.Request(
            request.method,
            request.url,
            headers=[(name.encode(), header_bytes(text)) for name, text in request.headers.items()],
            content=request.body,
            extensions={"timeout": self._timeout.as_dict()},
        )
        if request.referer:
            built.headers["Referer"] = request.referer
        target = f"/{request.url.split('/', 3)[3]}".encode()
        if target != built.url.raw_path:  # httpx has respelled it
            built.extensions["target"] = target
        return built
