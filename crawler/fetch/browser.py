"""Chromium as one more fetcher.

The browser has no network of its own. The page's document has already been fetched like any
other, and every request that the page makes is handed back to the crawl's client, so robots rules,
the address guard, host limits, proxies and cookies hold without a second implementation.
"""

import asyncio
import contextlib
import shutil
from collections.abc import AsyncIterator, Awaitable, Callable
from http.cookiejar import Cookie
from typing import TYPE_CHECKING, Any

from crawler import urls
from crawler.errors import Fail, Retry, Setback, Skip, UsageError, import_extra
from crawler.fetch import bodies
from crawler.fetch.cookies import Cookies, Jar
from crawler.records.page import Page
from crawler.settings import Settings
from crawler.spider.request import Request

if TYPE_CHECKING:
    from playwright import async_api as playwright

Fetch = Callable[[Request], Awaitable[Page]]
Actions = Callable[[Any], Awaitable[Any]]

_NAMES = ("chromium", "chromium-browser", "google-chrome")
_OFFLINE = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
]
_UNSEEN = ("image", "media", "font")
_OURS = {"content-encoding", "content-length", "transfer-encoding", "set-cookie", "cookie"}
_QUIET = 0.25  # a page that has asked for nothing this long has settled


class Browser:
    """Starts on first use, and again after a crash."""

    def __init__(self, settings: Settings, cookies: Cookies) -> None:
        self._api = import_extra("playwright.async_api", "browser")
        self._settings = settings
        self._cookies = cookies
        self._driver: playwright.Playwright | None = None
        self._browser: playwright.Browser | None = None
        self._idle: list[playwright.Page] = []
        self._places = asyncio.Semaphore(settings.browser_pages)
        self._starting = asyncio.Lock()

    async def close(self) -> None:
        with contextlib.suppress(Exception):  # Ctrl-C has reached the driver too
            if self._driver:
                await asyncio.wait_for(self._driver.stop(), 5)
        self._driver = self._browser = None

    async def render(
        self, document: Page, fetch: Fetch, wait_for: str | None, actions: Actions | None
    ) -> Page:
        try:
            async with self._tab() as tab, asyncio.timeout(self._settings.request_timeout):
                visit = _Visit(tab, document, fetch, await self._cookies.jar(document.url))
                await visit.load(self._settings, wait_for, actions)
                html, url = await tab.content(), urls.resolve(tab.url)
        except (TimeoutError, self._api.TimeoutError) as error:
            reason = str(error).partition("\n")[0] or "the page did not settle"
            raise Retry(reason, cause="render timeout") from None
        except self._api.Error as error:
            raise Retry(str(error).partition("\n")[0], cause="browser error") from None
        if urls.flaw(url):
            raise Retry("a script sent the page somewhere barred", cause="browser error")
        content = html.encode(errors="replace")
        if len(content) > self._settings.max_body:
            raise bodies.too_large(self._settings.max_body)
        headers = [pair for pair in document.headers if pair[0] not in ("etag", "last-modified")]
        return Page(url, document.status, headers, content, rendered=True)

    @contextlib.asynccontextmanager
    async def _tab(self) -> AsyncIterator["playwright.Page"]:
        async with self._places:
            browser = await self._running()
            if self._idle:
                tab = self._idle.pop()
            else:
                agent = self._settings.user_agent
                tab = await browser.new_page(user_agent=agent, service_workers="block")
            try:
                yield tab
                await tab.context.unroute_all(behavior="ignoreErrors")
                await tab.goto("about:blank")
                await tab.context.clear_cookies()
                for popup in tab.context.pages[1:]:
                    await popup.close()
            except BaseException:
                with contextlib.suppress(Exception):
                    await asyncio.wait_for(tab.context.close(), 2)
                raise
            self._idle.append(tab)

    async def _running(self) -> "playwright.Browser":
        async with self._starting:
            if self._browser is None or not self._browser.is_connected():
                await self.close()
                self._idle.clear()
                driver: playwright.Playwright = await self._api.async_playwright().start()
                self._driver = driver
                found = next(filter(None, map(shutil.which, _NAMES)), None)
                if not (found or shutil.which(driver.chromium.executable_path)):
                    raise UsageError(
                        "render=True needs Chromium: install your system's package "
                        "(apt install chromium), or run: playwright install chromium"
                    )
                self._browser = await driver.chromium.launch(
                    executable_path=found, args=_OFFLINE, handle_sigint=False
                )
            return self._browser


