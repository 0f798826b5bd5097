"""The last layer: a request's headers and address guard, as the backend takes them."""

import base64
import time
from functools import partial
from urllib.parse import unquote_to_bytes

from crawler import urls
from crawler.fetch import bodies, caching, robots_txt
from crawler.fetch.backends.base import Backend, Fault, NetworkError, Outgoing
from crawler.fetch.base import Fetch, Purpose
from crawler.fetch.context import Context
from crawler.options.settings import as_list
from crawler.records.page import Page
from crawler.text.secrets import harmless


class Wire:
    def __init__(self, backend: Backend, context: Context, start_sites: frozenset[str]) -> None:
        settings = context.settings
        hooks = context.hooks
        self._memory = context.memory
        self._backend = backend
        self._hooks = hooks
        self._start_sites = start_sites
        self._max_body = settings.max_body
        self._private = urls.hostnames(as_list(settings.private_hosts), "private_hosts")
        self._headers = {
            "User-Agent": settings.user_agent,
            "Accept": "text/html,application/xhtml+xml,*/*;q=0.8",
            "Accept-Encoding": bodies.ENCODINGS,
            **{name.title(): value for name, value in settings.headers.items()},
        }
        self._public_headers = harmless(self._headers)
        starts = hooks.rules.start_urls
        self._secure = {urls.hostname(url) for url in starts if urls.scheme(url) == "https"}
        self._plain = {urls.site(url) for url in starts if urls.scheme(url) == "http"}

    async def send(self, fetch: Fetch) -> Page:
        request = fetch.request
        domains = self._hooks.rules.domains
        method = request.method
        url = urls.without_userinfo(request.url)
        body = request.body
        named = self._is_named(fetch)
        guarded = not (named or fetch.local or self._is_listed(urls.hostname(url)))
        if guarded and urls.is_local(url):
            raise NetworkError(Fault.PRIVATE, url)
        trusted = not fetch.strayed and (named or (bool(domains) and urls.within(url, domains)))
        trusted = trusted and not self._is_downgraded(fetch)
        headers = _headers(fetch, self._headers if trusted else self._public_headers)
        # The hook is where tokens are added, so it does not see where a redirect strays to.
        if self._hooks.prepares and not fetch.strayed:
            given = headers
            method, url, headers, body = await self._hooks.prepare(method, url, headers, body)
            # A hook that sends the request elsewhere, as to a gateway, has named that site.
            if not trusted and url.split("/")[2:3] == [urls.host(request.url)]:
                kept = {name.title() for name in headers}
                headers = {n: v for n, v in given.items() if n in kept} | {
                    name.title(): value for name, value in harmless(headers).items()
                }
        referer = None
        is_link = fetch.purpose not in (Purpose.ROBOTS, Purpose.PROBE)
        if is_link and request.referrer and "referer" not in map(str.lower, headers):
            referer = request.referrer.header(request.url)
        selecting = {**headers, "Referer": referer} if referer else headers
        if fetch.previous and fetch.previous.url == request.url:
            headers = headers | caching.validators(fetch.previous, selecting)
        limit = self._max_body
        if fetch.purpose is Purpose.ROBOTS:
            limit = max(limit, 16 * robots_txt.MAX_SIZE)
        # Only a page waits for room. Any other request may be made by one that holds some.
        room = fetch.claim and partial(self._memory.room_for_body, fetch.claim.id)
        outgoing = Outgoing(
            method=method,
            url=url,
            headers=headers,
            body=body,
            proxy=fetch.proxy,
            guarded=guarded,
            limit=limit,
            sink=fetch.sink,
            body_types=request.body_types,
            referer=referer,
            room=room,
            on_new_connection=fetch.purpose is Purpose.PROBE,
        )
        page = await self._backend.send(outgoing)
        if fetch.sink and 200 <= page.status < 300:
            page.content = fetch.sink.start()  # for hooks to judge
        if fetch.claim:
            self._memory.hold_body(fetch.claim.id, len(page.content))
        if page.status == 407 and fetch.proxy:
            raise NetworkError(Fault.PROXY_DOWN, "it wants a password (HTTP 407)")
        page.fetched = time.time()
        page.url = request.url
        page.variant = caching.variant(page, selecting)
        return page

    def _is_downgraded(self, fetch: Fetch) -> bool:
        """Whether it goes in the clear to a site that was reached by https."""
        url = fetch.request.url
        referrer = fetch.request.referrer
        if urls.scheme(url) == "https" or urls.site(url) in self._plain:
            return False
        if fetch.purpose is Purpose.DIRECT or (fetch.claim and not fetch.claim.depth):
            return False  # the spider wrote this URL
        is_from_https = referrer is not None and urls.is_downgrade(referrer.url, url)
        return is_from_https or urls.hostname(url) in self._secure

    def _is_listed(self, name: str) -> bool:
        return name in self._hooks.rules.domains or name in self._private

    def _is_named(self, fetch: Fetch) -> bool:
        """Whether the spider itself named this host, and no page merely led to it."""
        if fetch.slot.queue and fetch.slot.queue.named:
            return True
        is_direct = fetch.purpose is Purpose.DIRECT and not fetch.strayed
        return is_direct or urls.site(fetch.request.url) in self._start_sites


def _headers(fetch: Fetch, defaults: dict[str, str]) -> dict[str, str]:
    url = fetch.request.url
    headers = defaults | fetch.request.headers
    if fetch.sink:
        headers |= fetch.sink.headers(url)
    if "@" in url and (userinfo := urls.userinfo(url)):
        name, _, password = userinfo.partition(":")
        basic = base64.b64encode(unquote_to_bytes(f"{name}:{password}")).decode()
        headers.setdefault("Authorization", f"Basic {basic}")
    if fetch.cookie:
        headers["Cookie"] = "; ".join(filter(None, (headers.get("Cookie"), fetch.cookie)))
    return headers
