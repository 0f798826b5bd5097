"""The last layer: a request's headers and address guard, as the backend takes them."""

import base64
from urllib.parse import unquote_to_bytes

from crawler import urls
from crawler.fetch import bodies, robots_txt
from crawler.fetch.backends.base import Backend, Fault, NetworkError, Outgoing
from crawler.fetch.base import Fetch, Purpose
from crawler.records.page import Page
from crawler.secrets import without_secrets
from crawler.settings import Settings, as_list
from crawler.spider.hooks import Hooks

_VALIDATORS = {"If-None-Match": "etag", "If-Modified-Since": "last-modified"}


class Wire:
    def __init__(
        self, backend: Backend, settings: Settings, hooks: Hooks, start_sites: frozenset[str]
    ) -> None:
        self._backend, self._hooks, self._start_sites = backend, hooks, start_sites
        self._max_body = settings.max_body
        self._private = urls.hostnames(as_list(settings.private_hosts), "private_hosts")
        self._headers = {
            "User-Agent": settings.user_agent,
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.8",
            "Accept-Encoding": bodies.ENCODINGS,
            **{name.title(): value for name, value in settings.headers.items()},
        }
        self._public_headers = without_secrets(self._headers)

    async def send(self, fetch: Fetch) -> Page:
        request, domains = fetch.request, self._hooks.rules.domains
        method, url, body = request.method, urls.without_userinfo(request.url), request.body
        named = self._is_named(fetch)
        guarded = not (named or fetch.local or self._is_listed(urls.hostname(url)))
        if guarded and urls.is_local(url):
            raise NetworkError(Fault.PRIVATE, url)
        trusted = not fetch.strayed and (named or (bool(domains) and urls.within(url, domains)))
        headers = _headers(fetch, self._headers if trusted else self._public_headers)
        # The hook is where tokens are added, so it does not see where a redirect strays to.
        if self._hooks.prepares and not fetch.strayed:
            method, url, headers, body = await self._hooks.prepare(method, url, headers, body)
        limit = self._max_body
        if fetch.purpose is Purpose.ROBOTS:
            limit = max(limit, 16 * robots_txt.MAX_SIZE)
        reading = limit, fetch.sink, request.body_types
        outgoing = Outgoing(method, url, headers, body, fetch.proxy, guarded, *reading)
        page = await self._backend.send(outgoing)
        if page.status == 407 and fetch.proxy:
            raise NetworkError(Fault.PROXY_DOWN, "it wants a password (HTTP 407)")
        page.url = request.url
        return page

    def _is_listed(self, name: str) -> bool:
        return name in self._hooks.rules.domains or name in self._private

    def _is_named(self, fetch: Fetch) -> bool:
        """Whether the spider itself named this host, and no page merely led to it."""
        if fetch.slot.queue and fetch.slot.queue.named:
            return True
        is_direct = fetch.purpose is Purpose.DIRECT and not fetch.strayed
        return is_direct or urls.site(fetch.request.url) in self._start_sites


def _headers(fetch: Fetch, defaults: dict[str, str]) -> dict[str, str]:
    url, previous = fetch.request.url, fetch.previous
    headers = defaults | fetch.request.headers
    if "@" in url and (userinfo := url.split("/", 3)[2].rpartition("@")[0]):
        name, _, password = userinfo.partition(":")
        basic = base64.b64encode(unquote_to_bytes(f"{name}:{password}")).decode()
        headers.setdefault("Authorization", f"Basic {basic}")
    if previous and previous.url == url:
        headers |= {ask: v for ask, name in _VALIDATORS.items() if (v := previous.header(name))}
    if fetch.cookie:
        headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), fetch.cookie)))
    return headers
