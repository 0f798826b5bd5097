"""One HTTP exchange: headers, cookies and the spider's hook going out, a whole `Page` coming in."""

import asyncio
import base64
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast
from urllib.parse import unquote_to_bytes

import httpx

from crawler import urls
from crawler.fetch import bodies
from crawler.fetch.proxies import Proxies
from crawler.fetch.redirects import Hop, without_secrets
from crawler.fetch.transport import PrivateAddress, Transport, WireRequest, WireResponse
from crawler.records.page import Page
from crawler.settings import Settings, as_list

# Takes the head of a successful response and its body, in place of reading that into memory.
Sink = Callable[[Page, AsyncIterator[bytes]], Awaitable[None]]
Hook = Callable[[httpx.Request], Awaitable[Any]]


class RequestTimeout(httpx.TimeoutException):
    pass


class Client:
    def __init__(
        self,
        settings: Settings,
        hook: Hook | None,
        transport: httpx.AsyncBaseTransport | None,
    ) -> None:
        self._settings = settings
        self._hook = hook
        self._proxies = Proxies(as_list(settings.proxy))
        timeout = httpx.Timeout(settings.read_timeout, connect=settings.connect_timeout)
        most_idle = 2 * settings.concurrency
        self._transport = transport or Transport(most_idle, timeout, settings.ca_file)
        self._headers = {
            "User-Agent": settings.user_agent,
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.8",
            "Accept-Encoding": bodies.ENCODINGS,
            **{name.title(): value for name, value in settings.headers.items()},
        }
        self._public_headers = without_secrets(self._headers)

    async def close(self) -> None:
        await self._transport.aclose()

    async def send(self, hop: Hop, sink: Sink | None = None, at_least: int = 0) -> Page:
        """Raises httpx's errors, and `Fail` for a body over the limit."""
        request = self._build(hop)
        # The hook is where tokens are added, so it does not see where a redirect strays to.
        if self._hook and not hop.strayed:
            request = await _hooked(request, self._hook)
        seconds = self._settings.request_timeout
        try:
            async with asyncio.timeout(seconds) as deadline:
                response = await self._transport.handle_async_request(request)
                stream = cast(httpx.AsyncByteStream, response.stream)
                try:
                    raw = (
                        response.raw_headers
                        if isinstance(response, WireResponse)
                        else response.headers.raw
                    )
                    headers = [
                        (name.decode("latin-1").lower(), value.decode("latin-1"))
                        for name, value in raw
                    ]
                    page = Page(hop.url, response.status_code, headers)
                    if sink and 200 <= page.status < 300:
                        seconds = self._settings.task_timeout
                        deadline.reschedule(asyncio.get_running_loop().time() + seconds)
                        await sink(page, aiter(stream))
                    else:
                        limit = max(self._settings.max_body, at_least)
                        page.content = await bodies.read(page, aiter(stream), limit)
                finally:
                    await stream.aclose()
        except TimeoutError:
            raise RequestTimeout(f"no whole response within {seconds:g} s") from None
        return page

    def _build(self, hop: Hop) -> WireRequest:
        href, proxy = urls.without_userinfo(hop.url), self._proxies.pick(hop.url)
        if hop.guarded and urls.is_local(href):
            raise PrivateAddress(href)
        headers = {**(self._headers if hop.trusted else self._public_headers), **hop.headers}
        if href != hop.url:
            name, _, password = hop.url.split("/", 3)[2].rpartition("@")[0].partition(":")
            basic = base64.b64encode(unquote_to_bytes(f"{name}:{password}")).decode()
            headers.setdefault("Authorization", f"Basic {basic}")
        if hop.conditions:
            headers |= hop.conditions
        if cookie := hop.cookie:
            headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), cookie)))
        return WireRequest(hop.method, href, headers, hop.body, proxy, hop.guarded)


async def _hooked(request: WireRequest, hook: Hook) -> WireRequest:
    try:
        url = request.url
    except (httpx.InvalidURL, ValueError) as error:
        raise httpx.LocalProtocolError(str(error)) from None
    await hook(request)
    href = request.href if request.url == url else str(request.url)
    fields = {name.decode(): value.decode() for name, value in request.headers.raw}
    return WireRequest(
        request.method, href, fields, request.content, request.proxy, request.guarded
    )
