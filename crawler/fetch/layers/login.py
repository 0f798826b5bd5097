"""The layer that waits for the login, and fetches again what comes back logged out."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from weakref import WeakKeyDictionary

from crawler import urls
from crawler.errors import Fail, Halted, Retry, Skip
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.fetch.cookies.session import Session
from crawler.records.page import Page
from crawler.spider.request import Request
from crawler.text.secrets import redact

_FRESH_LOGINS = 2  # for one page, before it is given up on
_HOPELESS_PAGES = 3  # in a row, before the login is


@dataclass(slots=True)
class _Evidence:
    """Of whether one session's login works."""

    has_worked: bool
    hopeless: set[str] = field(default_factory=set)
    proven: int | None = None  # the epoch in which it was last seen to work
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Login:
    def __init__(self, below: Send, context: Context) -> None:
        self._below = below
        self._sessions = context.sessions
        self._hooks = context.hooks
        self._prober = context.prober
        self._evidence = WeakKeyDictionary[Session, _Evidence]()

    async def send(self, fetch: Fetch) -> Page:
        if fetch.purpose is Purpose.ASSET:  # it belongs to a page that has come through
            return await self._below(fetch)
        session = self._sessions[fetch.request.session]
        request = fetch.request
        for logins in range(_FRESH_LOGINS + 1):
            if not session.is_ready:
                fetch.slot.release()
                await session.ready()
            fetch.epoch = session.cookies.epoch
            if not self._hooks.checks_login or session.is_signing_in:
                return await self._below(fetch)
            page, is_logged_out = await self._attempt(fetch, request)
            if not is_logged_out:
                self._note_success(fetch, self._evidence_of(session))
                return page
            fetch.redirects.clear()
            if fetch.sink:
                fetch.sink.discard()
            if logins < _FRESH_LOGINS:
                async with self._evidence_of(session).checking:
                    session.expire(fetch.epoch)
        raise await self._give_up(fetch, session, page.status)

    async def _attempt(self, fetch: Fetch, request: Request) -> tuple[Page, bool]:
        """The response, and whether it is logged out."""
        try:
            page = await self._below(fetch)
        except Skip as skip:
            # Sign-in pages are often on another host, or barred by robots.txt.
            page = Page(skip.url, 302)
            is_elsewhere = skip.url != request.url and not urls.flaw(skip.url)
            if is_elsewhere and await self._hooks.logged_out(page, request):
                return page, True
            raise
        return page, await self._hooks.logged_out(page, request)

    def _evidence_of(self, session: Session) -> _Evidence:
        if session not in self._evidence:
            self._evidence[session] = _Evidence(self._prober.past.has_worked)
        return self._evidence[session]

    def _note_success(self, fetch: Fetch, evidence: _Evidence) -> None:
        if fetch.claim:
            evidence.has_worked = True
            evidence.hopeless.clear()

    async def _give_up(self, fetch: Fetch, session: Session, status: int) -> Exception:
        evidence = self._evidence_of(session)
        url = fetch.request.url
        evidence.hopeless.add(url)
        if not evidence.has_worked or len(evidence.hopeless) >= _HOPELESS_PAGES:
            if await self._login_works(fetch, session, evidence):
                return Fail(cause="logged out, though the login works", status=status)
            return Halted(
                f"the login{session.label} keeps failing: {redact(url)} is still logged_out() "
                f"after {_FRESH_LOGINS} fresh logins. Check the credentials."
            )
        # Leave it pending for now: if others follow, the login is at fault and not the page.
        kind = Fail if fetch.claim and fetch.claim.attempts else Retry
        return kind(cause="logged out after a fresh login", status=status)

    async def _login_works(self, failed: Fetch, session: Session, evidence: _Evidence) -> bool:
        """Whether some page opens with the session, and not without it."""

        async def bounces(request: Request, *, anonymous: bool) -> bool | None:
            ask = partial(self._prober.ask, anonymous=anonymous, with_body=True)
            page = (await ask(self._below, request, failed)).answer
            return await self._hooks.logged_out(page, request) if isinstance(page, Page) else None

        async with evidence.checking:
            await session.ready()
            failed.epoch = session.cookies.epoch
            if evidence.proven == failed.epoch:
                return True
            for request in await self._prober.good_pages(failed.request):
                needs_login = await bounces(request, anonymous=True)
                if needs_login and await bounces(request, anonymous=False) is False:
                    evidence.proven = failed.epoch
                    return True
        return False
