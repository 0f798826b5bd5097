"""Running a page's callback or errback, and giving its outcome what that yields."""

import asyncio
import json
from collections.abc import Awaitable
from functools import partial
from typing import Any, NamedTuple

from crawler.errors import Fail, Halted, Postponed, Wait, explain
from crawler.fetch.context import Context
from crawler.memory.grouping import chunks
from crawler.records import jsontext
from crawler.records.page import Page
from crawler.records.work import (
    ANSWERS,
    PARTS,
    Census,
    Claim,
    Entry,
    Gave,
    Mode,
    Outcome,
    State,
    Tallies,
)
from crawler.spider.request import Request
from crawler.spider.response import Failure, Response
from crawler.store import WorkerStore
from crawler.worker import poor_answers
from crawler.worker.encoding import Encoder, decode_request
from crawler.worker.outcomes import Outcomes, abridged
from crawler.worker.parts import Parts, current_parts
from crawler.worker.runner import Runner
from crawler.worker.yields import Seen, Yields

ERRBACK_FAILED = "\nThen its errback failed:\n"
_HANDLED = "pages failed, and their errback handled it"


class Before(NamedTuple):
    """A page's accepted answer, which may be at the address that it now redirects to."""

    gave: int = 0
    target: Entry | None = None


class Callbacks:
    def __init__(
        self, context: Context, encoder: Encoder, outcomes: Outcomes, store: WorkerStore
    ) -> None:
        self._settings = context.settings
        self._hooks = context.hooks
        self._job = context.hooks.job
        self._runner = Runner(encoder, self._settings)
        self._outcomes = outcomes
        self._memory = context.memory
        self._jars = context.sessions.jars
        self._store = store
        self._seen = Seen()
        self._shared: dict[str, Awaitable[dict[str, Any]]] = {}  # by all of a callback's items

    def yields(self, claim: Claim, url: str, session: str | None = None) -> Yields:
        seen = Seen() if claim.mode is Mode.UNLINKED else self._seen  # it leads nowhere
        return self._runner.yields(claim.step, claim.depth, url, session, seen)

    async def parse(
        self, claim: Claim, started: float, request: Request, page: Page, before: Before
    ) -> Outcome:
        """Raises what the callback does, or says that its answer is not to be believed."""
        yields = self.yields(claim, page.url, request.session)
        response = self._respond(page, request)
        await self._memory.room_for_results()
        await self._hooks.check(response)
        stored = page.parts if claim.uses_stored else ()
        parts = Parts(stored, page.fetched, may_fetch=not claim.uses_older)
        await self._call_with_parts(claim.step, response, yields, parts)
        if not claim.uses_stored:
            yields.tallies[ANSWERS, claim.step] += 1
        if parts.sent and not claim.uses_stored:
            yields.tallies[PARTS, claim.step] += parts.sent
        gives = yields.gives()
        if claim.census:
            now = Census.of([item.data for item in yields.items], len(yields.links))
            if poor_answers.has_shrunk(claim.census, now, is_linked=claim.mode is Mode.RENEW):
                raise Postponed(Wait.OUTGROWN)
        is_empty_replay = claim.mode is Mode.REPLAY and claim.attempts and not yields.items
        if is_empty_replay and await self._store.has_just_given_items(claim):
            raise poor_answers.Forgetful(poor_answers.FORGETFUL, cause="no items the second time")
        if before.gave:
            lost = await self._lost(claim, before, yields, response)
            self._doubt(claim, lost, has_emptied=poor_answers.has_emptied(before.gave, gives))
        outcome = self._outcomes.success(claim, started, page.status)
        self._credit(outcome, yields, response)
        outcome.gives = gives
        outcome.fingerprint = yields.fingerprint()
        return outcome

    async def _lost(
        self, claim: Claim, before: Before, yields: Yields, response: Response
    ) -> str | None:
        """What its items have all lost, if anything. Such an answer never stands."""
        rules = self._hooks.rules
        if rules.key_fields and poor_answers.has_lost_keys(before.gave, yields.gives()):
            return "their item_key"
        if not (yields.items and before.gave & Gave.ITEMS):
            return None
        if claim.step not in self._shared:
            self._shared[claim.step] = self._store.shared_values(claim.step)
        shared = await asyncio.shield(self._shared[claim.step])
        addresses = (response.url, response.stable_url, response.request.url)
        as_stored = json.loads(jsontext.dump(yields.meta, "meta")) if yields.meta else {}
        known = poor_answers.known_values(addresses, as_stored)
        present = poor_answers.if_blank(yields.items, known, shared, rules.ignore_fields)
        if present is None:
            return None
        had = await self._store.last_filled(claim, before.target)
        return "some value" if had.difference(present, rules.ignore_fields) else None

    def _doubt(self, claim: Claim, lost: str | None, *, has_emptied: bool) -> None:
        if (lost or has_emptied) and not (claim.uses_stored or claim.rechecked):
            raise Postponed(Wait.RECHECK, self._outcomes.clock() + self._settings.backoff_base)
        if lost:
            raise Fail(poor_answers.BLANK.format(lost=lost), cause="blank items")

    async def handle(self, failed: Outcome) -> None:
        """Run its errback. Unless that gives items, the page keeps those that it had."""
        claim = failed.claim
        page = failed.refused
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
        failed.state = State.HANDLED
        failed.can_replay = False
        failed.tallies = Tallies()
        is_expected = self._job.item_fault or (has_gone and not yields.items)
        if not is_expected:
            yields.tallies["warning", _HANDLED] += 1
        self._credit(failed, yields, response)
        failed.gives = yields.gives()
        if not (yields.items or has_gone):
            failed.items = None

    async def _call_with_parts(
        self, step: str, response: Response, yields: Yields, parts: Parts
    ) -> None:
        """Its page gets them even if the callback fails, so that a mended one can be replayed."""
        page = response._page
        token = current_parts.set(parts)
        try:
            await self._call(step, response, yields)
        finally:
            current_parts.reset(token)
            if parts.sent:
                page.parts = parts.used
        if parts.wait:
            raise parts.wait

    async def _call(self, step: str, argument: Response | Failure, yields: Yields) -> None:
        await self._hooks.thread.call(partial(self._runner.run, step, argument, yields))

    def _respond(self, page: Page, request: Request) -> Response:
        return self._runner.respond(page, request, has_cookies=self._jars.has_cookies)

    def _credit(self, outcome: Outcome, yields: Yields, response: Response | None) -> None:
        claim = outcome.claim
        outcome.items = yields.items
        if claim.mode is not Mode.UNLINKED:
            outcome.entries = yields.entries
            # One join would take five times the memory of what it joins.
            outcome.links = b"".join(map(b"".join, chunks(yields.links, 10_000)))
        tallies = yields.tallies
        for reason, count in response.dropped.items() if response else ():
            tallies["dropped", reason] += count
        dropped = {name: amount for (kind, name), amount in tallies.items() if kind == "dropped"}
        outcome.dropped = jsontext.dump(dropped, "response.dropped") if dropped else None
        if claim.uses_older:  # they are counted from its answer, as a spared page's are
            tallies = Tallies({key: n for key, n in tallies.items() if key[0] != "dropped"})
        is_counted_already = claim.uses_stored and claim.attempts and claim.stored
        if not is_counted_already:
            outcome.tallies = tallies
        found = yields.found
        if self._settings.budget:  # its options may lose to those of a page that is read later
            found = {name: known for name, known in found.items() if not known.options}
        yields.seen.update(found)
        self._outcomes.warn_of_traps(yields.tallies)
