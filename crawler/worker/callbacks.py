"""Running a page's callback or errback, and giving its outcome what that yields."""

from functools import partial

from crawler.errors import Fail, Halted, Postponed, Wait, explain
from crawler.fetch.context import Context
from crawler.memory.grouping import chunks
from crawler.records.page import Page
from crawler.records.work import Claim, Outcome, State, Tallies
from crawler.spider.request import Request
from crawler.spider.response import Failure, Response
from crawler.worker import poor_answers
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.outcomes import Outcomes, abridged
from crawler.worker.runner import Runner
from crawler.worker.yields import Seen, Yields

ERRBACK_FAILED = "\nThen its errback failed:\n"
_HANDLED = "pages failed, and their errback handled it"


class Callbacks:
    def __init__(self, context: Context, encoder: Encoder, outcomes: Outcomes, seen: Seen) -> None:
        self._settings, self._hooks, self._job = context.settings, context.hooks, context.hooks.job
        self._runner, self._outcomes, self._seen = Runner(encoder, self._settings), outcomes, seen
        self._memory, self._jars = context.memory, context.sessions.jars

    def yields(self, claim: Claim, url: str, session: str | None = None) -> Yields:
        seen = Seen() if claim.kept else self._seen  # the store ignores an old page's new links
        return self._runner.yields(claim.step, claim.depth, url, session, seen)

    async def parse(
        self, claim: Claim, started: float, request: Request, page: Page, before: int
    ) -> Outcome:
        """Raises what the callback does. `before` is what the page's last good answer held."""
        yields = self.yields(claim, page.url, request.session)
        response = self._respond(page, request)
        await self._memory.room_for_results()
        await self._hooks.check(response)
        await self._call(claim.step, response, yields)
        gives = yields.gives()
        if before:
            self._compare(claim, before, gives)
        outcome = self._outcomes.success(claim, started, page.status)
        self._credit(outcome, yields, response)
        outcome.gives, outcome.fingerprint = gives, yields.fingerprint()
        return outcome

    def _compare(self, claim: Claim, before: int, now: int) -> None:
        lost = poor_answers.blanked(before, now, has_item_key=bool(self._hooks.rules.key_fields))
        if (lost or poor_answers.has_emptied(before, now)) and not (
            claim.replay or claim.rechecked
        ):
            raise Postponed(Wait.RECHECK, self._outcomes.clock() + self._settings.backoff_base)
        if lost:
            raise Fail(poor_answers.BLANK.format(lost=lost), cause="blank items")

    async def handle(self, failed: Outcome) -> None:
        """Run its errback. Unless that gives items, the page keeps those that it had."""
        claim, page = failed.claim, failed.refused
        request = decode_request(claim, self._job)  # as stored, whatever the attempt did to it
        yields = self.yields(claim, page.url if page else request.url, request.session)
        response = self._respond(page, request) if page else None
        failure = Failure(request, failed.status, failed.cause or "", failed.error or "", response)
        try:
            await self._call(str(request.errback), failure, yields)
        except Halted:
            raise
        except Exception as error:
            failed.error = failure.error + ERRBACK_FAILED + abridged(explain(error)[1])
            return
        has_gone = failed.items is not None
        failed.state, failed.replay, failed.tallies = State.HANDLED, False, Tallies()
        is_expected = self._job.item_fault or (has_gone and not yields.items)
        if not is_expected:
            yields.tallies["warning", _HANDLED] += 1
        self._credit(failed, yields, response)
        failed.gives = yields.gives()
        if not (yields.items or has_gone):
            failed.items = None

    async def _call(self, step: str, argument: Response | Failure, yields: Yields) -> None:
        await self._hooks.thread.call(partial(self._runner.run, step, argument, yields))

    def _respond(self, page: Page, request: Request) -> Response:
        return self._runner.respond(page, request, has_cookies=self._jars.has_cookies)

    def _credit(self, outcome: Outcome, yields: Yields, response: Response | None) -> None:
        claim = outcome.claim
        outcome.items, outcome.entries = yields.items, yields.entries
        # One join would take five times the memory of what it joins.
        outcome.links = b"".join(map(b"".join, chunks(yields.links, 10_000)))
        is_counted_already = claim.replay and claim.attempts and claim.is_current
        if not is_counted_already:
            outcome.tallies = yields.tallies
            for reason, count in response.dropped.items() if response else ():
                outcome.tallies["dropped", reason] += count
        yields.seen.update(yields.found)
        self._outcomes.warn_of_traps(yields.tallies)
