"""Rendering a fetched page in the browser, whose own requests come back through the fetcher."""

from typing import TYPE_CHECKING

from crawler import urls
from crawler.errors import Fail
from crawler.fetch.cookies import Cookies, scope_of
from crawler.fetch.redirects import Hop
from crawler.hosts.scheduler import Scheduler, Turn
from crawler.records.page import Page
from crawler.settings import Settings
from crawler.spider.jobs import Job
from crawler.spider.request import Request
from crawler.worker.fetcher import Fetcher
from crawler.worker.visit import Visit

if TYPE_CHECKING:
    from crawler.fetch.browser import Browser


class Renderer:
    def __init__(
        self, settings: Settings, job: Job, fetcher: Fetcher, cookies: Cookies, scheduler: Scheduler
    ) -> None:
        self._settings, self._job, self._fetcher = settings, job, fetcher
        self._cookies, self._scheduler = cookies, scheduler
        self._browser: Browser | None = None

    async def close(self) -> None:
        if self._browser:
            await self._browser.close()

    async def render(self, document: Page, request: Request) -> Page:
        if self._browser is None:
            from crawler.fetch.browser import Browser

            self._browser = Browser(self._settings, self._cookies)
        name = urls.hostname(document.url)

        async def fetch(hop: Hop) -> Page:
            # A page's requests keep to `per_host`, but a browser does not pause between them.
            # Nor may its scripts act as the user on other sites.
            visit = Visit(Turn(self._scheduler), paced=False, cookie_scope=scope_of(name))
            hop.local = urls.is_local(document.url)
            hop.strayed = urls.site(hop.url) != urls.site(document.url)
            return await self._fetcher.fetch(hop, visit)

        actions = request.actions
        method = getattr(self._job, actions, None) if isinstance(actions, str) else actions
        if actions and method is None:
            raise Fail(f"the spider no longer has the actions '{actions}'")
        return await self._browser.render(document, fetch, request.wait_for, method)
