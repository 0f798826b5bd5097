"""The job's cookies and its login, shared with the other workers."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol

from crawler.errors import Fail, Halted, explain
from crawler.fetch.backends import network_error_in
from crawler.fetch.cookies import Cookies
from crawler.hosts.retries import backoff
from crawler.records.rounds import COOKIES, Note, Reply, Round
from crawler.settings import Settings
from crawler.spider.hooks import Hooks

log = logging.getLogger("crawler")

_TRIES = 3  # few, because sites lock accounts
_POLL = 0.1
_signing_in = contextvars.ContextVar("signing_in", default=False)


class SessionStore(Protocol):
    def notes(self, scope: str) -> Awaitable[list[Note]]: ...
    def begin_login(self, known: int) -> Awaitable[tuple[int, bool]]: ...
    def end_login(self, logins: int, notes: list[Note]) -> Awaitable[None]: ...


class Session:
    def __init__(
        self,
        settings: Settings,
        store: SessionStore,
        hooks: Hooks,
        clock: Callable[[], float],
        *,
        has_cookies: bool,
        offline: bool,
    ) -> None:
        self.cookies = Cookies(self, clock)
        self._settings, self._store, self._hooks = settings, store, hooks
        self.has_cookies = has_cookies
        self._unsaved: list[Note] = []
        self._logins = 0
        self._renewal: asyncio.Task[None] | None = None
        self._signed_in = offline or not hooks.signs_in

    async def load(self, scope: str) -> list[Note]:
        if scope.startswith(COOKIES) and not self.has_cookies:
            return []
        return await self._store.notes(scope)

    def save(self, note: Note) -> None:
        self.has_cookies |= note.scope.startswith(COOKIES)
        self._unsaved.append(note)

    def describe(self, round_: Round) -> None:
        round_.notes, self._unsaved = self._unsaved, []
        round_.logins = self._logins

    def accept(self, reply: Reply) -> None:
        for scope in reply.stale_scopes:
            self.has_cookies = True
            self.cookies.mark_stale(scope)
        if reply.logins > self._logins and self._renewal is None:
            self._adopt(reply.logins)

    def _adopt(self, logins: int) -> None:
        """Take up the session of a login that another worker did."""
        self._logins, self.has_cookies, self._signed_in = logins, True, True
        self._unsaved.clear()
        self.cookies.forget()
        self.cookies.epoch += 1

    @property
    def is_signing_in(self) -> bool:
        """Whether the caller is `login()` itself."""
        return _signing_in.get()

    @property
    def is_ready(self) -> bool:
        return self._signed_in or self.is_signing_in

    async def ready(self) -> None:
        while not self.is_ready:
            self._renewal = self._renewal or asyncio.create_task(self._renew())
            await asyncio.shield(self._renewal)

    def expire(self, epoch: int) -> None:
        """A request made in `epoch` was turned away."""
        if not self._hooks.signs_in:
            raise Halted("logged_out() is true, and the spider has no login() to call")
        if epoch == self.cookies.epoch:
            self._signed_in = False

    def close(self) -> None:
        if self._renewal and not self._renewal.cancel() and not self._renewal.cancelled():
            self._renewal.exception()

    async def _renew(self) -> None:
        _signing_in.set(True)
        self.cookies.epoch += 1
        while True:
            logins, mine = await self._store.begin_login(self._logins)
            if mine or logins != self._logins:
                break
            await asyncio.sleep(_POLL)
        if mine:
            received = self.cookies.received
            await self._sign_in()
            # A login that set no cookie cannot be shared, so each worker does its own.
            logins += self.cookies.received > received
            notes, self._unsaved = self._unsaved, []
            await self._store.end_login(logins, notes)
            self._logins, self._signed_in = logins, True
        else:
            self._adopt(logins)
        self._renewal = None

    async def _sign_in(self) -> None:
        for attempt in range(1, max(_TRIES, self._settings.max_attempts) + 1):
            try:
                log.info("signing in")
                return await self._hooks.login()
            except Halted:
                raise
            except Exception as error:
                reason = explain(error)[1]
                if isinstance(error, Fail) or (attempt >= _TRIES and not network_error_in(error)):
                    break
                await asyncio.sleep(backoff(self._settings, attempt))
        raise Halted(f"login() keeps failing, so the crawl has stopped:\n{reason}")
