"""The layer that tells a host's trouble from a page's, and raises a `Setback` for either.

A refused connection is always the host's. A 5xx, a timeout or a reset could be either. So when a
connection cannot be made, when a page is about to fail, or once many pages have met trouble, the
host is probed. While it is down its pages use no attempts.
"""

import asyncio
import logging
from dataclasses import dataclass, field

from crawler import urls
from crawler.errors import Fail, Postponed, Retry, Setback, Skip, Wait
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.fetch.layers.network import Network
from crawler.fetch.layers.pacing import retry_after
from crawler.hosts.health import Failing, Unreachable, has_answered, is_transient
from crawler.memory.cache import Recent
from crawler.records.page import Page
from crawler.records.work import Claim
from crawler.spider.request import Request

log = logging.getLogger("crawler")

_MANY = 8
_FROM_A_GATEWAY = (502, 503, 504)  # which may still serve robots.txt by itself
_PROBES = 2  # that must both go unanswered, since one connection may fail by chance
_EXCUSES = 3  # failures of one URL that may be put down to the spider's blocking
_UNCONNECTED = (Fault.CONNECT, Fault.CONNECT_TIMEOUT)
_TIMEOUTS = (Fault.CONNECT_TIMEOUT, Fault.READ_TIMEOUT, Fault.REQUEST_TIMEOUT)


def setback_of(error: NetworkError, url: str) -> Setback:
    if error.kind is Fault.PRIVATE:
        return Skip(error.kind.value, url)
    kind = (
        Fail if error.kind in (Fault.CERTIFICATE, Fault.OBSOLETE_TLS, Fault.UNSENDABLE) else Retry
    )
    return kind(f"{error.kind}: {error}", cause=error.kind.value)


def setback_of_status(page: Page, now: float) -> Retry:
    return Retry(cause=f"HTTP {page.status}", status=page.status, after=retry_after(page, now))


