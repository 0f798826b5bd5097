"""The job's cookies and its login, shared with the other workers."""

import asyncio
import contextvars
import logging
from collections.abc import Callable
from functools import partial
from typing import Any

import httpx

from crawler.errors import Fail, Halted, explain
from crawler.fetch.cookies import Cookies
from crawler.hosts.retries import RetryPolicy
from crawler.records.rounds import COOKIES, Note, Reply, Round
from crawler.settings import Settings
from crawler.store import sessions
from crawler.store.frontier import Frontier
from crawler.store.transaction import Transaction
from crawler.store.writer import Writer
from crawler.threads import Threads
from crawler.worker import usercode

log = logging.getLogger("crawler")

_TRIES = 3  # few, because sites lock accounts
_POLL = 0.1
_signing_in = contextvars.ContextVar("signing_in", default=False)


class Session:
    """`epoch` rises with each login. A response from an earlier one says nothing of this one."""

    def __init__(
        self,
        settings: Settings,
        login: Callable[[], Any] | None,
        frontier: Frontier,
        writer: Writer,
        clock: Callable[[], float],
        has_cookies: bool,
    ) -> None:
        self.epoch = 0
        self.cookies = Cookies(self, clock)
        self._settings, self._login = settings, login
        self._frontier, self._writer = frontier, writer
        self._has_cookies = has_cookies
        self._unsaved: list[Note] = []
        self._logins = 0
        self._renewal: asyncio.Task[None] | None = None
        self._signed_in = login is None

    async def load(self, scope: str) -> list[Note]:
        if scope.startswith(COOKIES) and not self._has_cookies:
            return []
        query = partial(sessions.load, job=self._frontier.job, scope=scope)
        return await self._writer.call(partial(self._frontier.db.read, query))

    def save(self, note: Note) -> None:
        self._has_cookies |= note.scope.startswith(COOKIES)
        self._unsaved.append(note)

    def describe(self, round_: Round) -> None:
        round_.notes, self._unsaved = self._unsaved, []
        round_.logins = self._logins

    def accept(self, reply: Reply) -> None:
        for scope in reply.stale_scopes:
            self._has_cookies = True
            self.cookies.mark_stale(scope)
        if reply.logins > self._logins and self._renewal is None:
            self._adopt(reply.logins)

    def _adopt(self, logins: int) -> None:
        """Take up the session of a login that another worker did."""
        self._logins, self._has_cookies, self._signed_in = logins, True, True
        self._unsaved.clear()
        self.cookies.forget()
        self.epoch += 1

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
        if self._login is None:
            raise Halted("logged_out() is true, and the spider has no login() to call")
        if epoch == self.epoch:
            self._signed_in = False

    def close(self) -> None:
        if self._renewal and not self._renewal.cancel() and not self._renewal.cancelled():
            self._renewal.exception()

    async def _renew(self) -> None:
        _signing_in.set(True)
        self.epoch += 1
        frontier = self._frontier
        while True:
            begin = partial(
                sessions.begin_login, job=frontier.job, worker=frontier.worker, known=self._logins
            )
            logins, mine = await self._writer.call(partial(frontier.fenced, begin))
            if mine or logins != self._logins:
                break
            await asyncio.sleep(_POLL)
        if mine:
            received = self.cookies.received
            await self._sign_in()
            # A login that set no cookie cannot be shared, so each worker does its own.
            logins += self.cookies.received > received
            notes, self._unsaved = self._unsaved, []

            def publish(tx: Transaction) -> None:
                sessions.save(tx, frontier.job, frontier.worker, notes)
                sessions.end_login(tx, frontier.job, frontier.worker, logins)

            await self._writer.call(partial(frontier.fenced, publish))
            self._logins, self._signed_in = logins, True
        else:
            self._adopt(logins)
        self._renewal = None

    async def _sign_in(self) -> None:
        login = self._login
        assert login
        threads = None if usercode.is_async(login) else Threads(1)
        policy, timeout = RetryPolicy(self._settings), self._settings.task_timeout
        for attempt in range(1, max(_TRIES, self._settings.max_attempts) + 1):
            try:
                log.info("signing in")
                return await usercode.call(
                    lambda _: login(), None, lambda _: None, threads, timeout
                )
            except Halted:
                raise
            except Exception as error:
                reason = explain(error)[1]
                unsent = isinstance(error, httpx.TransportError)
                if isinstance(error, Fail) or (attempt >= _TRIES and not unsent):
                    break
                await asyncio.sleep(policy.backoff(attempt))
        raise Halted(f"login() keeps failing, so the crawl has stopped:\n{reason}")
