"""Fetching as the signed-in user: waiting for the login, and fetching again after a bounce."""

import asyncio
import contextlib
from collections import deque
from collections.abc import Callable

import httpx

from crawler import urls
from crawler.errors import Fail, Halted, Postponed, Retry, Setback, Skip, UsageError, explain
from crawler.fetch.redirects import Hop
from crawler.hosts.scheduler import Scheduler, Turn
from crawler.records.page import Page
from crawler.spider.jobs import hook
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.text import redact
from crawler.worker.encoding import Encoder
from crawler.worker.fetcher import Fetcher
from crawler.worker.plan import Plan
from crawler.worker.rendering import Renderer
from crawler.worker.session import Session
from crawler.worker.usercode import resolved
from crawler.worker.visit import Visit

_FRESH_LOGINS = 2  # for one page, before it is given up on
_WITNESSES = 3
_HOPELESS_PAGES = 3  # in a row, before the login is


class SignedInFetcher:
    """`has_worked` says whether any page of this job has ever come through."""

    def __init__(
        self,
        plan: Plan,
        encoder: Encoder,
        fetcher: Fetcher,
        renderer: Renderer,
        session: Session,
        scheduler: Scheduler,
        has_worked: bool,
    ) -> None:
        self._plan, self._encoder, self._fetcher = plan, encoder, fetcher
        self._session, self._scheduler = session, scheduler
        self._logged_out = hook(encoder.job, "logged_out")
        self._has_worked = has_worked
        self._hopeless: set[str] = set()
        self._passed: deque[Request] = deque(maxlen=_WITNESSES)
        self._proven: int | None = None  # the epoch in which the login was last seen to work
        self._checking = asyncio.Lock()
        self.renderer = renderer

    def respond(self, page: Page, request: Request) -> Response:
        return Response(page, request, self._encoder.encoding, self._encoder.domains)

    async def fetch(
        self, request: Request, visit: Visit, on_bounce: Callable[[], None] | None = None
    ) -> tuple[Page, Response]:
        session = self._session
        for logins in range(_FRESH_LOGINS + 1):
            if not session.is_ready:
                visit.turn.leave()
                await session.ready()
            epoch, barred = session.epoch, None
            try:
                hop = Hop(request.url, request.method, request.headers, request.body)
                hop.local = bool(visit.claim and visit.claim.local)
                page = await self._fetcher.fetch(hop, visit)
            except Skip as skip:
                if not self._logged_out or skip.url == request.url or urls.flaw(skip.url):
                    raise
                # Sign-in pages are often on another host, or barred by robots.txt.
                page, barred = Page(skip.url, 302), skip
            response = self.respond(page, request)
            if not (self._logged_out and await self._is_bounce(response)):
                if barred:
                    raise barred
                if visit.claim:
                    self._has_worked = True
                    self._hopeless.clear()
                    if self._logged_out and request.method == "GET" and not visit.sink:
                        self._passed.append(request)
                return page, response
            if on_bounce:
                on_bounce()
            if logins < _FRESH_LOGINS:
                async with self._checking:
                    session.expire(epoch)
        raise await self._give_up(request, visit, response)

    async def _is_bounce(self, response: Response) -> bool:
        if self._logged_out is None or self._session.is_signing_in:
            return False
        if response.status == 304:
            return False
        try:
            return bool(await resolved(self._logged_out(response)))
        except Exception as error:
            cause, text = explain(error)
            raise Fail(text, cause=cause, status=response.status) from None

    async def _give_up(self, request: Request, visit: Visit, response: Response) -> Exception:
        self._hopeless.add(request.url)
        if not self._has_worked or len(self._hopeless) >= _HOPELESS_PAGES:
            if await self._login_works():
                return Fail(cause="logged out, though the login works", status=response.status)
            return Halted(
                f"the login keeps failing: {redact(request.url)} is still logged_out() after "
                f"{_FRESH_LOGINS} fresh logins. Check the credentials."
            )
        # Leave it pending for now: if others follow, the login is at fault and not the page.
        kind = Fail if visit.claim and visit.claim.attempts else Retry
        return kind(cause="logged out after a fresh login", status=response.status)

    async def _login_works(self) -> bool:
        """Whether some page opens with the session, and not without it."""

        async def bounces(request: Request, cookie_scope: str | None) -> bool:
            visit = Visit(Turn(self._scheduler), direct=True, cookie_scope=cookie_scope)
            hop = Hop(request.url, "GET", request.headers)
            return await self._is_bounce(
                self.respond(await self._fetcher.fetch(hop, visit), request)
            )

        async with self._checking:
            await self._session.ready()
            if self._proven == self._session.epoch:
                return True
            for request in [*self._passed]:
                with contextlib.suppress(Setback, httpx.HTTPError):
                    if await bounces(request, "no site") and not await bounces(request, None):
                        self._proven = self._session.epoch
                        return True
        return False

    async def fetch_directly(self, request: Request) -> Response:
        """`self.fetch`."""
        if self._plan.reparse:
            raise Fail("self.fetch needs the network, which reparse does not use")
        if request.flaw:
            raise UsageError(f"cannot fetch {redact(request.url)[:200]!r}: {request.flaw}")
        while True:
            try:
                page, response = await self.fetch(
                    request, Visit(Turn(self._scheduler), direct=True)
                )
            except Postponed:  # a login began in mid-redirect
                continue
            if request.render:
                return self.respond(await self.renderer.render(page, request), request)
            return response
