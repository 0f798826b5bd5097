"""The layer that tells a ban from a page that is forbidden.

A host that refuses pages which it served before has banned us, or the proxy that we came through.
So has one that says 429 and has never served any. Its pages then wait, and use no attempts.
"""

from crawler import urls
from crawler.errors import Retry
from crawler.fetch.base import Fetch, Send
from crawler.fetch.context import Context
from crawler.fetch.refusals import Evidence
from crawler.records.page import Page
from crawler.records.work import Claim

_STREAK = {403: 3, 429: 4}  # refusals in a row that call for a probe
_PROBES = 2  # one page may have expired by itself
_ESTABLISHED = 10  # pages served
_REORDERING = 1.0  # requests sent this close together may have been answered in either order


class Bans:
    def __init__(self, below: Send, context: Context) -> None:
        self._below = below
        self._settings = context.settings
        self._rules = context.hooks.rules
        self._scheduler = context.scheduler
        self._proxies = context.proxies
        self._prober = context.prober
        self._refusals = context.refusals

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

    async def _judge(self, fetch: Fetch, claim: Claim, page: Page) -> None:
        """Raises `Postponed` if this refusal is a ban."""
        evidence = self._refusals.evidence_of(fetch, claim.queue)
        evidence.streak += 1
        if urls.site(page.url) != claim.queue or self._settings.outages == "fail":
            return
        if self._is_suspicious(fetch, claim, page.status, evidence):
            async with evidence.probing:
                is_ban = await self._is_ban(fetch, claim, page.status, evidence)
                postponed = is_ban and self._refusals.block(
                    fetch, claim.queue, f"HTTP {page.status}"
                )
            if postponed:
                # The first refusals looked like forbidden pages.
                since = evidence.served_at - _REORDERING
                postponed.revives = [id_ for sent_at, id_ in evidence.failed if sent_at > since]
                evidence.failed.clear()
                postponed.page = page
                raise postponed
        evidence.failed.append((fetch.sent_at, claim.id))

    def _is_suspicious(self, fetch: Fetch, claim: Claim, status: int, evidence: Evidence) -> bool:
        """A lone refusal costs no probe, unless much hangs on it."""
        queue = self._scheduler.queue(claim.queue)
        if queue.health.banned or evidence.streak >= _STREAK[status]:
            return True
        if status == 429:
            return claim.attempts + 1 >= self._settings.max_attempts
        is_the_last = evidence.served >= _ESTABLISHED and not (queue.rows or queue.more)
        is_final = is_the_last or fetch.request.errback is not None
        return is_final or claim.gave is not None or len(self._proxies.configured) > 1

    async def _is_ban(self, fetch: Fetch, claim: Claim, status: int, evidence: Evidence) -> bool:
        health = self._scheduler.queue(claim.queue).health
        request = fetch.request
        if health.banned and fetch.sent_at < health.struck_at:
            return True
        if evidence.cleared[0] == fetch.proxy and evidence.cleared[1] >= fetch.sent_at:
            return False
        if health.paused_until > self._scheduler.clock() + 2 * self._settings.backoff_cap + 1:
            return True  # too long to wait for a probe
        good = await self._prober.good_pages(request)
        for one in good[: 1 if health.banned else _PROBES]:
            probe = await self._prober.ask(self._below, one, fetch, same_proxy=True)
            if probe.status not in (None, *_STREAK):
                evidence.cleared = (fetch.proxy, probe.fetch.sent_at)
                evidence.streak = 0
                self._refusals.lift(probe.fetch, claim.queue)
                return False
        return bool(good) or status == 429
