"""The layer that hands a fetched page to the browser, if its request asks for that."""

from dataclasses import replace
from typing import TYPE_CHECKING

from crawler import urls
from crawler.errors import Retry, Skip
from crawler.fetch import bodies
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.browser import snapshots
from crawler.fetch.browser.chromium import Browser, NoBrowser
from crawler.fetch.browser.cookies import TabCookies
from crawler.fetch.browser.polls import LongPolls
from crawler.fetch.browser.traffic import Traffic
from crawler.fetch.context import Context
from crawler.fetch.cookies.jars import scope_of
from crawler.hosts.scheduler import Slot
from crawler.records.page import Page
from crawler.records.work import digest
from crawler.spider.request import Request

if TYPE_CHECKING:
    from playwright import async_api as playwright

_NO_BROWSER = "needs JavaScript: install the 'browser' extra and Chromium, then refresh"
_STILL_OPEN = "pages were rendered with a request unanswered; if it has their content, set wait_for"


class Rendering:
    """The page's own requests go to `assets`, one hop at a time."""

    def __init__(self, below: Send, assets: Send, context: Context) -> None:
        self._below = below
        self._assets = assets
        self._context = context
        self._settings = context.settings
        self._hooks = context.hooks
        self._browser = Browser(context.settings)
        self._polls = LongPolls()

    async def close(self) -> None:
        await self._browser.close()

    async def send(self, fetch: Fetch) -> Page:
        request = fetch.request
        if view := urls.view(request.url) if request.render else "":
            fetch.request = request.at(request.url.partition("#")[0])
        page = await self._below(fetch)
        fetch.slot.close()
        fetch.final_url = page.url
        if not request.render:
            return page
        for hop in page.history:  # a redirect keeps the fragment, unless it names another
            view = urls.view(dict(hop.headers).get("location", "")) or view
        fetch.final_url += view
        wanted = fetch.purpose is Purpose.DIRECT or self._hooks.rules.accepts(page.status)
        if not (wanted and snapshots.is_web_page(page)):
            return page
        try:
            async with self._browser.tab(page.url, request.session) as tab:
                return await self._render(tab, request, page, view)
        except NoBrowser:
            if request.render == "optional":
                raise Skip(_NO_BROWSER, request.url) from None
            raise

    async def _render(
        self, tab: "playwright.Page", request: Request, document: Page, view: str
    ) -> Page:
        session = self._context.sessions[request.session]
        jars = session.cookies
        hostname = urls.hostname(document.url)

        def prepare(asset: Request) -> Fetch:
            asset = self._hooks.rules.authorised(asset, document.url)
            asset.session = request.session
            fetch = Fetch(asset, Purpose.ASSET, Slot(self._context.scheduler), epoch=jars.epoch)
            fetch.local = urls.is_local(document.url)
            # Its scripts may not act as the user on other sites.
            downgraded = (urls.scheme(document.url), urls.scheme(asset.url)) == ("https", "http")
            fetch.strayed = downgraded or urls.site(asset.url) != urls.site(document.url)
            fetch.cookie_scope = scope_of(hostname)
            return fetch

        cookies = TabCookies(tab.context, await jars.jar(document.url), hostname)
        traffic = Traffic(request, document, cookies, prepare, self._assets, self._context)
        await cookies.pass_on(document)
        async with traffic.relaying(tab):
            await traffic.load(tab, urls.without_userinfo(document.url) + view)
            await self._wait(tab, request, traffic)
            await cookies.exchange()
            traffic.check()
            page = await self._snapshot(tab, request, traffic)
        page.history = document.history
        page.fetched = document.fetched
        return page

    async def _wait(self, tab: "playwright.Page", request: Request, traffic: Traffic) -> None:
        await traffic.settle()
        if request.wait_for and not await traffic.shows(tab, request.wait_for):
            traffic.check()  # which names the cause, where a timeout would not
            await tab.wait_for_selector(request.wait_for, state="attached")
        if actions := self._hooks.actions(request):
            await actions(tab)
            await traffic.settle()
        if not request.wait_for:
            await self._check_unanswered(tab, request, traffic)

    async def _check_unanswered(
        self, tab: "playwright.Page", request: Request, traffic: Traffic
    ) -> None:
        if traffic.is_polling and not await snapshots.has_text(tab):
            await traffic.settle(patient=True)
            if not await snapshots.has_text(tab):
                raise Retry("the page stayed empty", cause="incomplete render")
        unanswered = traffic.unanswered()
        if not self._polls.explain(request.identity, unanswered, traffic.answered):
            reason = f"a request of the page had no answer: {min(unanswered)}"
            raise Retry(reason, cause="incomplete render")
        if traffic.is_polling:
            self._context.tallies["warning", _STILL_OPEN] += 1

    async def _snapshot(self, tab: "playwright.Page", request: Request, traffic: Traffic) -> Page:
        content = await snapshots.html(tab)
        url = urls.resolve(tab.url) + urls.view(tab.url)
        if urls.flaw(url):
            raise Retry("a script sent the page somewhere barred", cause="browser error")
        if len(content) > self._settings.max_body:
            raise bodies.too_large(self._settings.max_body)
        document = traffic.document
        url = urls.lend_userinfo(document.url, url)
        headers = [pair for pair in document.headers if pair[0] not in ("etag", "last-modified")]
        page = Page(url, document.status, headers, content, True, captured=traffic.captured())
        if file := traffic.file_instead(url):
            page = replace(file, captured=page.captured)
        if request.screenshot:
            tag = digest(f"{self._hooks.job.name} {request.session} {request.identity}").hex()[:16]
            png = await tab.screenshot(full_page=True)
            folder = self._context.downloads
            page.screenshot = await snapshots.save(png, folder, f"screenshot-{tag}.png")
        return page
