"""Doing one page: get its response, by whichever road, and run its callback."""

import asyncio
from dataclasses import replace
from functools import partial
from pathlib import Path

from crawler import urls
from crawler.errors import (
    BadResult,
    Blocked,
    CrawlerError,
    Fail,
    Halted,
    Postponed,
    Retry,
    Setback,
    Skip,
    Wait,
)
from crawler.fetch.backends import network_error_in
from crawler.fetch.base import Fetch, Purpose
from crawler.fetch.blame import setback_of
from crawler.fetch.chain import Chain
from crawler.fetch.context import Context
from crawler.fetch.downloads import FileDownload
from crawler.hosts.scheduler import Slot
from crawler.records.page import Page, StoredPage
from crawler.records.work import (
    DOWNLOAD,
    IN_SESSION,
    NOT_THERE,
    SITEMAP,
    Claim,
    Entry,
    Mode,
    Outcome,
    State,
    digest,
)
from crawler.secrets import harmless
from crawler.spider.hooks import current_session
from crawler.spider.request import Request
from crawler.spider.thread import Overdue
from crawler.store.frontier import Frontier
from crawler.text import presentable
from crawler.worker.callbacks import ERRBACK_FAILED, Callbacks
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.outcomes import Outcomes
from crawler.worker.plan import Plan
from crawler.worker.yields import Seen


