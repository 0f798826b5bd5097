"""The layer that hands a fetched page to the browser, if its request asks for that."""

from typing import TYPE_CHECKING

from crawler import urls
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.fetch.cookies import scope_of
from crawler.hosts.scheduler import Slot
from crawler.records.page import Page
from crawler.spider.request import Request

if TYPE_CHECKING:
    from crawler.fetch.browser import Browser


class Rendering:
    """The page's own requests go to `assets`."""

    def __init__(self, below: Send, assets: Send, context: Context) -> None:
        self._below, self._assets, self._settings = below, assets, context.settings
        self._scheduler, self._hooks = context.scheduler, context.hooks
        self._cookies = context.session.cookies
        self._browser: Browser | None = None

    async def close(self) -> None:
        if self._browser:
            await self._browser.close()

    async def send(self, fetch: Fetch) -> Page:
        page, request = await self._below(fetch), fetch.request
        fetch.slot.close()
        fetch.final_url = page.url
        wanted = fetch.purpose is Purpose.DIRECT or self._hooks.rules.accepts(page.status)
        return await self._render(page, request) if request.render and wanted else page

    async def _render(self, document: Page, request: Request) -> Page:
        if self._browser is None:
            from crawler.fetch.browser import Browser

            self._browser = Browser(self._settings, self._cookies)

        async def load(asset: Request) -> Page:
            fetch = Fetch(asset, Purpose.ASSET, Slot(self._scheduler), epoch=self._cookies.epoch)
            fetch.local = urls.is_local(document.url)
            # Its scripts may not act as the user on other sites.
            fetch.strayed = urls.site(asset.url) != urls.site(document.url)
            fetch.cookie_scope = scope_of(urls.hostname(document.url))
            return await self._assets(fetch)

        actions = self._hooks.actions(request)
        page = await self._browser.render(document, load, request.wait_for, actions)
        page.history = document.history
        return page
