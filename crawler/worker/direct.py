"""`self.fetch`."""

import asyncio
import logging
from typing import NamedTuple

from crawler import urls
from crawler.errors import Blocked, Fail, Postponed, UsageError, Wait
from crawler.fetch.backends.base import NetworkError
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.fetch.layers.blame import setback_of_status
from crawler.hosts.health import is_stranded, is_transient
from crawler.hosts.scheduler import Slot
from crawler.records.page import Page
from crawler.spider.hooks import Hooks, current_session, current_work
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.text.printing import presentable
from crawler.text.secrets import redact
from crawler.worker.parts import Parts, current_parts

log = logging.getLogger("crawler")

_CROWD = 4  # requests that wait for one host, from which it is what holds a stage back


class _Answer(NamedTuple):
    page: Page
    fetch: Fetch


class DirectFetch:
    """`start()` may call this before there is a fetch chain. It then waits for `open`."""

    _send: Send
    _context: Context

    def __init__(self, hooks: Hooks, *, offline: bool) -> None:
        self.is_needed = asyncio.Event()
        self._hooks = hooks
        self._offline = offline
        self._opened: asyncio.Future[None] = asyncio.Future()
        self._last_good: dict[str, Fetch] = {}  # of each stage
        self._advised: set[str] = set()

    def open(self, send: Send, context: Context) -> None:
        self._send = send
        self._context = context
        self._opened.set_result(None)

    async def __call__(self, request: Request) -> Response:
        if request.flaw:
            raise UsageError(f"cannot fetch {redact(request.url)[:200]!r}: {request.flaw}")
        request.check_meta({})
        if asyncio.get_running_loop() is not self._opened.get_loop():
            raise UsageError("await self.fetch in an `async def`, and not through asyncio.run")
        request = request.inheriting(current_session.get())
        if not (parts := current_parts.get()):
            return self._hooks.respond((await self._live(request)).page, request)
        token = current_parts.set(None)  # the requests of a hook or a login are no part of a page
        try:
            return await self._part(request, parts)
        except Postponed as wait:
            parts.wait = wait
            raise
        finally:
            current_parts.reset(token)

    async def _part(self, request: Request, parts: Parts) -> Response:
        if page := parts.recall(request):
            await self._hooks.check(response := self._hooks.respond(page, request))
            return response
        if not (parts.may_fetch or self._offline):
            raise Postponed(Wait.OUTGROWN)
        page, fetch = await self._live(request)
        parts.keep(request, page)
        response = self._hooks.respond(page, request)
        host = urls.site(request.url)
        try:
            await self._hooks.check(response)
        except Blocked as error:
            wait = self._context.refusals.block(fetch, host, presentable(str(error)))
            raise self._unless_stranded(wait, fetch) from None
        if not (fetch.caller and fetch.caller.queue == host):  # whose page will say so
            self._context.refusals.lift(fetch, host)
        return response

    async def _live(self, request: Request) -> _Answer:
        if self._offline:
            raise Fail("self.fetch has no stored response for this, and reparse uses no network")
        self.is_needed.set()
        await asyncio.shield(self._opened)
        work = current_work.get()
        sent = self._hooks.rules.authorised(request.at(request.url), (work and work.url) or "")
        sent.session = request.session or None
        # A page's trouble is judged by the layers, and a task's by its stage.
        caller, stage = (work, None) if work and work.url else (None, work and work.step)
        if stage:
            self._advise(stage, urls.site(sent.url))
        fetch = Fetch(sent, Purpose.DIRECT, Slot(self._context.scheduler), caller=caller)
        try:
            page = await self._send(fetch)
        except Postponed as wait:
            if wait.cause == Wait.LOGIN:  # it began in mid-redirect
                return await self._live(request)
            raise self._unless_stranded(wait, fetch) from None
        except NetworkError as error:
            if isinstance(error.verdict, Postponed):
                error.verdict = self._unless_stranded(error.verdict, fetch)
            raise error.as_httpx() from None
        if stage and is_transient(page.status) and not self._hooks.rules.accepts(page.status):
            raise setback_of_status(page, self._context.scheduler.clock())
        if stage and page.status == 200 and sent.method == "GET":
            self._last_good[stage] = fetch
        return _Answer(page, fetch)

    def _unless_stranded(self, wait: Postponed, fetch: Fetch) -> Postponed | Fail:
        """A run ends when a page's own host stays down, but would wait for another for ever."""
        scheduler = self._context.scheduler
        host = urls.site(fetch.final_url or fetch.request.url)
        health = scheduler.queue(host).health
        is_own = fetch.caller is not None and fetch.caller.queue == host
        if is_own or not is_stranded(health, scheduler.clock(), self._context.settings):
            return wait
        return Fail(f"self.fetch needs {host}, which stays down", cause="self.fetch: host down")

    async def still_works(self, stage: str) -> bool | None:
        """Whether the stage's last good GET does, if it has made one."""
        if not (good := self._last_good.get(stage)):
            return None
        slot = Slot(self._context.scheduler)
        return (
            await self._context.prober.ask(self._send, good.request, good, slot=slot)
        ).status == 200

    def _advise(self, stage: str, host: str) -> None:
        """Say so once, if a host's limits keep a stage below its `rate_limit`."""
        settings = self._context.settings
        queue = self._context.scheduler.queue(host)
        gap = settings.stage_gap(stage)
        is_troubled = (
            queue.health.slowdown or queue.health.paused_until > self._context.scheduler.clock()
        )
        if not gap or len(queue.waiters) < _CROWD or is_troubled or stage in self._advised:
            return
        if queue.delay > gap:
            name = "delay"
            raised = 0
            limit = f"delay={queue.delay:g} allows {1 / queue.delay:g} requests a second"
        elif queue.active >= (most := settings.per_host_at(host)):
            name = "per_host"
            raised = settings.concurrency
            limit = f"per_host={most} allows that many requests at a time"
        else:
            return
        self._advised.add(stage)
        log.warning(
            "the stage '%s' has a rate_limit of %g a second, but %s to %s. To raise it: "
            """-s '%s={"%s": %d}'""",
            *(stage, 1 / gap, limit, host, name, host, raised),
        )
