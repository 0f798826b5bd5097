"""Sessions: each has its cookies and its login, shared with the other workers."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable
from typing import Protocol
from weakref import WeakValueDictionary

from crawler.errors import Fail, Halted, explain
from crawler.fetch.backends import network_error_in
from crawler.fetch.cookies.jars import Cookies, Jars
from crawler.fetch.notes import Notes
from crawler.fetch.proxies import Proxies
from crawler.hosts.retries import backoff
from crawler.memory.cache import Recent
from crawler.options.settings import Settings
from crawler.records.rounds import Note, Reply, Round, session_of
from crawler.spider.hooks import Hooks

log = logging.getLogger("crawler")

_TRIES = 3  # few, because sites lock accounts
_POLL = 0.1
_KEPT = 2000  # idle sessions; any other is taken up again from the store
_signing_in = contextvars.ContextVar("signing_in", default=False)


class SessionStore(Protocol):
    def begin_login(self, session: str, known: int) -> Awaitable[tuple[int, bool]]: ...
    def end_login(self, session: str, notes: list[Note], *, shared: bool) -> Awaitable[int]: ...
    def clear_cookies(self, session: str) -> Awaitable[None]: ...


class Sessions:
    """A worker's sessions by name. The default one's is empty."""

    def __init__(
        self,
        settings: Settings,
        store: SessionStore,
        notes: Notes,
        hooks: Hooks,
        proxies: Proxies,
        clock: Callable[[], float],
        *,
        has_cookies: bool,
        offline: bool,
    ) -> None:
        self.settings = settings
        self.store = store
        self.notes = notes
        self.hooks = hooks
        self.proxies = proxies
        self.jars = Jars(notes, clock, has_cookies=has_cookies)
        self.signs_in = hooks.signs_in and not offline
        self._live = WeakValueDictionary[str, Session]()  # also those in use, however many
        self._recent: Recent[str, Session] = Recent(_KEPT)
        self._default = self._live[""] = Session("", self)
        self._last_login = 0

    def __getitem__(self, name: str | None) -> "Session":
        if not name:
            return self._default
        if (session := self._recent.get(name)) is None:
            session = self._live[name] = self._live.get(name) or Session(name, self)
            self._recent.put(name, session)
        return session

    def describe(self, round_: Round) -> None:
        round_.notes = self.notes.take()
        round_.last_login = self._last_login
        names = {session_of(note.scope) for note in round_.notes}
        round_.logins = {name: self[name].login for name in names if name is not None}

    def accept(self, reply: Reply) -> None:
        for scope in reply.stale_scopes:
            self.jars.has_cookies = True
            if session := self._live.get(session_of(scope) or ""):
                session.cookies.mark_stale(scope)
        for name, login in reply.logins.items():
            self._last_login = max(self._last_login, login)
            if session := self._live.get(name):
                session.hear_of(login)

    def close(self) -> None:
        for session in [*self._live.values()]:
            session.close()


class Session:
    def __init__(self, name: str, shared: Sessions) -> None:
        self.name = name
        self.cookies = Cookies(name, shared.jars)
        self.login = 0  # the number of the one that its cookies come from
        self.label = f" as {name!r}" if name else ""
        self._settings = shared.settings
        self._store = shared.store
        self._hooks = shared.hooks
        self._notes = shared.notes
        self._jars = shared.jars
        self._proxies = shared.proxies
        self._renewal: asyncio.Task[None] | None = None
        self._signed_in = not shared.signs_in

    def hear_of(self, login: int) -> None:
        if login > self.login and self._renewal is None:
            self._adopt(login)

    def _adopt(self, login: int) -> None:
        """Take up the cookies of a login that another worker did."""
        self.login = login
        self._jars.has_cookies = True
        self._signed_in = True
        self._forget_cookies()
        self.cookies.epoch += 1

    def _forget_cookies(self) -> None:
        self._notes.take_cookies(self.name)
        self.cookies.forget()

    @property
    def is_signing_in(self) -> bool:
        """Whether the caller is a `login()`, which waits for no other."""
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
            login, mine = await self._store.begin_login(self.name, self.login)
            if mine or login != self.login:
                break
            await asyncio.sleep(_POLL)
        if mine:
            received = self.cookies.received
            await self._sign_in()
            # A login that set no cookie cannot be shared, so each worker does its own.
            notes = self._notes.take_cookies(self.name)
            shared = self.cookies.received > received
            self.login = await self._store.end_login(self.name, notes, shared=shared)
            self._signed_in = True
        else:
            self._adopt(login)
        self._renewal = None

    async def _sign_in(self) -> None:
        for attempt in range(1, max(_TRIES, self._settings.max_attempts) + 1):
            self._proxies.settled.discard(self.name)  # it has nothing to lose by moving
            try:
                log.info("signing in%s", self.label)
                return await self._hooks.login(self.name or None)
            except Halted:
                raise
            except Exception as error:
                reason = explain(error)[1]
                is_lost = network_error_in(error)
                self._proxies.login_failed(self.name)
                if not is_lost:  # a site that still knows us may not show its sign-in form
                    self._forget_cookies()
                    await self._store.clear_cookies(self.name)
                if isinstance(error, Fail) or (attempt >= _TRIES and not is_lost):
                    break
                await asyncio.sleep(backoff(self._settings, attempt))
        raise Halted(f"login(){self.label} keeps failing, so the crawl has stopped:\n{reason}")
