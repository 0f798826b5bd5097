"""The layer that tells a ban from a page that is forbidden.

A host that refuses pages which it served before has banned us, or the proxy that we came through.
So has one that says 429 and has never served any. Its pages then wait, and use no attempts.
"""

import asyncio
import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from crawler import urls
from crawler.cache import Recent
from crawler.errors import Postponed, Retry, Setback, Wait
from crawler.fetch.backends.base import NetworkError
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.hosts.health import Refused, Served
from crawler.hosts.retries import long_backoff
from crawler.records.page import Page
from crawler.records.work import Claim
from crawler.spider.request import Request

log = logging.getLogger("crawler")

_STREAK = {403: 3, 429: 4}  # refusals in a row that call for a probe
_PROBES = 2  # one page may have expired by itself
_ESTABLISHED = 10  # pages served
_REORDERING = 1.0  # requests sent this close together may have been answered in either order


@dataclass(slots=True)
class _Evidence:
    good: deque[Request] = field(default_factory=lambda: deque(maxlen=_PROBES + 1))
    served: int = 0
    served_at: float = 0
    streak: int = 0
    failed: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=64))
    cleared: tuple[str | None, float] = (None, 0)  # the proxy and time of the last good probe
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Bans:
    """`earlier` gives requests that a host has served to an earlier command."""

    def __init__(
        self, below: Send, context: Context, earlier: Callable[[str], Awaitable[list[Request]]]
    ) -> None:
        self._below, self._earlier, self._settings = below, earlier, context.settings
        self._scheduler, self._proxies = context.scheduler, context.proxies
        self._rules, self._revived = context.hooks.rules, context.revived
        self._evidence: Recent[tuple[str, str | None], _Evidence] = Recent(2000)

    async def send(self, fetch: Fetch) -> Page:
        try:
            page = await self._below(fetch)
        except Retry as retry:
            if fetch.claim and retry.page and retry.status == 429:
                await self._judge(fetch, fetch.claim, retry.page)
            raise
        if page.status == 403 and fetch.claim and not self._rules.accepts(403):
            await self._judge(fetch, fetch.claim, page)
        return page

    def served(self, fetch: Fetch, claim: Claim) -> None:
        """The spider has taken the page. A status cannot show that, since a captcha is 200."""
        evidence, request = self._evidence_of(fetch, claim), fetch.request
        evidence.served, evidence.served_at, evidence.streak = evidence.served + 1, fetch.sent_at, 0
        if request.method == "GET" and not fetch.sink:
            evidence.good.append(request)
        self._lift(fetch, claim)

    def _lift(self, fetch: Fetch, claim: Claim) -> None:
        if fetch.proxy:
            self._proxies.works(fetch.proxy, claim.queue, fetch.sent_at)
        is_banned = self._scheduler.queue(claim.queue).health.banned
        if is_banned and not self._scheduler.report(claim.queue, Served(fetch.sent_at)).banned:
            log.warning("%s serves us again", claim.queue)

    def block(self, fetch: Fetch, claim: Claim, cause: str) -> Postponed:
        """Rest the proxy, and pause the host if there is no other in good standing."""
        proxies, request, host = self._proxies, fetch.request, claim.queue
        if fetch.proxy and proxies.configured:
            proxies.rest(fetch.proxy, host, cause, fetch.sent_at)
            choices = proxies.for_request(request.url, request.session)
            if not all(proxies.strikes(proxy, host) for proxy in choices):
                return Postponed(Wait.PROXY, proxies.opens_at(fetch.proxy, host))
        if not self._scheduler.queue(host).health.banned:
            log.warning("%s has banned us (%s); its pages wait", host, cause)
        health = self._scheduler.report(host, Refused(fetch.sent_at))
        # It sits out the next try, in case it is the only page that is refused.
        later = long_backoff(self._settings, health.strikes) / 2
        return Postponed(Wait.BANNED, health.paused_until + later)

    def _evidence_of(self, fetch: Fetch, claim: Claim) -> _Evidence:
        key = claim.queue, fetch.request.session
        return self._evidence.get(key) or self._evidence.put(key, _Evidence())

    async def _judge(self, fetch: Fetch, claim: Claim, page: Page) -> None:
        """Raises `Postponed` if this refusal is a ban."""
        evidence = self._evidence_of(fetch, claim)
        evidence.streak += 1
        if urls.site(page.url) != claim.queue or self._settings.outages == "fail":
            return
        if self._is_suspicious(fetch, claim, page.status, evidence):
            async with evidence.probing:
                is_ban = await self._is_ban(fetch, claim, page.status, evidence)
                postponed = is_ban and self.block(fetch, claim, f"HTTP {page.status}")
            if postponed:
                # The first refusals looked like forbidden pages.
                since = evidence.served_at - _REORDERING
                self._revived += (id_ for sent_at, id_ in evidence.failed if sent_at > since)
                evidence.failed.clear()
                postponed.page = page
                raise postponed
        evidence.failed.append((fetch.sent_at, claim.id))

    def _is_suspicious(self, fetch: Fetch, claim: Claim, status: int, evidence: _Evidence) -> bool:
        """A lone refusal costs no probe, unless much hangs on it."""
        queue = self._scheduler.queue(claim.queue)
        if queue.health.banned or evidence.streak >= _STREAK[status]:
            return True
        if status == 429:
            return claim.attempts + 1 >= self._settings.max_attempts
        is_the_last = evidence.served >= _ESTABLISHED and not (queue.rows or queue.more)
        is_final = is_the_last or fetch.request.errback is not None
        return is_final or claim.gave is not None or len(self._proxies.configured) > 1

    async def _is_ban(self, fetch: Fetch, claim: Claim, status: int, evidence: _Evidence) -> bool:
        health, request = self._scheduler.queue(claim.queue).health, fetch.request
        if health.banned and fetch.sent_at < health.struck_at:
            return True
        if evidence.cleared[0] == fetch.proxy and evidence.cleared[1] >= fetch.sent_at:
            return False
        if health.paused_until > self._scheduler.clock() + 2 * self._settings.backoff_cap + 1:
            return True  # too long to wait for a probe
        known = [*reversed(evidence.good)] or await self._earlier(claim.queue)
        good = [one for one in known if one.url != request.url and one.session == request.session]
        for one in good[: 1 if health.banned else _PROBES]:
            probe = Fetch(one, Purpose.PROBE, fetch.slot, local=fetch.local, proxy=fetch.proxy)
            with contextlib.suppress(Setback, NetworkError):
                if (await self._below(probe)).status not in _STREAK:
                    evidence.cleared, evidence.streak = (fetch.proxy, probe.sent_at), 0
                    self._lift(probe, claim)
                    return False
        return bool(good) or status == 429