class _Visit:
    """One document in one tab."""

    def __init__(self, tab: "playwright.Page", document: Page, fetch: Fetch, jar: Jar) -> None:
        self._tab, self._fetch, self._jar = tab, fetch, jar
        self._document: Page | None = document
        self._url, self._host = urls.without_userinfo(document.url), urls.hostname(document.url)
        self._shared: dict[tuple[str, str, str], str] = {}
        self._open = self._asked = 0
        self._lost: Exception | None = None

    async def load(self, settings: Settings, wait_for: str | None, actions: Actions | None) -> None:
        self._tab.set_default_timeout(1000 * settings.read_timeout)
        await self._lend_cookies()
        await self._tab.context.route("**/*", self._serve)
        await self._tab.goto(self._url, timeout=0)
        await self._settle(settings.read_timeout)
        if wait_for:
            await self._tab.wait_for_selector(wait_for, state="attached")
        if actions:
            await actions(self._tab)
            await self._settle(settings.read_timeout)
        await self._collect_cookies()
        if self._lost:
            raise Retry(f"a request of the page failed: {self._lost}", cause="incomplete render")

    async def _settle(self, patience: float) -> None:
        """Some pages poll for ever, so this gives up quietly."""
        for _ in range(int(patience / _QUIET) + 1):
            asked, was_open = self._asked, self._open
            await asyncio.sleep(_QUIET)
            if asked == self._asked and not was_open:
                return

    async def _serve(self, route: "playwright.Route") -> None:
        self._open += 1
        self._asked += 1
        try:
            with contextlib.suppress(Exception):  # the tab has moved on, or gone
                page = await self._answer(route.request)
                if page is None:
                    await route.abort("aborted")
                    return
                headers = {name: value for name, value in page.headers if name not in _OURS}
                await route.fulfill(status=page.status, headers=headers, body=page.content)
        finally:
            self._open -= 1

    async def _answer(self, request: "playwright.Request") -> Page | None:
        if self._document:
            document, self._document = self._document, None
            return document
        if request.resource_type in _UNSEEN or urls.flaw(request.url):
            return None
        headers = {name.title(): v for name, v in request.headers.items() if name not in _OURS}
        body = request.post_data_buffer
        asset = Request(request.url, method=request.method, headers=headers, data=body)
        await self._collect_cookies()
        try:
            page = await self._fetch(asset)
        except Setback as error:
            # Other sites' scripts are mostly adverts. The site's own are the page's content.
            if not isinstance(error, Skip | Fail) and urls.site(asset.url) == urls.site(self._url):
                self._lost = error
            return None
        await self._lend_cookies()
        return page

    async def _lend_cookies(self) -> None:
        """Let scripts read the site's cookies. It is our client that sends them."""
        fresh: list[Any] = []
        for cookie in self._jar:
            domain = (
                cookie.domain.removesuffix(".local") if "." not in self._host else cookie.domain
            )
            key, value = (domain, cookie.path, cookie.name), cookie.value or ""
            hidden = any(map(cookie.has_nonstandard_attr, ("HttpOnly", "httponly", "Httponly")))
            if self._shared.get(key) != value and not hidden:
                self._shared[key] = value
                fields = dict(zip(("domain", "path", "name"), key, strict=True))
                fresh.append({**fields, "value": value, "secure": cookie.secure})
        for one in fresh:
            with contextlib.suppress(Exception):  # Chromium is stricter about cookies than we are
                await self._tab.context.add_cookies([one])

    async def _collect_cookies(self) -> None:
        """Keep the cookies that scripts have set."""
        for found in await self._tab.context.cookies():
            domain, path, name = key = (found["domain"], found["path"], found["name"])
            if self._shared.get(key) != found["value"] and f".{self._host}".endswith(domain):
                self._shared[key] = found["value"]
                wide, expires = domain.startswith("."), max(0, int(found["expires"])) or None
                stored = domain if "." in domain else f"{domain}.local"
                place: Any = (stored, wide, wide, path, True)
                life: Any = (found["secure"], expires, not expires, None, None, {})
                self._jar.set_cookie(Cookie(0, name, found["value"], None, False, *place, *life))
