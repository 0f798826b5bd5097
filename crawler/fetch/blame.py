"""The layer that tells a host's trouble from a page's, and raises a `Setback` for either.

A refused connection is always the host's. A 5xx, a timeout or a reset could be either, so before
a page is failed for one, or once many pages have met one, the host is probed at an address that
is known to answer. While a host is down its pages use no attempts.
"""

import asyncio
import logging
from dataclasses import dataclass, field

from crawler import urls
from crawler.cache import Recent
from crawler.errors import Fail, Postponed, Retry, Setback, Skip, Wait
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.fetch.base import Fetch, Purpose
from crawler.fetch.context import Context
from crawler.fetch.network import Network
from crawler.fetch.pacing import retry_after
from crawler.hosts.health import Unreachable, has_answered, is_passing
from crawler.records.page import Page
from crawler.records.work import Claim
from crawler.spider.request import Request

log = logging.getLogger("crawler")

_MANY = 8
_FROM_A_GATEWAY = (502, 503, 504)  # which may still serve robots.txt by itself
_EXCUSES = 3  # failures of one URL that may be put down to the spider's blocking
_TIMEOUTS = (Fault.CONNECT_TIMEOUT, Fault.READ_TIMEOUT, Fault.REQUEST_TIMEOUT)


def setback_of(error: NetworkError, url: str) -> Setback:
    if error.kind is Fault.PRIVATE:
        return Skip(error.kind.value, url)
    kind = (
        Fail if error.kind in (Fault.CERTIFICATE, Fault.OBSOLETE_TLS, Fault.UNSENDABLE) else Retry
    )
    return kind(f"{error.kind}: {error}", cause=error.kind.value)


@dataclass(slots=True)
class _Evidence:
    good_url: str | None = None
    failing: set[int] = field(default_factory=set)  # the rows that failed since the last success
    probed_at: float = 0
    is_up: bool = True
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Blame:
    def __init__(self, network: Network, context: Context) -> None:
        self._network = network
        self._below, self._settings, self._hooks = network.send, context.settings, context.hooks
        self._scheduler, self._clock = context.scheduler, context.scheduler.clock
        self._tallies = context.tallies
        self._evidence: Recent[str, _Evidence] = Recent(10_000)
        self._excuses: Recent[str, int] = Recent(10_000)

    async def send(self, fetch: Fetch) -> Page:
        """`self.fetch` gets any status and its `NetworkError`, to judge for itself."""
        claim, request = fetch.claim, fetch.request
        try:
            page = await self._below(fetch)
        except NetworkError as error:
            if fetch.purpose is Purpose.DIRECT:
                raise
            setback = await self.judge(error, fetch)
            if isinstance(setback, Retry) and error.kind in (Fault.CONNECT, Fault.CONNECT_TIMEOUT):
                raise self.strike(fetch, setback) from None
            if not (claim and isinstance(setback, Retry)):
                raise setback from None
        else:
            if not claim:
                return page
            if not is_passing(page.status) or self._hooks.rules.accepts(page.status):
                evidence = self._evidence_of(request.url)
                evidence.failing.clear()
                may_be_huge = fetch.sink or (request.body_types is not None and not page.content)
                if request.method == "GET" and page.status == 200 and not may_be_huge:
                    evidence.good_url = evidence.good_url or request.url
                return page
            wait = retry_after(page, self._clock())
            setback = Retry(cause=f"HTTP {page.status}", status=page.status, after=wait)
            setback.page = page
            if page.status == 429 and self._settings.outages == "wait":
                raise setback  # for the layer that knows bans
        verdict = await self._whose(fetch, claim, setback)
        verdict.page = setback.page
        raise verdict

    async def judge(self, error: NetworkError, fetch: Fetch) -> Setback:
        setback, url = setback_of(error, fetch.request.url), fetch.request.url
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
        url, sent_at = fetch.request.url, fetch.sent_at or self._clock()
        event = Unreachable(urls.endpoint(url), sent_at, is_our_fault=True)
        return Postponed(reason, self._scheduler.report(urls.site(url), event).paused_until)

    def strike(self, fetch: Fetch, setback: Setback) -> Setback:
        """The host itself failed a request. Returns what that means for the work."""
        host, endpoint = urls.site(fetch.request.url), urls.endpoint(fetch.request.url)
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
        url, settings = fetch.request.url, self._settings
        evidence, queue = self._evidence_of(url), self._scheduler.queue(urls.site(url))
        if fetch.sent_at < queue.health.back_at:
            return Postponed(Wait.DOWN)
        unrelieved = claim.id in evidence.failing or not claim.attempts or not evidence.good_url
        evidence.failing.add(claim.id)
        widespread = len(evidence.failing) >= _MANY or queue.health.down_since
        is_last = claim.attempts + 1 >= settings.max_attempts
        long_pause = queue.health.paused_until > self._clock() + 2 * settings.backoff_cap + 1
        if not queue.health.answered or long_pause or not (widespread or (is_last and unrelieved)):
            return setback
        async with evidence.probing:
            if evidence.probed_at < fetch.sent_at:
                needs_page = widespread or setback.status in _FROM_A_GATEWAY
                good = evidence.good_url if needs_page and evidence.good_url != url else None
                probe = good or f"{urls.origin(url)}/robots.txt"
                evidence.is_up = await self._answers(probe, fetch)
                evidence.probed_at = self._clock()
                if evidence.is_up:
                    evidence.failing.clear()
        if not evidence.is_up:
            return self.strike(fetch, setback)
        return Postponed(Wait.DOWN) if fetch.sent_at < queue.health.back_at else setback

    async def _answers(self, url: str, failed: Fetch) -> bool:
        request = Request(url, session=failed.request.session)
        request.referrer = failed.request.referrer
        probe = Fetch(request, Purpose.PROBE, failed.slot, epoch=failed.epoch)
        probe.local, probe.strayed = failed.local, failed.strayed
        try:
            return not is_passing((await self._below(probe)).status)
        except NetworkError:
            return False
        except Fail:  # a body over the limit is an answer too
            return True
