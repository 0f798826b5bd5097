"""Doing one page: get its response, by whichever road, and run its callback."""

from functools import partial
from pathlib import Path

from crawler import urls
from crawler.errors import (
    BadResult,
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
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.blame import setback_of
from crawler.fetch.context import Context
from crawler.fetch.downloads import FileDownload
from crawler.hosts.scheduler import Slot
from crawler.records.page import Page
from crawler.records.work import DOWNLOAD, SITEMAP, Claim, Entry, Mode, Outcome, digest
from crawler.spider.request import Request
from crawler.spider.thread import Overdue, outside_loop
from crawler.store.frontier import Frontier
from crawler.text import without_secrets
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.outcomes import Outcomes
from crawler.worker.yields import Seen, Yields

_GONE = (404, 410)


class Pages:
    def __init__(
        self, context: Context, encoder: Encoder, outcomes: Outcomes, send: Send, frontier: Frontier
    ) -> None:
        self._settings, self._hooks, self._job = context.settings, context.hooks, context.hooks.job
        self._encoder, self._outcomes = encoder, outcomes
        self._send, self._frontier = send, frontier
        self._seen = Seen()

    async def do(self, claim: Claim, slot: Slot) -> Outcome:
        """The outcome must join the outbox before anything else runs, since `Seen` counts on it."""
        started, request = self._outcomes.clock(), decode_request(claim, self._job)
        stored = await self._frontier.stored_page(claim.id) if claim.mode >= Mode.REVISIT else None
        try:
            if claim.mode == Mode.REPLAY:
                if stored is None:
                    raise Postponed(Wait.NOT_STORED)
                final_url = request.url if stored.rendered else stored.url
                return await self._parse(claim, started, request, stored, final_url)
            fetch = Fetch(request, Purpose.PAGE, slot, claim, stored, local=claim.local)
            if claim.step == DOWNLOAD:
                return await self._download(claim, started, fetch)
            page = await self._send(fetch)
            if ending := self._unparsed(claim, started, page, stored):
                return ending
            return await self._parse(claim, started, request, page, fetch.final_url or request.url)
        except CrawlerError:
            raise
        except Exception as error:
            # Whatever a strange page provokes, in page actions or in a library, is its own failure.
            return self._outcomes.setback(claim, started, error, final=not isinstance(error, Retry))

    def _unparsed(
        self, claim: Claim, started: float, page: Page, stored: Page | None
    ) -> Outcome | None:
        """The outcome of a response that reaches no callback."""
        status, is_ours = page.status, claim.step in (SITEMAP, DOWNLOAD)
        if status == 304 and stored:
            return self._outcomes.success(claim, started, status)
        if 200 <= status < 300 or (self._hooks.rules.accepts(status) and not is_ours):
            return None
        error: Setback = Fail(cause=f"HTTP {status}", status=status)
        if status in _GONE and claim.mode == Mode.REVISIT:
            error = Skip(f"gone (HTTP {status})", page.url)
        outcome = self._outcomes.setback(claim, started, error, status=status)
        if status in _GONE:
            outcome.items = []
        return outcome

    def _yields(self, claim: Claim, url: str) -> Yields:
        depth = claim.depth + (claim.step != SITEMAP)  # a sitemap's pages are start pages
        local = urls.is_local(url)
        return Yields(self._encoder, self._seen, depth, self._settings.max_depth, local)

    async def _parse(
        self, claim: Claim, started: float, request: Request, page: Page, final_url: str
    ) -> Outcome:
        yields, response = self._yields(claim, page.url), self._hooks.respond(page, request)
        target = self._target(claim, final_url)
        try:
            if claim.step == SITEMAP:
                from crawler.spider.sitemaps import parse as callback
            else:
                callback = getattr(self._job, claim.step)
            await self._hooks.thread.call(partial(outside_loop, yields.gather, callback, response))
        except Halted:
            raise
        except Exception as error:
            return self._callback_failed(claim, started, page, error)
        outcome = self._outcomes.success(claim, started, page.status)
        outcome.items, outcome.entries, outcome.target = yields.items, yields.entries, target
        if self._settings.keep_responses and (claim.mode != Mode.REPLAY or target):
            outcome.page = page
        if claim.mode == Mode.NEW:  # a second visit would count the same links again
            outcome.tallies = yields.tallies
            for reason, count in response.dropped.items():
                outcome.tallies["dropped", reason] += count
        self._seen.update(yields.found)
        return outcome

    def _callback_failed(
        self, claim: Claim, started: float, page: Page, error: Exception
    ) -> Outcome:
        if isinstance(error, Overdue):
            error = BadResult(f"the callback {error}", cause="task_timeout")
        elif lost := network_error_in(error):  # from `self.fetch`
            error = setback_of(lost, page.url)
        final = not isinstance(error, Retry)
        outcome = self._outcomes.setback(claim, started, error, status=page.status, final=final)
        if final:
            if self._settings.keep_responses and claim.mode != Mode.REPLAY:
                outcome.page = page
            # A bug is mended in the code, but a page that was refused needs fetching again.
            outcome.mode = Mode.AGAIN
            if not isinstance(error, Setback) or isinstance(error, BadResult):
                outcome.mode = Mode.REPLAY if self._settings.keep_responses else Mode.AGAIN
        return outcome

    def _target(self, claim: Claim, url: str) -> Entry | None:
        """The row for where a redirect led. A POST or a custom key keeps its own results."""
        if url == claim.url or claim.key or urls.canonical(url) == urls.canonical(claim.url or ""):
            return None
        request = decode_request(claim, self._job).at(url)
        request.key, request.callback = None, claim.step
        if urls.host(url) != claim.queue:
            request.headers = without_secrets(request.headers)
        local = claim.local or urls.is_local(claim.url or "")
        return self._encoder.request(request, claim.depth, local)

    async def _download(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        request = fetch.request
        tag = digest(f"{self._outcomes.job} {request.url}").hex()[:16]
        folder, name = Path(self._settings.download_dir), vars(request)["name"]
        fetch.sink = file = FileDownload(folder, tag, name, self._settings.max_body)
        request.headers |= file.headers()
        try:
            page = await self._send(fetch)
        except Retry as setback:
            # A long file over a poor line may break more often than `max_attempts` allows.
            raise Postponed(Wait.PARTIAL) if file.grew else setback from None
        if page.status == 416:
            file.discard()
            raise Retry(cause="wrong range", status=page.status)
        if ending := self._unparsed(claim, started, page, fetch.previous):
            return ending
        record = {**request.meta, "url": urls.without_userinfo(request.url)}
        record |= await file.finish(page)
        yields = self._yields(claim, page.url)
        await self._hooks.thread.call(partial(yields.add, record))
        outcome = self._outcomes.success(claim, started, page.status)
        outcome.items, outcome.page = yields.items, page
        return outcome
