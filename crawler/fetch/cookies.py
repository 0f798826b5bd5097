"""Cookies by domain and path, kept with the job.

A session has one jar for each registrable domain, loaded on first use. So a site with no cookies
costs nothing, the jars need not all fit in memory, and no cookie reaches another owner's site.
"""

import json
import re
from collections.abc import Callable, Iterator
from functools import cache, lru_cache
from http.cookiejar import Cookie, CookieJar, DefaultCookiePolicy
from typing import Any
from urllib.request import Request

from crawler import urls
from crawler.cache import Recent
from crawler.errors import Postponed, Wait
from crawler.fetch.base import Fetch, Send
from crawler.fetch.notes import Notes
from crawler.records.page import Page
from crawler.records.rounds import COOKIES, Note, cookie_scope

_JARS = 5000
_MAX_COOKIE = 4096 + 1024  # browsers' limits: name and value, then attributes
_MAX_PER_SITE = 180
_CONTROL = re.compile(r"[\x00-\x08\x0a-\x1f\x7f]")
_POLICY = DefaultCookiePolicy(strict_ns_domain=DefaultCookiePolicy.DomainStrictNonDomain)


@cache
def _suffixes() -> Any:
    from publicsuffixlist import PublicSuffixList

    return PublicSuffixList()


@lru_cache(maxsize=_JARS)
def scope_of(hostname: str) -> str:
    is_address = ":" in hostname or hostname[-1:].isdigit()
    return COOKIES + (hostname if is_address else _suffixes().privatesuffix(hostname) or hostname)


class Jars:
    """The jars in memory, of all sessions."""

    def __init__(self, notes: Notes, clock: Callable[[], float], *, has_cookies: bool) -> None:
        self.has_cookies = has_cookies  # the job has some, in memory or not
        self.recent: Recent[tuple[object, str], Jar] = Recent(_JARS)
        self.clock, self._notes = clock, notes

    async def load(self, scope: str) -> list[Note]:
        return await self._notes.load(scope) if self.has_cookies else []

    def save(self, note: Note) -> None:
        self.has_cookies = True
        self._notes.save(note)


class Jar(CookieJar):
    """Saves each change as a note."""

    def __init__(self, scope: str, jars: Jars) -> None:
        super().__init__(_POLICY)
        self.stale = True
        self.used = False
        self._scope, self._jars = scope, jars
        self._known: dict[str, Note] = {}

    def set_cookie(self, cookie: Cookie) -> None:
        super().set_cookie(cookie)
        self._record(cookie.domain, cookie.path, cookie.name, json.dumps(vars(cookie)))
        if len(self._known) > _MAX_PER_SITE and len(self) > _MAX_PER_SITE:
            oldest = min((n for n in self._known.values() if n.value), key=lambda n: n.changed)
            self.clear(*json.loads(oldest.name))
        if len(self._known) > 2 * _MAX_PER_SITE:
            self._known = {name: note for name, note in self._known.items() if note.value}

    def clear(
        self, domain: str | None = None, path: str | None = None, name: str | None = None
    ) -> None:
        super().clear(domain, path, name)
        self._record(domain, path, name, None)

    def _record(self, domain: Any, path: Any, name: Any, value: str | None) -> None:
        note = Note(self._scope, json.dumps([domain, path, name]), value, self._jars.clock())
        if note.name not in self._known or self._known[note.name].value != value:
            self._known[note.name] = note
            self._jars.save(note)
        self.used = True

    async def refresh(self) -> None:
        for note in await self._jars.load(self._scope):
            known = self._known.get(note.name)
            if known and known.changed >= note.changed:
                continue
            self._known[note.name] = note
            self.used = True
            if note.value:
                fields = json.loads(note.value)
                super().set_cookie(Cookie(rest=fields.pop("_rest"), **fields))
            elif known and known.value:
                super().clear(*json.loads(note.name))
        self.stale = False


class _Reply:
    """The shape in which `http.cookiejar` wants a response."""

    def __init__(self, lines: list[str]) -> None:
        self._lines = lines

    def info(self) -> "_Reply":
        return self

    def get_all(self, name: str, default: list[str]) -> list[str]:
        return self._lines if name == "Set-Cookie" else default


class Cookies:
    """Those of one session."""

    def __init__(self, session: str, jars: Jars) -> None:
        self.received = 0  # responses that set a cookie
        self.epoch = 0  # rises with each login, after which older responses are out of date
        self._session, self._jars = session, jars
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
        if not self._jars.has_cookies:
            return None
        jar = await self.jar(url)
        if not jar.used:
            return None
        request = Request(urls.without_userinfo(url))
        jar.add_cookie_header(request)
        return request.get_header("Cookie")

    async def absorb(self, page: Page) -> None:
        if lines := [*_set_cookies(page)]:
            self.received += 1
            request = Request(urls.without_userinfo(page.url))
            (await self.jar(page.url)).extract_cookies(_Reply(lines), request)  # type: ignore[arg-type]

    def mark_stale(self, scope: str) -> None:
        if (jar := self._jars.recent.get((self._owner, scope))) is not None:
            jar.stale = True

    def forget(self) -> None:
        self._owner = object()


class CookieLayer:
    def __init__(self, below: Send, cookies_of: Callable[[str | None], Cookies]) -> None:
        self._below, self._cookies_of = below, cookies_of

    async def send(self, fetch: Fetch) -> Page:
        url, scope = fetch.request.url, fetch.cookie_scope
        cookies = self._cookies_of(fetch.request.session)
        is_welcome = not scope or scope == scope_of(urls.hostname(url))
        fetch.cookie = await cookies.header(url) if is_welcome else None
        page = await self._below(fetch)
        if fetch.epoch != cookies.epoch:
            if page.is_redirect:  # likely to a sign-in page, whose cookies would undo the login
                raise Postponed(Wait.LOGIN)
        elif is_welcome:
            await cookies.absorb(page)
        return page


def _set_cookies(page: Page) -> Iterator[str]:
    for name, value in page.headers:
        if name == "set-cookie" and len(value) <= _MAX_COOKIE and not _CONTROL.search(value):
            if "." not in (host := urls.hostname(page.url)):
                # `http.cookiejar` would never send back a cookie with `Domain=localhost`.
                value = re.sub(rf"(?i);\s*domain=\.?{re.escape(host)}\s*(?=;|$)", "", value)
            yield value.encode("latin-1").decode(errors="replace")
