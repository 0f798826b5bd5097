"""Doing one page: get its response, by whichever road, and run its callback."""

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
from crawler.fetch import caching
from crawler.fetch.backends import network_error_in
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.fetch.layers.blame import setback_of
from crawler.hosts.scheduler import Slot
from crawler.records.page import Page
from crawler.records.work import (
    DOWNLOAD,
    Claim,
    Entry,
    Gave,
    Outcome,
    State,
)
from crawler.spider.hooks import current_session, current_work
from crawler.spider.request import Request
from crawler.spider.thread import Overdue
from crawler.store import WorkerStore
from crawler.text.printing import presentable
from crawler.text.secrets import harmless
from crawler.worker.callbacks import ERRBACK_FAILED, Before, Callbacks
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.files import Files
from crawler.worker.outcomes import Outcomes
from crawler.worker.plan import Plan
from crawler.worker.poor_answers import Forgetful
from crawler.worker.responses import Responses, validated


class Pages:
    def __init__(
        self,
        plan: Plan,
        context: Context,
        encoder: Encoder,
        outcomes: Outcomes,
        send: Send,
        store: WorkerStore,
        *,
        is_hidden: bool,
    ) -> None:
        self._settings = context.settings
        self._hooks = context.hooks
        self._job = context.hooks.job
        self._encoder = encoder
        self._outcomes = outcomes
        self._offline = plan.reparse
        self._refusals = context.refusals
        self._store = store
        self._is_hidden = is_hidden
        self._responses = Responses(context, outcomes, send, store)
        self._callbacks = Callbacks(context, encoder, outcomes, store)
        self._files = Files(context, outcomes, self._responses, self._callbacks, is_hidden)

    async def do(self, claim: Claim, slot: Slot) -> Outcome:
        """The outcome must join the outbox before anything else runs, since `Seen` counts on it."""
        started = self._outcomes.clock()
        request = decode_request(claim, self._job)
        current_session.set(request.session)
        current_work.set(claim)
        fetch = Fetch(request, Purpose.PAGE, slot, claim, local=claim.local)
        outcome = await self._attempt(claim, started, fetch)
        if outcome.state == State.DONE and outcome.fetched:
            self._refusals.served(fetch, claim.queue)
        brings_cookie = (claim.gave or 0) & Gave.COOKIE if claim.uses_stored else fetch.new_cookies
        if brings_cookie and outcome.gives & Gave.LINKS:
            outcome.gives |= Gave.COOKIE
        if claim.uses_older and outcome.state != State.DONE:
            # An older response says nothing of what the page is now.
            return self._outcomes.setback(claim, started, Postponed(Wait.OUTGROWN))
        is_unanswered = claim.uses_stored and outcome.state < State.DONE and not request.reuse
        if is_unanswered and (self._offline or not claim.stored):
            outcome = await self._past_failure(claim, started) or outcome
        if outcome.state > State.DONE and fetch.final_url:
            outcome.target = self._target(claim, fetch.final_url)
        if outcome.state == State.FAILED:
            if request.errback:
                slot.release()  # the errback may fetch from this host
                await self._callbacks.handle(outcome)
            self._outcomes.report(outcome)
        return outcome

    async def _past_failure(self, claim: Claim, started: float) -> Outcome | None:
        """There is no response to replay, or it failed again offline: the last attempt stands."""
        if not (trouble := await self._store.stored_trouble(claim.id)):
            return None
        text = trouble.error.partition(ERRBACK_FAILED)[0]
        error = Fail(text, cause=trouble.cause, status=trouble.status)
        page = await self._store.stored_page(claim.id)
        error.page = page if page and page.status == trouble.status else None
        outcome = self._outcomes.setback(claim, started, error)
        outcome.attempts = claim.attempts or 1
        return outcome

    async def _attempt(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        try:
            if fetch.request.reuse:
                return await self._reuse(claim, started, fetch.request)
            do = self._files.download if claim.step == DOWNLOAD else self._fetch_and_parse
            return await do(claim, started, fetch)
        except CrawlerError:
            raise
        except Blocked as error:
            wait = Postponed(Wait.REPLAY_FAILED)
            if not claim.uses_stored:
                wait = self._refusals.block(fetch, claim.queue, presentable(str(error)))
            outcome = self._outcomes.setback(claim, started, wait)
            # The notice may be the stored body, which a 304 would bring back.
            outcome.distrusts |= fetch.previous is not None
            return outcome
        except Exception as error:
            # Whatever a strange page provokes, in page actions or in a library, is its own failure.
            return self._outcomes.setback(claim, started, error, final=not isinstance(error, Retry))

    async def _reuse(self, claim: Claim, started: float, request: Request) -> Outcome:
        if page := await self._responses.shared(claim, request):
            return await self._callbacks.parse(claim, started, request, page, Before())
        outcome = self._outcomes.success(claim, started)
        outcome.clear_answer()
        return outcome

    async def _fetch_and_parse(self, claim: Claim, started: float, fetch: Fetch) -> Outcome:
        request = fetch.request
        stored = claim.stored
        if claim.uses_stored:
            page = await self._responses.stored(claim)
            page.history = stored.history if stored else ()
            is_own = stored and stored.work == claim.id
            if is_own and not (page.history or page.rendered):  # another spelling may have won
                page.url = request.url
            if ending := await self._responses.ending(claim, started, request, page):
                return ending
            final_url = request.url if page.rendered and is_own else page.url
            return await self._parse(claim, started, request, page, final_url, from_store=True)
        # What a script builds may change while its document does not.
        if request.method == "GET" and not request.render:
            fetch.previous = validated(claim)
        page = await self._responses.fetch(fetch)
        final_url = fetch.final_url or request.url
        if not (fetch.previous and caching.confirms(page, fetch.previous)):
            ending = await self._responses.ending(claim, started, request, page)
            return ending or await self._parse(
                claim, started, request, page, final_url, from_store=False
            )
        confirmed = await self._responses.stored(claim)
        has_news = caching.update(confirmed, page)
        confirmed.fetched = page.fetched
        outcome = await self._parse(claim, started, request, confirmed, final_url, from_store=True)
        if outcome.fetched and has_news:
            outcome.page = confirmed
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
        target = self._target(claim, final_url)
        gave = claim.gave or 0
        if target and self._is_hidden:
            gave |= await self._store.last_gave(target)
        parts_before = page.parts  # the callback's own requests replace them
        try:
            outcome = await self._callbacks.parse(
                claim, started, request, page, Before(gave, target)
            )
        except (Halted, Blocked):
            raise
        except Exception as error:
            outcome = self._callback_failed(claim, started, page, error)
            if outcome.state < State.DONE:
                outcome.distrusts |= from_store and not claim.uses_stored
                return outcome
            outcome.refused = page
        outcome.target = target
        outcome.fetched = not claim.uses_stored
        outcome.from_store = from_store
        if self._must_store(outcome, page, has_new_parts=page.parts != parts_before):
            outcome.page = page
        return outcome

    def _must_store(self, outcome: Outcome, page: Page, *, has_new_parts: bool) -> bool:
        """If not, the row goes on using the response that an earlier draft stored."""
        claim = outcome.claim
        if not outcome.from_store:
            return self._settings.keep_responses
        needs_own_copy = outcome.state != State.DONE and not claim.uses_stored  # as a failure does
        has_moved = outcome.target is not None or not _is_stored_as_it_is(page, claim)
        return needs_own_copy or has_moved or has_new_parts

    def _callback_failed(
        self, claim: Claim, started: float, page: Page, error: Exception
    ) -> Outcome:
        if claim.uses_older:
            return self._outcomes.setback(claim, started, Postponed(Wait.OUTGROWN))
        if claim.uses_stored and not (self._offline or isinstance(error, Skip | Forgetful)):
            return self._outcomes.setback(claim, started, Postponed(Wait.REPLAY_FAILED))
        if isinstance(error, Overdue):
            error = BadResult(f"the callback {error}", cause="task_timeout")
        elif lost := network_error_in(error):  # from `self.fetch`
            error = lost.verdict or setback_of(lost, page.url)
        final = not isinstance(error, Retry)
        outcome = self._outcomes.setback(claim, started, error, status=page.status, final=final)
        # A bug is mended in the code, but a page that was refused needs fetching again.
        is_bug = not isinstance(error, Setback) or isinstance(error, BadResult)
        outcome.can_replay = (
            is_bug and outcome.state == State.FAILED and self._settings.keep_responses
        )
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


def _is_stored_as_it_is(page: Page, claim: Claim) -> bool:
    """Whether the claim's own row has this stored response, with the same redirects before it."""
    stored = claim.stored
    return stored is not None and stored.work == claim.id and [*stored.history] == [*page.history]
