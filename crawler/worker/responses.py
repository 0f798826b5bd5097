"""Getting a claim's response, from the site or from the store."""

import asyncio

from crawler.errors import (
    Fail,
    Postponed,
    Retry,
    Setback,
    Skip,
    UsageError,
    Wait,
)
from crawler.fetch.base import Fetch, Send
from crawler.fetch.caching import confirms
from crawler.fetch.context import Context
from crawler.records.page import PackedPage, Page, StoredPage
from crawler.records.work import (
    DOWNLOAD,
    NOT_THERE,
    SITEMAP,
    Claim,
    Gave,
    Lack,
    Outcome,
    digest,
)
from crawler.spider.request import Request
from crawler.store import WorkerStore
from crawler.worker.outcomes import Outcomes

_SECOND_LOOK = 0.5  # seconds before a request looks again for the response that it reuses
_UNREQUESTED = (
    "it has reuse=True, but nothing requests its URL plainly. "
    "Leave out reuse, or also yield a Request for that URL with no key"
)


class Responses:
    def __init__(
        self, context: Context, outcomes: Outcomes, send: Send, store: WorkerStore
    ) -> None:
        self._hooks = context.hooks
        self._memory = context.memory
        self._outcomes = outcomes
        self._chain = send
        self._store = store
        self._loading = asyncio.Lock()
        self._keeps = context.settings.keep_responses

    async def stored(self, claim: Claim) -> Page:
        if not (stored := claim.stored):
            raise Postponed(Wait.NOT_STORED)
        if stored.body:
            await self._memory.room_for_body(claim.id)
            page: Page | None = Page.unpack(stored)
        else:
            async with self._loading:  # or many would find room before any is counted
                await self._memory.room_for_body(claim.id)
                page = await self._store.stored_page(stored.work, stored.draft)
        if not page:
            raise Postponed(Wait.NOT_STORED)
        page.fetched = max(stored.fetched, claim.seen or 0)
        self._memory.hold_body(claim.id, len(page.content))
        return page

    async def shared(self, claim: Claim, request: Request) -> Page | None:
        """That of the plain request for its URL, or None if that page is not there."""
        if not self._keeps:
            raise UsageError("a Request with reuse=True needs keep_responses = true")
        plain = Request(request.url, session=request.session)
        async with self._loading:
            await self._memory.room_for_body(claim.id)
            page = await self._store.shared_page(digest(self._hooks.rules.identity(plain)))
        if isinstance(page, Page):
            self._memory.hold_body(claim.id, len(page.content))
            return page
        self._memory.hold_body(claim.id, 0)
        if page is Lack.PENDING:
            raise Postponed(Wait.SHARED, self._outcomes.clock() + _SECOND_LOOK)
        if page is Lack.UNREQUESTED:
            raise Fail(_UNREQUESTED, cause="nothing to reuse")
        had_items = (claim.gave or 0) & Gave.ITEMS
        if page is Lack.FAILED or (page is Lack.HANDLED and had_items):
            raise Fail(cause="the page whose response it reuses failed")
        return None

    async def fetch(self, fetch: Fetch) -> Page:
        try:
            page = await self._chain(fetch)
        except (Retry, Postponed) as setback:
            if setback.page:
                await self.check(setback.page, fetch.request)
            raise
        previous = fetch.previous
        if page.status == 304 and previous and not confirms(page, previous):
            raise Postponed(Wait.UNCONFIRMED)
        return page

    async def check(self, page: Page, request: Request) -> None:
        """For a response that has no callback to come."""
        try:
            await self._hooks.check(self._hooks.respond(page, request))
        except Setback as setback:
            setback.page = page
            setback.status = setback.status or page.status
            raise

    async def ending(
        self, claim: Claim, started: float, request: Request, page: Page
    ) -> Outcome | None:
        """The outcome of a response that reaches no callback."""
        status = page.status
        is_ours = claim.step in (SITEMAP, DOWNLOAD)
        if 200 <= status < 300 or (self._hooks.rules.accepts(status) and not is_ours):
            return None
        await self.check(page, request)
        error: Setback = Fail(cause=f"HTTP {status}", status=status)
        if status in NOT_THERE and not request.errback:
            if claim.gave is not None:
                error = Skip(f"gone (HTTP {status})", page.url)
            elif _was_missing_before(claim):
                error = Skip(f"dead link (HTTP {status})", page.url)
        error.page = page
        return self._outcomes.setback(claim, started, error, status=status)


def _was_missing_before(claim: Claim) -> bool:
    """A replay of the response that first said so is no second time."""
    if claim.missing_in is None:
        return False
    return not (claim.uses_stored and claim.stored and claim.stored.draft <= claim.missing_in)


def head_of(stored: StoredPage) -> Page | None:
    """The response without its body, if a 304 could stand for it."""
    page = Page.unpack(PackedPage(stored.head, b""))
    return page if page.status in (200, 206) and not page.rendered else None


def validated(claim: Claim) -> Page | None:
    """The stored response that a conditional request may ask the site to confirm."""
    return claim.stored and head_of(claim.stored)
