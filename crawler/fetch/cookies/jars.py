"""Cookies by domain and path, kept with the job.

A session has one jar for each registrable domain, loaded on first use. So a site with no cookies
costs nothing, the jars need not all fit in memory, and no cookie reaches another owner's site.
"""

import json
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from typing import Any

from crawler import urls
from crawler.errors import Postponed, Wait
from crawler.fetch.base import Fetch, Send
from crawler.fetch.notes import Notes
from crawler.memory.cache import Recent
from crawler.records.cookie import Cookie, CookieKey
from crawler.records.page import Page
from crawler.records.rounds import COOKIES, Note, cookie_scope

_JARS = 5000
_MAX_PER_SITE = 180
_TICK = 1e-6  # seconds; it keeps the cookies of one response in order


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(maxsize=_JARS)
def _registrable(hostname: str) -> str | None:
    is_address = ":" in hostname or hostname.rpartition(".")[2].isdigit()
    return None if is_address else _suffixes().privatesuffix(hostname)


def scope_of(hostname: str) -> str:
    return COOKIES + (_registrable(hostname) or hostname)


class Jars:
    """The jars in memory, of all sessions."""

    def __init__(self, notes: Notes, clock: Callable[[], float], *, has_cookies: bool) -> None:
        self.has_cookies = has_cookies  # the job has some, in memory or not
        self.recent: Recent[tuple[object, str], Jar] = Recent(_JARS)
        self.clock = clock
        self._notes = notes

    async def load(self, scope: str) -> list[Note]:
        return await self._notes.load(scope) if self.has_cookies else []

    def save(self, note: Note) -> None:
        self.has_cookies = True
        self._notes.save(note)


class Jar:
    """Saves each change as a note."""

    def __init__(self, scope: str, jars: Jars) -> None:
        self.stale = True
        self._scope = scope
        self._jars = jars
        self._cookies: dict[CookieKey, Cookie] = {}
        self._changed: dict[CookieKey, float] = {}  # deleted ones too, lest a refresh revive them

    def cookies(self) -> list[Cookie]:
        now = self._jars.clock()
        return [cookie for cookie in self._cookies.values() if not cookie.is_expired(now)]

    def keys(self) -> frozenset[CookieKey]:
        return frozenset(self._cookies)

    def header(self, url: str) -> str | None:
        if not self._cookies:
            return None
        hostname = urls.hostname(url)
        path = urls.path(url)
        is_safe = urls.is_trustworthy(url)
        sent = [
            c for c in self.cookies() if c.matches(hostname, path) and (is_safe or not c.secure)
        ]
        sent.sort(key=lambda cookie: (-len(cookie.path), cookie.created))
        return "; ".join(f"{c.name}={c.value}" if c.name else c.value for c in sent) or None

    def offered(self, page: Page) -> Iterator[Cookie]:
        """Those of its Set-Cookie headers that are allowed."""
        from crawler.fetch.cookies.set_cookie import parse

        url = page.url
        site = _registrable(urls.hostname(url))
        for line in (value for name, value in page.headers if name == "set-cookie"):
            cookie = parse(line, url, site, self._jars.clock())
            if cookie and (urls.is_trustworthy(url) or not self._shadows_secure(cookie)):
                yield cookie

    def set(self, cookie: Cookie) -> None:
        now = self._jars.clock()
        old = self._cookies.get(cookie.key)
        if cookie.is_expired(now):
            self.delete(cookie.key)
            return
        if old and not old.is_expired(now):
            created = old.created
        else:
            created = max([now, *(other.created + _TICK for other in self._cookies.values())])
        if (cookie := cookie._replace(created=created)) != old:
            self._cookies[cookie.key] = cookie
            self._record(cookie.key, cookie.pack())
            self._trim(now)

    def delete(self, key: CookieKey) -> None:
        if self._cookies.pop(key, None):
            self._record(key, None)

    async def refresh(self) -> None:
        for note in await self._jars.load(self._scope):
            key = tuple(json.loads(note.name))
            if key in self._changed and self._changed[key] >= note.changed:
                continue
            self._changed[key] = note.changed
            if note.value:
                self._cookies[key] = Cookie.unpack(note.value)
            else:
                self._cookies.pop(key, None)
        self.stale = False

    def _shadows_secure(self, new: Cookie) -> bool:
        for old in self.cookies():
            if old.secure and old.name == new.name and old.covers(new.path):
                wide, narrow = sorted(("." + c.domain.lstrip(".") for c in (old, new)), key=len)
                if narrow.endswith(wide):
                    return True
        return False

    def _record(self, key: CookieKey, value: str | None) -> None:
        self._changed[key] = now = self._jars.clock()
        self._jars.save(Note(self._scope, json.dumps(key), value, now))

    def _trim(self, now: float) -> None:
        def worth(cookie: Cookie) -> tuple[bool, float]:
            return not cookie.is_expired(now), self._changed[cookie.key]

        while len(self._cookies) > _MAX_PER_SITE:
            self.delete(min(self._cookies.values(), key=worth).key)
        if len(self._changed) > 2 * _MAX_PER_SITE:
            self._changed = {key: self._changed[key] for key in self._cookies}


class Cookies:
    """Those of one session."""

    def __init__(self, session: str, jars: Jars) -> None:
        self.received = 0  # responses that set a cookie
        self.epoch = 0  # rises with each login, after which older responses are out of date
        self._session = session
        self._jars = jars
        self._owner = object()  # of its jars; those of an earlier one are left to age out

    async def jar(self, url: str) -> Jar:
        scope = cookie_scope(scope_of(urls.hostname(url)), self._session)
        jar = self._jars.recent.get((self._owner, scope))
        if jar is None:
            jar = self._jars.recent.put((self._owner, scope), Jar(scope, self._jars))
        if jar.stale:
            await jar.refresh()
        return jar

    async def header(self, url: str) -> str | None:
        return (await self.jar(url)).header(url) if self._jars.has_cookies else None

    async def absorb(self, page: Page) -> bool:
        """Returns whether the page gave a cookie that the session did not have."""
        if page.header("set-cookie") is None:
            return False
        self.received += 1
        jar = await self.jar(page.url)
        had = jar.keys()
        for cookie in jar.offered(page):
            jar.set(cookie)
        return not jar.keys() <= had

    def mark_stale(self, scope: str) -> None:
        if (jar := self._jars.recent.get((self._owner, scope))) is not None:
            jar.stale = True

    def forget(self) -> None:
        self._owner = object()


class CookieLayer:
    def __init__(self, below: Send, cookies_of: Callable[[str | None], Cookies]) -> None:
        self._below = below
        self._cookies_of = cookies_of

    async def send(self, fetch: Fetch) -> Page:
        url = fetch.request.url
        scope = fetch.cookie_scope
        cookies = self._cookies_of(fetch.request.session)
        is_welcome = not scope or scope == scope_of(urls.hostname(url))
        fetch.cookie = await cookies.header(url) if is_welcome else None
        page = await self._below(fetch)
        if fetch.epoch != cookies.epoch:
            if page.is_redirect:  # likely to a sign-in page, whose cookies would undo the login
                raise Postponed(Wait.LOGIN)
        elif is_welcome and await cookies.absorb(page):
            fetch.new_cookies.append(url)
        return page
