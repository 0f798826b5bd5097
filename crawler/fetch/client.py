"""One HTTP exchange: headers, cookies and the spider's hook going out, a whole `Page` coming in."""

import base64
import time
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import unquote_to_bytes

import httpx

from crawler import urls
from crawler.fetch import bodies
from crawler.fetch.backends.base import Backend, Fault, NetworkError, Outgoing
from crawler.fetch.backends.base import Sink as Sink
from crawler.fetch.backends.curl import CurlBackend
from crawler.fetch.backends.transport import TransportBackend
from crawler.fetch.proxies import Proxies
from crawler.fetch.redirects import Hop, without_secrets
from crawler.records.page import Page
from crawler.settings import Settings, as_list

Hook = Callable[[httpx.Request], Awaitable[Any]]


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
        self._backend: Backend = (
            TransportBackend(transport, settings, time.monotonic)
            if transport
            else CurlBackend(settings, time.monotonic)
        )
        self._headers = {
            "User-Agent": settings.user_agent,
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.8",
            "Accept-Encoding": bodies.ENCODINGS,
            **{name.title(): value for name, value in settings.headers.items()},
        }
        self._public_headers = without_secrets(self._headers)

    async def close(self) -> None:
        await self._backend.close()

    async def send(self, hop: Hop, sink: Sink | None = None, at_least: int = 0) -> Page:
        """Raises httpx's errors, and `Fail` for a body over the limit."""
        try:
            request = self._build(hop, sink, max(self._settings.max_body, at_least))
            if self._hook and not hop.strayed:
                request = await _hooked(request, self._hook)
            page = await self._backend.send(request)
        except NetworkError as error:
            raise error.as_httpx() from error
        page.url = hop.url
        return page

    def _build(self, hop: Hop, sink: Sink | None, limit: int) -> Outgoing:
        href, proxy = urls.without_userinfo(hop.url), self._proxies.pick(hop.url)
        if hop.guarded and urls.is_local(href):
            raise NetworkError(Fault.PRIVATE, href)
        headers = {**(self._headers if hop.trusted else self._public_headers), **hop.headers}
        if href != hop.url:
            name, _, password = hop.url.split("/", 3)[2].rpartition("@")[0].partition(":")
            basic = base64.b64encode(unquote_to_bytes(f"{name}:{password}")).decode()
            headers.setdefault("Authorization", f"Basic {basic}")
        if hop.conditions:
            headers |= hop.conditions
        if cookie := hop.cookie:
            headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), cookie)))
        return Outgoing(hop.method, href, headers, hop.body, proxy, hop.guarded, limit, sink)


async def _hooked(out: Outgoing, hook: Hook) -> Outgoing:
    request = httpx.Request(
        out.method, out.url, headers=out.headers, stream=httpx.ByteStream(out.body)
    )
    request.read()
    url = request.url
    await hook(request)
    href = out.url if request.url == url else str(request.url)
    fields = {name.decode(): value.decode() for name, value in request.headers.raw}
    return out._replace(method=request.method, url=href, headers=fields, body=request.content)