@dataclass(slots=True)
class _Evidence:
    has_served: bool = False
    worked_at: float = 0  # when the latest request that was answered was sent
    failing: set[int] = field(default_factory=set)  # the rows that failed since the last success
    probed_at: float = 0
    is_up: bool = True
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Blame:
    def __init__(self, below: Send, context: Context) -> None:
        self._network = Network(below, context)
        self._prober = context.prober
        self._below = self._network.send
        self._settings = context.settings
        self._hooks = context.hooks
        self._scheduler = context.scheduler
        self._clock = context.scheduler.clock
        self._tallies = context.tallies
        self._evidence: Recent[str, _Evidence] = Recent(10_000)
        self._excuses: Recent[str, int] = Recent(10_000)

    async def send(self, fetch: Fetch) -> Page:
        try:
            page = await self._below(fetch)
        except NetworkError as error:
            if fetch.purpose is not Purpose.DIRECT:
                raise await self._of_error(fetch, error) from None
            # `self.fetch` gets the error itself, which the spider may catch.
            error.verdict = await self._of_error(fetch, error) if fetch.caller else None
            raise
        if not is_transient(page.status):
            self._note_answer(fetch, page)
        elif fetch.purpose is Purpose.ROBOTS:
            raise self._strike(fetch, Retry(cause=f"robots.txt gives HTTP {page.status}"))
        elif (work := fetch.claim or fetch.caller) and not self._hooks.rules.accepts(page.status):
            verdict: Setback = setback_of_status(page, self._clock())
            if page.status != 429 or self._settings.outages == "fail":  # or it may be a ban
                verdict = await self._whose(fetch, work, verdict)
            verdict.page = page if fetch.claim else None
            raise verdict
        return page

    def _note_answer(self, fetch: Fetch, page: Page) -> None:
        evidence = self._evidence_of(fetch.request.url)
        evidence.worked_at = max(evidence.worked_at, fetch.sent_at)
        if fetch.claim or fetch.caller:
            evidence.failing.clear()
            evidence.has_served |= page.status == 200

    async def _of_error(self, fetch: Fetch, error: NetworkError) -> Setback:
        setback = await self._judge(error, fetch)
        if not isinstance(setback, Retry):
            return setback
        if error.kind in _UNCONNECTED or fetch.purpose is Purpose.ROBOTS:
            health = self._scheduler.queue(urls.site(fetch.request.url)).health
            is_trusted = has_answered(health, urls.endpoint(fetch.request.url))
            may_be_up = is_trusted and not (error.was_refused or health.down_since)
            is_up = may_be_up and await self._is_up(fetch, needs_page=False)
            return setback if is_up else self._strike(fetch, setback)
        work = fetch.claim or fetch.caller
        return await self._whose(fetch, work, setback) if work else setback

    async def _judge(self, error: NetworkError, fetch: Fetch) -> Setback:
        setback = setback_of(error, fetch.request.url)
        url = fetch.request.url
        excuses = self._excuses.get(url) or 0
        # A server hangs up on a client that neither writes nor reads.
        blocked = self._hooks.thread.blocked_within(self._clock() - fetch.sent_at)
        if blocked and isinstance(setback, Retry) and excuses < _EXCUSES:
            self._excuses.put(url, excuses + 1)
            return Postponed(Wait.BLOCKED)
        self._tallies["total", "timeouts"] += error.kind in _TIMEOUTS
        if error.kind is Fault.PROXY_DOWN:
            return self._our_fault(fetch, Wait.PROXY)
        # A host that has answered is waited for, whoever is at fault.
        answered = self._scheduler.queue(urls.site(url)).health.answered
        is_at_risk = isinstance(setback, Retry) and (
            not answered or self._settings.outages == "fail"
        )
        if is_at_risk and await self._network.is_to_blame(fetch, error):
            return self._our_fault(fetch, Wait.NETWORK)
        return setback

    def _our_fault(self, fetch: Fetch, reason: Wait) -> Postponed:
        url = fetch.request.url
        sent_at = fetch.sent_at or self._clock()
        return Postponed(
            reason, self._scheduler.report(urls.site(url), Failing(sent_at)).paused_until
        )

    def _strike(self, fetch: Fetch, setback: Setback) -> Setback:
        """The host itself failed a request. Returns what that means for the work."""
        host = urls.site(fetch.request.url)
        endpoint = urls.endpoint(fetch.request.url)
        was_down = self._scheduler.queue(host).health.down_since
        health = self._scheduler.report(host, Unreachable(endpoint, fetch.sent_at))
        if not has_answered(health, endpoint) or self._settings.outages == "fail":
            return setback
        if not (was_down or self._network.is_lost):
            log.warning("%s is down (%s); its pages wait", host, setback.cause)
        return Postponed(Wait.DOWN, health.paused_until)

    def _evidence_of(self, url: str) -> _Evidence:
        host = urls.site(url)
        return self._evidence.get(host) or self._evidence.put(host, _Evidence())

    async def _whose(self, fetch: Fetch, claim: Claim, setback: Setback) -> Setback:
        """Decide whose fault an ambiguous failure is."""
        url = fetch.request.url
        settings = self._settings
        evidence = self._evidence_of(url)
        queue = self._scheduler.queue(urls.site(url))
        if fetch.sent_at < queue.health.back_at:
            return Postponed(Wait.DOWN)
        unrelieved = claim.id in evidence.failing or not claim.attempts or not evidence.has_served
        evidence.failing.add(claim.id)
        widespread = len(evidence.failing) >= _MANY or queue.health.down_since
        is_last = claim.attempts + 1 >= settings.max_attempts
        long_pause = queue.health.paused_until > self._clock() + 2 * settings.backoff_cap + 1
        if not queue.health.answered or long_pause or not (widespread or (is_last and unrelieved)):
            return setback
        needs_page = bool(widespread) or setback.status in _FROM_A_GATEWAY
        if not await self._is_up(fetch, needs_page=needs_page):
            return self._strike(fetch, setback)
        return Postponed(Wait.DOWN) if fetch.sent_at < queue.health.back_at else setback

    async def _is_up(self, failed: Fetch, *, needs_page: bool) -> bool:
        """One probe serves all the requests that were sent before it."""
        evidence = self._evidence_of(failed.request.url)
        request = failed.request
        async with evidence.probing:
            if not needs_page and evidence.worked_at > failed.sent_at:
                return True
            if evidence.probed_at < failed.sent_at:
                good = await self._prober.good_pages(request) if needs_page else []
                probe = good[0] if good else self._prober.robots_txt(request.url, request)
                evidence.is_up = await self._answers(probe, failed)
                evidence.is_up |= not needs_page and evidence.worked_at > failed.sent_at
                evidence.probed_at = self._clock()
                if evidence.is_up:
                    evidence.failing.clear()
        return evidence.is_up

    async def _answers(self, request: Request, failed: Fetch) -> bool:
        for _ in range(_PROBES):
            probe = await self._prober.ask(self._below, request, failed)
            if probe.status:
                return not is_transient(probe.status)
            if not isinstance(probe.answer, NetworkError) or probe.answer.was_refused:
                break
        return False
