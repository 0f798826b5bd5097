"""The cookies that a page's scripts see. It is our client that sends them."""

import asyncio
import contextlib
from typing import TYPE_CHECKING, Any

from crawler.fetch.cookies.jars import Jar, scope_of
from crawler.records.cookie import Cookie, CookieKey
from crawler.records.page import Page

if TYPE_CHECKING:
    from playwright import async_api as playwright


class TabCookies:
    def __init__(self, context: "playwright.BrowserContext", jar: Jar, hostname: str) -> None:
        self._context = context
        self._jar = jar
        self._hostname = hostname
        self._lent: dict[CookieKey, str] = {}  # the jar's, at the last exchange
        self._held: dict[CookieKey, str] = {}  # the tab's, which lacks those that Chromium refused
        self._overruled: set[CookieKey] = set()  # by responses that the tab has yet to get
        self._lock = asyncio.Lock()

    async def exchange(self) -> None:
        """Give each side what the other has set or deleted since the last time."""
        async with self._lock:
            await self._collect()
            await self._lend()

    async def pass_on(self, response: Page) -> None:
        """Give the tab the jar's news before it gets a response. Asking it for its own is slow."""
        self._overruled.update(cookie.key for cookie in self._jar.offered(response))
        if self._overruled or self._lock.locked() or self._lent != _values(self._lendable()):
            await self.exchange()

    async def _collect(self) -> None:
        found = await self._in_tab()
        self._disregard_overruled(found)
        ours = self._in_jar()
        for key in self._held.keys() - found.keys():
            if key in ours and ours[key].value == self._lent.get(key):
                self._jar.delete(key)
                self._lent.pop(key, None)
        for key, fields in found.items():
            if self._held.get(key) != fields["value"] and not (key in ours and ours[key].http_only):
                self._jar.set(_cookie(fields))
                self._lent[key] = fields["value"]
        self._held = {key: fields["value"] for key, fields in found.items()}

    def _disregard_overruled(self, found: dict[CookieKey, Any]) -> None:
        """What a script did to them passes for lent, so the jar's version will replace it."""
        while self._overruled:
            key = self._overruled.pop()
            if key in found:
                self._held[key] = self._lent[key] = found[key]["value"]
            else:
                self._held.pop(key, None)
                self._lent.pop(key, None)

    async def _lend(self) -> None:
        ours = self._lendable()
        lent = self._lent
        self._lent = _values(ours)
        for domain, path, name in lent.keys() - ours.keys():
            await self._context.clear_cookies(domain=domain, path=path, name=name)
            self._held.pop((domain, path, name), None)
        fresh = dict(self._lent.items() - lent.items())
        for key, value in fresh.items():
            fields: Any = dict(zip(("domain", "path", "name"), key, strict=True))
            with contextlib.suppress(Exception):  # Chromium is stricter about cookies than we are
                await self._context.add_cookies(
                    [fields | {"value": _readable(value), "secure": ours[key].secure}]
                )
        if fresh:
            self._held |= {k: f["value"] for k, f in (await self._in_tab()).items() if k in fresh}

    async def _in_tab(self) -> dict[CookieKey, Any]:
        scope = scope_of(self._hostname)
        return {
            (found["domain"], found["path"], found["name"]): found
            for found in await self._context.cookies()
            if scope_of(found["domain"].lstrip(".")) == scope
        }

    def _in_jar(self) -> dict[CookieKey, Cookie]:
        return {cookie.key: cookie for cookie in self._jar.cookies()}

    def _lendable(self) -> dict[CookieKey, Cookie]:
        return {key: cookie for key, cookie in self._in_jar().items() if _is_lendable(cookie)}


def _values(cookies: dict[CookieKey, Cookie]) -> dict[CookieKey, str]:
    return {key: cookie.value for key, cookie in cookies.items()}


def _readable(text: str) -> str:
    """Chromium takes only Unicode. The jar keeps the bytes, unless a script changes the value."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def _is_lendable(cookie: Cookie) -> bool:
    return not cookie.http_only and all(_readable(part) == part for part in cookie.key)


def _cookie(fields: Any) -> Cookie:
    expires = fields["expires"] if fields["expires"] > 0 else None
    domain, path, name, value = (fields[part] for part in ("domain", "path", "name", "value"))
    return Cookie(domain, path, name, value, fields["secure"], expires=expires)
