"""Doing one page: get its response, by whichever road, and run its callback."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

import httpx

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
)
from crawler.fetch.downloads import FileDownload
from crawler.fetch.redirects import without_secrets
from crawler.hosts.scheduler import Turn
from crawler.records.page import PackedPage, Page
from crawler.records.work import DOWNLOAD, SITEMAP, Claim, Entry, Mode, Outcome, digest
from crawler.spider.request import Request
from crawler.spider.response import Response
from crawler.threads import Overdue, Threads
from crawler.worker import usercode
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.outages import setback_of
from crawler.worker.outcomes import Outcomes
from crawler.worker.plan import Plan
from crawler.worker.signin import SignedInFetcher
from crawler.worker.visit import Visit
from crawler.worker.yields import Seen, Yields

_GONE = (404, 410)


class Pages:
    """`stored` reads a row's stored response."""

    def __init__(
        self,
        plan: Plan,
        encoder: Encoder,
        outcomes: Outcomes,
        fetcher: SignedInFetcher,
        stored: Callable[[int], Awaitable[PackedPage | None]],
    ) -> None:
        self._plan, self._settings = plan, plan.settings
        self._encoder, self._job = encoder, encoder.job
        self._outcomes, self._fetcher, self._stored = outcomes, fetcher, stored
        self._threads = Threads(plan.settings.concurrency, thrifty=True)
        self._seen = Seen()
        self._steps: dict[str, tuple[Callable[[Response], Any], Threads | None]] = {}

    async def do(self, claim: Claim, turn: Turn) -> Outcome:
        """The outcome must join the outbox before anything else runs, since `Seen` counts on it."""
        started, request = self._outcomes.clock(), decode_request(claim, self._job)
        packed = await self._stored(claim.id) if claim.mode >= Mode.REVISIT else None
        previous = packed and Page.unpack(packed)
        try:
            if claim.mode == Mode.REPLAY:
                if previous is None:
                    raise Postponed("no stored response")
                response = self._fetcher.respond(previous, request)
                final_url = request.url if previous.rendered else previous.url
                return await self._parse(claim, started, response, previous, final_url)
            visit = Visit(turn, claim, accepted=self._encoder.accepted)
            visit.previous = previous
            if claim.step == DOWNLOAD:
                return await self._download(claim, started, request, visit)
            page, response = await self._fetcher.fetch(request, visit)
            turn.close()
            if ending := self._unparsed(claim, started, page, visit):
                return ending
            final_url = page.url
            if request.render:
                page = await self._fetcher.renderer.render(page, request)
                response = self._fetcher.respond(page, request)
            return await self._parse(claim, started, response, page, final_url)
        except CrawlerError:
            raise
        except Exception as error:
            # Whatever a strange page provokes, in page actions or in a library, is its own failure.
            return self._outcomes.setback(claim, started, error, final=not isinstance(error, Retry))

    def _unparsed(self, claim: Claim, started: float, page: Page, visit: Visit) -> Outcome | None:
        """The outcome of a response that reaches no callback."""
        status = page.status
        if status == 304 and visit.previous:
            return self._outcomes.success(claim, started, status)
        if 200 <= status < 300 or (
            status in visit.accepted and claim.step not in (SITEMAP, DOWNLOAD)
        ):
            return None
        error: Setback = Fail(cause=f"HTTP {status}", status=status)
        if status in _GONE and claim.mode == Mode.REVISIT:
            error = Skip(f"gone (HTTP {status})", page.url)
        outcome = self._outcomes.setback(claim, started, error, status=status)
        if status in _GONE:
            outcome.items = []
        return outcome

    def _step(self, name: str) -> tuple[Callable[[Response], Any], Threads | None]:
        if name not in self._steps:
            if name == SITEMAP:
                from crawler.spider.sitemaps import parse as function
            else:
                function = getattr(self._job, name)
            self._steps[name] = function, None if usercode.is_async(function) else self._threads
        return self._steps[name]

    def _yields(self, claim: Claim, url: str) -> Yields:
        depth = claim.depth + (claim.step != SITEMAP)  # a sitemap's pages are start pages
        local = urls.is_local(url)
        return Yields(self._encoder, self._seen, depth, self._settings.max_depth, local)

    async def _parse(
        self, claim: Claim, started: float, response: Response, page: Page, final_url: str
    ) -> Outcome:
        yields = self._yields(claim, page.url)
        landing = self._landing(claim, final_url)
        keep = self._settings.keep_responses and (claim.mode != Mode.REPLAY or landing)

        def consume(result: Any) -> None:
            yields.add_all(result)
            response._release()

        try:
            function, threads = self._step(claim.step)
            timeout = self._settings.task_timeout
            await usercode.call(function, response, consume, threads, timeout, yields.add)
        except Halted:
            raise
        except Exception as error:
            return self._callback_failed(claim, started, page, error)
        outcome = self._outcomes.success(claim, started, page.status)
        outcome.items, outcome.entries = yields.items, yields.entries
        outcome.page, outcome.landing = page if keep else None, landing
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
            seconds = self._settings.task_timeout
            error = BadResult(
                f"the callback ran past task_timeout ({seconds:g} s)", cause="task_timeout"
            )
        elif isinstance(error, httpx.TransportError):  # from `self.fetch`
            error = setback_of(error)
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

    def _landing(self, claim: Claim, url: str) -> Entry | None:
        """The row for where a redirect led. A POST or a custom key keeps its own results."""
        if url == claim.url or claim.key or urls.canonical(url) == urls.canonical(claim.url or ""):
            return None
        request = decode_request(claim, self._job).at(url)
        request.key, request.callback = None, claim.step
        if urls.host(url) != claim.queue:
            request.headers = without_secrets(request.headers)
        return self._encoder.request(
            request, claim.depth, claim.local or urls.is_local(claim.url or "")
        )

    async def _download(
        self, claim: Claim, started: float, request: Request, visit: Visit
    ) -> Outcome:
        tag = digest(f"{self._plan.name} {request.url}").hex()[:16]
        folder, name = Path(self._settings.download_dir), vars(request)["name"]
        file = FileDownload(folder, tag, name, self._settings.max_body)
        request.headers |= file.headers()
        visit.sink = file
        try:
            page, _ = await self._fetcher.fetch(request, visit, file.discard)
        except Retry as setback:
            # A long file over a poor line may break more often than `max_attempts` allows.
            raise Postponed(setback.cause) if file.grew else setback from None
        visit.turn.close()
        if page.status == 416:
            file.discard()
            raise Retry(cause="wrong range", status=page.status)
        if ending := self._unparsed(claim, started, page, visit):
            return ending
        record = {
            **request.meta,
            "url": urls.without_userinfo(request.url),
            **await file.finish(page),
        }
        yields = self._yields(claim, page.url)
        yields.add(record)
        outcome = self._outcomes.success(claim, started, page.status)
        outcome.items, outcome.page = yields.items, page
        return outcome