class Pages:
    def __init__(
        self,
        plan: Plan,
        context: Context,
        encoder: Encoder,
        outcomes: Outcomes,
        chain: Chain,
        frontier: Frontier,
        seen: Seen,
    ) -> None:
        self._settings, self._hooks, self._job = context.settings, context.hooks, context.hooks.job
        self._encoder, self._outcomes, self._offline = encoder, outcomes, plan.reparse
        self._chain, self._bans, self._frontier = chain.send, chain.bans, frontier
        self._budget, self._loading = context.budget, asyncio.Lock()
        self._callbacks = Callbacks(context, encoder, outcomes, seen)

    async def do(self, claim: Claim, slot: Slot) -> Outcome:
        """The outcome must join the outbox before anything else runs, since `Seen` counts on it."""
        started, request = self._outcomes.clock(), decode_request(claim, self._job)
        current_session.set(request.session)
        fetch = Fetch(request, Purpose.PAGE, slot, claim, local=claim.local)
        outcome = await self._attempt(claim, started, fetch)
        if outcome.state == State.DONE and outcome.fetched:
            self._bans.served(fetch, claim)
        if request.errback and self._offline and outcome.state < State.DONE:
            outcome = await self._past_failure(claim, started) or outcome
        if outcome.state == State.FAILED:
            if request.errback:
                slot.release()  # the errback may fetch from this host
                await self._callbacks.handle(outcome)
            self._outcomes.report(outcome)
        return outcome

    async def _past_failure(self, claim: Claim, started: float) -> Outcome | None:
        """A reparse cannot try again, so the last attempt stands."""
        if not (trouble := await self._frontier.stored_trouble(claim.id)):
            return None
        text = trouble.error.partition(ERRBACK_FAILED)[0]
        error = Fail(text, cause=trouble.cause, status=trouble.status)
        error.page = await self._frontier.stored_page(claim.id)
        return self._outcomes.setback(claim, started, error)

    async def _attempt(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        try:
            do = self._download if claim.step == DOWNLOAD else self._visit
            return await do(claim, started, fetch)
        except CrawlerError:
            raise
        except Blocked as error:
            wait = Postponed(Wait.REPLAY_FAILED)
            if claim.mode != Mode.REPLAY:
                wait = self._bans.block(fetch, claim, presentable(str(error)))
            return self._outcomes.setback(claim, started, wait)
        except Exception as error:
            # Whatever a strange page provokes, in page actions or in a library, is its own failure.
            return self._outcomes.setback(claim, started, error, final=not isinstance(error, Retry))

    async def _visit(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        request, stored = fetch.request, claim.stored
        if claim.mode == Mode.REPLAY:
            page = await self._whole(claim)
            page.history = stored.history if stored else ()
            if ending := await self._unparsed(claim, started, request, page):
                return ending
            is_own = stored and stored.work == claim.id
            final_url = request.url if page.rendered and is_own else page.url
            return await self._parse(claim, started, request, page, final_url, from_store=True)
        # What a script builds may change while its document does not.
        if stored and claim.mode == Mode.REVISIT and request.method == "GET" and not request.render:
            fetch.previous = _head(stored)
        page = await self._send(fetch)
        if from_store := _confirms(page, fetch.previous):
            page = replace(await self._whole(claim), history=page.history)
        elif ending := await self._unparsed(claim, started, request, page):
            return ending
        final_url = fetch.final_url or request.url
        return await self._parse(claim, started, request, page, final_url, from_store=from_store)

    async def _whole(self, claim: Claim) -> Page:
        """Its stored response."""
        if not (stored := claim.stored):
            raise Postponed(Wait.NOT_STORED)
        async with self._loading:
            await self._budget.room_for_body(claim.id)
            page = (
                Page.unpack(stored)
                if stored.body
                else await self._frontier.stored_page(stored.work)
            )
        if not page:
            raise Postponed(Wait.NOT_STORED)
        self._budget.hold_body(claim.id, len(page.content))
        return page

    async def _send(self, fetch: Fetch) -> Page:
        try:
            return await self._chain(fetch)
        except (Retry, Postponed) as setback:
            if setback.page:
                await self._check(setback.page, fetch.request)
            raise

    async def _check(self, page: Page, request: Request) -> None:
        """For a response that has no callback to come."""
        try:
            await self._hooks.check(self._hooks.respond(page, request))
        except Setback as setback:
            setback.page, setback.status = page, setback.status or page.status
            raise

    async def _unparsed(
        self, claim: Claim, started: float, request: Request, page: Page
    ) -> Outcome | None:
        """The outcome of a response that reaches no callback."""
        status, is_ours = page.status, claim.step in (SITEMAP, DOWNLOAD)
        if 200 <= status < 300 or (self._hooks.rules.accepts(status) and not is_ours):
            return None
        await self._check(page, request)
        error: Setback = Fail(cause=f"HTTP {status}", status=status)
        if status in NOT_THERE and claim.mode == Mode.REVISIT and not request.errback:
            error = Skip(f"gone (HTTP {status})", page.url)
        error.page = page
        outcome = self._outcomes.setback(claim, started, error, status=status)
        if status in NOT_THERE:
            outcome.items = []
        return outcome

    async def _parse(
        self,
        claim: Claim,
        started: float,
        request: Request,
        page: Page,
        final_url: str,
        *,
        from_store: bool,
    ) -> Outcome:
        target, keeps = self._target(claim, final_url), self._settings.keep_responses
        try:
            outcome = await self._callbacks.parse(claim, started, request, page)
            outcome.target = target
        except (Halted, Blocked):
            raise
        except Exception as error:
            outcome = self._callback_failed(claim, started, page, error)
            if outcome.state < State.DONE:
                return outcome
            outcome.refused = page
        outcome.fetched, outcome.from_store = claim.mode != Mode.REPLAY, from_store
        is_in_place = from_store and not target and claim.stored and claim.stored.work == claim.id
        is_in_place = is_in_place and claim.stored and [*claim.stored.history] == [*page.history]
        if (keeps or from_store) and not is_in_place:
            outcome.page = page
        return outcome

    def _callback_failed(
        self, claim: Claim, started: float, page: Page, error: Exception
    ) -> Outcome:
        if claim.mode == Mode.REPLAY and not (self._offline or isinstance(error, Skip)):
            return self._outcomes.setback(claim, started, Postponed(Wait.REPLAY_FAILED))
        if isinstance(error, Overdue):
            error = BadResult(f"the callback {error}", cause="task_timeout")
        elif lost := network_error_in(error):  # from `self.fetch`
            error = setback_of(lost, page.url)
        final = not isinstance(error, Retry)
        outcome = self._outcomes.setback(claim, started, error, status=page.status, final=final)
        # A bug is mended in the code, but a page that was refused needs fetching again.
        is_bug = not isinstance(error, Setback) or isinstance(error, BadResult)
        outcome.mode = Mode.REPLAY if is_bug and self._settings.keep_responses else Mode.AGAIN
        return outcome

    def _target(self, claim: Claim, url: str) -> Entry | None:
        """The row for where a redirect led. A POST or a custom key keeps its own results."""
        identity = self._hooks.rules.scope.ignored.identity
        if url == claim.url or identity(url) == identity(claim.url or ""):
            return None
        request = decode_request(claim, self._job).at(url)
        if request.key:
            return None
        request.callback = claim.step
        if urls.leaves_site(claim.url or url, url):
            request.headers = harmless(request.headers)
        local = claim.local or urls.is_local(claim.url or "")
        return self._encoder.request(request, claim.depth, local, via=claim.url)

    async def _download(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        request = fetch.request
        owner = IN_SESSION + request.session if request.session else ""
        tag = digest(f"{self._outcomes.job} {request.url}{owner}").hex()[:16]
        folder, name = Path(self._settings.download_dir), vars(request)["name"]
        fetch.sink = file = FileDownload(folder, tag, name, self._settings.max_body)
        saved = claim.stored and _head(claim.stored)
        saved = saved if saved and file.path(saved).exists() else None
        if claim.mode != Mode.REPLAY:
            fetch.previous = saved if claim.mode == Mode.REVISIT else None
            page = await self._transfer(fetch, file)
        elif saved:
            page = saved
        else:
            raise Postponed(Wait.NOT_STORED)
        if saved and (page is saved or _confirms(page, saved)):
            page = saved
        elif ending := await self._unparsed(claim, started, request, page):
            return ending
        else:
            await self._check(page, request)
            await file.publish(page)
        record = {**request.meta, "url": urls.without_userinfo(request.url)}
        record |= await file.describe(page)
        yields = self._callbacks.yields(claim, page.url)
        await self._hooks.thread.call(partial(yields.add, record))
        outcome = self._outcomes.success(claim, started, page.status)
        outcome.items, outcome.page, outcome.fetched = yields.items, page, claim.mode != Mode.REPLAY
        return outcome

    async def _transfer(self, fetch: Fetch, file: FileDownload) -> Page:
        fetch.request.headers |= file.headers()
        try:
            page = await self._send(fetch)
        except Retry as setback:
            # A long file over a poor line may break more often than `max_attempts` allows.
            raise Postponed(Wait.PARTIAL) if file.grew else setback from None
        if page.status == 416:
            file.discard()
            raise Retry(cause="wrong range", status=page.status)
        return page


def _head(stored: StoredPage) -> Page | None:
    """The response without its body, if a 304 could stand for it."""
    page = Page.unpack(stored._replace(body=b""))
    return page if page.status in (200, 206) and not page.rendered else None


def _confirms(page: Page, previous: Page | None) -> bool:
    return page.status == 304 and previous is not None and previous.url == page.url
