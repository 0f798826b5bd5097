"""Chromium's process, and a tab with no past for each page.

The browser has no network of its own. Every request that a page makes is handed back to the crawl's
client, so robots rules, the address guard, host limits, proxies and cookies hold without a second
implementation.
"""

import asyncio
import contextlib
import os
import shutil
from collections.abc import AsyncIterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from crawler import urls
from crawler.errors import Retry, UsageError, import_extra
from crawler.memory.cache import Recent
from crawler.options.settings import Settings

if TYPE_CHECKING:
    from playwright import async_api as playwright

# The first has no windows to build, and so takes half the time.
_NAMES = ("chromium-headless-shell", "chromium", "chromium-browser", "google-chrome")
_LEAN = str(Path(__file__).with_name("lean.sh"))
_FLAGS = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--no-proxy-server",
    "--disable-quic",
    "--force-webrtc-ip-handling-policy=disable_non_proxied_udp",
    "--disable-site-isolation-trials",  # or another site's frame would escape the tab's relay
]
_STORES = 200
_READ_STORAGE = "() => { try { return Object.entries(localStorage) } catch { return null } }"


class NoBrowser(UsageError):
    """Playwright or Chromium is not installed."""


class Browser:
    """Starts on first use, and again after a crash."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._driver: playwright.Playwright | None = None
        self._browser: playwright.Browser | None = None
        self._lack: str | None = None
        self._stores: Recent[tuple[str | None, str], dict[str, str]] = Recent(_STORES)
        self._places = asyncio.Semaphore(settings.browser_pages)
        self._starting = asyncio.Lock()

    async def close(self) -> None:
        with contextlib.suppress(Exception):  # Ctrl-C has reached the driver too
            if self._driver:
                await asyncio.wait_for(self._driver.stop(), 5)
        self._driver = self._browser = None

    @contextlib.asynccontextmanager
    async def tab(self, url: str, session: str | None) -> AsyncIterator["playwright.Page"]:
        """It has `request_timeout` seconds, and whatever goes wrong in it is a `Retry`."""
        try:
            api = import_extra("playwright.async_api", "browser")
        except UsageError as error:
            raise NoBrowser(error) from None
        try:
            async with (
                self._places,
                self._new_tab(await self._running(api), urls.origin(url), session) as tab,
                asyncio.timeout(self._settings.request_timeout),
            ):
                yield tab
        except (TimeoutError, api.TimeoutError) as error:
            reason = str(error).partition("\n")[0] or "the page did not settle"
            raise Retry(reason, cause="render timeout") from None
        except api.Error as error:
            raise Retry(str(error).partition("\n")[0], cause="browser error") from None

    @contextlib.asynccontextmanager
    async def _new_tab(
        self, browser: "playwright.Browser", origin: str, session: str | None
    ) -> AsyncIterator["playwright.Page"]:
        """Only the session's `localStorage` passes from one tab to the next."""
        before = dict(self._stores.get((session, origin)) or {})
        entries = [{"name": name, "value": value} for name, value in before.items()]
        state: Any = {"origins": [{"origin": origin, "localStorage": entries}]} if before else None
        context = await browser.new_context(
            user_agent=self._settings.user_agent, service_workers="block", storage_state=state
        )
        try:
            tab = await context.new_page()
            tab.set_default_timeout(1000 * self._settings.read_timeout)
            yield tab
            async with asyncio.timeout(self._settings.read_timeout):
                after = await tab.evaluate(_READ_STORAGE)
            if after is not None and not urls.flaw(tab.url):
                final = urls.origin(tab.url)
                self._remember((session, final), before if final == origin else {}, dict(after))
        finally:
            with contextlib.suppress(Exception):
                await asyncio.wait_for(context.close(), 2)

    def _remember(
        self, key: tuple[str | None, str], before: dict[str, str], after: dict[str, str]
    ) -> None:
        """Keeps only the changes, since other tabs have made their own meanwhile."""
        if before != after:
            store = self._stores.get(key) or self._stores.put(key, {})
            store.update(after.items() - before.items())
            for name in before.keys() - after.keys():
                store.pop(name, None)

    async def _running(self, api: Any) -> "playwright.Browser":
        async with self._starting:
            if self._lack:
                raise NoBrowser(self._lack)
            if self._browser is None or not self._browser.is_connected():
                await self.close()
                driver: playwright.Playwright = await api.async_playwright().start()
                self._driver = driver
                found = next(filter(None, map(shutil.which, _NAMES)), None)
                if not (found or shutil.which(driver.chromium.executable_path)):
                    self._lack = (
                        "render=True needs Chromium: install your system's package "
                        "(apt install chromium-headless-shell), or run: playwright install chromium"
                    )
                    raise NoBrowser(self._lack)
                self._browser = await driver.chromium.launch(
                    executable_path=found and _LEAN,  # Playwright's own build has no address bar
                    env={**os.environ, "CRAWLER_CHROMIUM": found or ""},
                    args=_FLAGS,
                    handle_sigint=False,
                )
            return self._browser
