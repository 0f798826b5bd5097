"""The cookies that a page's scripts see. It is our client that sends them."""

import asyncio
import contextlib
from http.cookiejar import Cookie
from typing import TYPE_CHECKING, Any

from crawler.fetch.cookies import Jar, scope_of

if TYPE_CHECKING:
    from playwright import async_api as playwright

_Key = tuple[str, str, str]  # domain, path and name, as Chromium spells them


class TabCookies:
    def __init__(self, context: "playwright.BrowserContext", jar: Jar, hostname: str) -> None:
        self._context, self._jar, self._hostname = context, jar, hostname
        self._lent: dict[_Key, str] = {}  # the jar's, at the last exchange
        self._held: dict[_Key, str] = {}  # the tab's, which lacks those that Chromium refused
        self._lock = asyncio.Lock()

    async def exchange(self) -> None:
        """Give each side what the other has set or deleted since the last time."""
        async with self._lock:
            await self._collect()
            await self._lend()

    async def _collect(self) -> None:
        found, ours = await self._in_tab(), self._in_jar()
        for key in self._held.keys() - found.keys():
            if (cookie := ours.get(key)) and cookie.value == self._held[key]:
                self._jar.clear(cookie.domain, cookie.path, cookie.name)
                self._lent.pop(key, None)
        for key, fields in found.items():
            if self._held.get(key) != fields["value"] and not (key in ours and _hidden(ours[key])):
                self._jar.set_cookie(_cookie(fields))
                self._lent[key] = fields["value"]
        self._held = {key: fields["value"] for key, fields in found.items()}

    async def _lend(self) -> None:
        ours = {key: c for key, c in self._in_jar().items() if not (_hidden(c) or c.is_expired())}
        lent, self._lent = self._lent, {key: c.value or "" for key, c in ours.items()}
        for domain, path, name in lent.keys() - ours.keys():
            await self._context.clear_cookies(domain=domain, path=path, name=name)
            self._held.pop((domain, path, name), None)
        fresh = dict(self._lent.items() - lent.items())
        for key, value in fresh.items():
            fields: Any = dict(zip(("domain", "path", "name"), key, strict=True))
            with contextlib.suppress(Exception):  # Chromium is stricter about cookies than we are
                await self._context.add_cookies(
                    [fields | {"value": value, "secure": ours[key].secure}]
                )
        if fresh:
            self._held |= {key: fresh[key] for key in await self._in_tab() if key in fresh}

    async def _in_tab(self) -> dict[_Key, Any]:
        scope = scope_of(self._hostname)
        return {
            (found["domain"], found["path"], found["name"]): found
            for found in await self._context.cookies()
            if scope_of(found["domain"].lstrip(".")) == scope
        }

    def _in_jar(self) -> dict[_Key, Cookie]:
        suffix = "" if "." in self._hostname else ".local"
        return {(c.domain.removesuffix(suffix), c.path, c.name): c for c in self._jar}


def _hidden(cookie: Cookie) -> bool:
    return "httponly" in map(str.lower, vars(cookie)["_rest"])


def _cookie(fields: Any) -> Cookie:
    domain, expires = fields["domain"], max(0, int(fields["expires"])) or None
    wide, stored = domain.startswith("."), domain if "." in domain else f"{domain}.local"
    place: Any = (stored, wide, wide, fields["path"], True)
    life: Any = (fields["secure"], expires, not expires, None, None, {})
    return Cookie(0, fields["name"], fields["value"], None, False, *place, *life)
