"""The layer that follows redirects. Each hop passes all the layers below on its own."""

from dataclasses import replace
from string import punctuation
from urllib.parse import quote

from crawler import urls
from crawler.errors import Fail, Gone, Postponed, Retry, Setback, Skip
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.hosts.health import is_stranded
from crawler.records.page import Page, turns_to_get
from crawler.records.work import TEMPORARY_REDIRECTS
from crawler.text.secrets import harmless

_MAX_REDIRECTS = 20


class Redirects:
    def __init__(self, below: Send, context: Context) -> None:
        self._below = below
        self._settings = context.settings
        self._scheduler = context.scheduler
        self._rules = context.hooks.rules

    async def send(self, first: Fetch) -> Page:
        page = await self._below(first)
        if not page.is_redirect or first.purpose is Purpose.ASSET:  # a browser follows its own
            return page
        if first.claim and self._rules.accepts(page.status):
            return page
        try:
            page = await self._unless_turned_away(first, page)
        except Setback as setback:
            if setback.page:
                setback.page.history = [*first.redirects]
            elif first.claim:
                setback.redirects = Page.redirects_only([*first.redirects])
            raise
        page.history = [*first.redirects]
        return page

    async def _unless_turned_away(self, first: Fetch, page: Page) -> Page:
        """A waiting room is no evidence that the page has left the crawl."""
        try:
            return await self._to_the_end(first, page)
        except Skip as skip:
            statuses = [hop.status for hop in first.redirects]
            temporary = [status for status in statuses if status in TEMPORARY_REDIRECTS]
            status = skip.status = (temporary or statuses)[-1]
            if not (temporary and first.claim and first.claim.gave) or isinstance(skip, Gone):
                raise
            cause = f"temporary redirect: {skip.cause.removeprefix('redirect: ')}"
            raise Fail(f"{cause}: {skip.url}", cause=cause, status=status) from None

    async def _to_the_end(self, first: Fetch, page: Page) -> Page:
        fetch = first
        been: set[tuple[str, str, frozenset[str]]] = set()
        cookies: frozenset[str] = frozenset()  # a page may well answer otherwise with a new one
        for _ in range(_MAX_REDIRECTS):
            been.add((fetch.request.method, fetch.request.url, cookies))
            cookies |= {value for name, value in page.headers if name == "set-cookie"}
            first.redirects.append(page.as_hop())
            source = fetch.request.url
            fetch = _follow(fetch, page)
            fetch.request = self._rules.authorised(fetch.request, source)
            url = first.final_url = fetch.request.url
            if (fetch.request.method, url, cookies) in been:
                raise Fail(f"redirect loop at {url}", cause="redirect loop", status=page.status)
            if first.claim and not self._in_scope(url, first):
                raise Skip(f"redirect: {urls.OFF_SITE}", url)
            if (
                first.claim
                and first.claim.depth
                and (bar := self._rules.scope.bar(url, is_page=False))
            ):
                raise Skip(f"redirect: {bar}", url)
            page = await self._hop(fetch, first)
            if not page.is_redirect or (first.claim and self._rules.accepts(page.status)):
                return page
        reason = f"redirect loop: more than {_MAX_REDIRECTS} hops"
        raise Fail(reason, cause="redirect loop", status=page.status)

    async def _hop(self, fetch: Fetch, first: Fetch) -> Page:
        try:
            return await self._below(fetch)
        except (Postponed, Retry) as wait:
            # A row waits for its own host, but the run could not tell that it is stranded here.
            host = urls.site(fetch.request.url)
            now = self._scheduler.clock()
            health = self._scheduler.queue(host).health
            if is_stranded(health, now, self._settings) and host != urls.site(first.request.url):
                reason = f"it redirects to {host}, which stays down or paused"
                raise Fail(reason, cause="redirect: host down") from wait
            raise

    def _in_scope(self, url: str, first: Fetch) -> bool:
        if first.request.confined and urls.site(url) != urls.site(first.request.url):
            return False
        return urls.within(url, self._rules.domains)


def _follow(fetch: Fetch, page: Page) -> Fetch:
    location = page.header("location") or ""
    before = fetch.request
    try:
        url = urls.resolve(quote(location, safe=f"{punctuation} ", encoding="latin-1"), before.url)
    except ValueError:
        reason = f"redirected to {location[:200]!r}, which is not a URL"
        raise Fail(reason, cause="bad redirect", status=page.status) from None
    if flaw := urls.flaw(url):
        raise Skip(f"redirect: {flaw}", url[:200])
    request = before.at(urls.as_linked(before.url, url))
    if turns_to_get(before.method, page.status):
        request.method = "GET"
        request.body = b""
        request.headers = {n: v for n, v in before.headers.items() if not n.startswith("Content-")}
    leaves = urls.leaves_site(before.url, url)
    if leaves:
        request.headers = harmless(request.headers)
    request.referrer = before.referrer and before.referrer.redirected(before.url, page.headers)
    strayed = fetch.strayed or leaves
    return replace(fetch, request=request, local=urls.is_local(before.url), strayed=strayed)
