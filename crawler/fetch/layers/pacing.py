"""The layer that makes each request wait for a slot at its host, and reports the host's answer."""

import logging
from bisect import bisect_left

from crawler import urls
from crawler.errors import DeadHost
from crawler.fetch.backends.base import Doubt
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.caching import moment
from crawler.fetch.context import Context
from crawler.hosts.health import Answered, is_dead, is_transient, is_well
from crawler.records.page import Page
from crawler.records.rounds import Health
from crawler.records.work import LATENCY_BUCKETS

log = logging.getLogger("crawler")

_MAX_PAUSE = 86400
_NOTABLE_PAUSE = 5


class Pacing:
    def __init__(self, below: Send, context: Context) -> None:
        self._below = below
        self._settings = context.settings
        self._tallies = context.tallies
        self._scheduler = context.scheduler
        self._clock = context.scheduler.clock

    async def send(self, fetch: Fetch, *, is_repeat: bool = False) -> Page:
        host = urls.site(fetch.request.url)
        purpose = fetch.purpose
        health = self._scheduler.queue(host).health
        if purpose is not Purpose.DIRECT and is_dead(health, self._clock(), self._settings):
            if health.answered:
                raise DeadHost(f"{host} keeps failing", cause="host down")
            raise DeadHost(f"cannot connect: {host} has never answered", cause="cannot connect")
        # A browser keeps to `per_host`, but does not pause between a page's own requests.
        patient = purpose in (Purpose.DIRECT, Purpose.PROBE)
        paced = purpose is not Purpose.ASSET
        await fetch.slot.acquire(host, patient=patient, paced=paced)
        try:
            fetch.sent_at = self._clock()
            page = await self._below(fetch)
            self._report(host, fetch, page)
            return page
        except Doubt:
            if is_repeat or fetch.request.method != "GET":
                raise
            if fetch.sink:
                fetch.sink.discard()  # the lengths to compare are of whole bodies
        finally:
            fetch.slot.release()
        return await self.send(fetch, is_repeat=True)  # nothing has failed, so it uses no attempt

    def _report(self, host: str, fetch: Fetch, page: Page) -> None:
        now = self._clock()
        health = self._scheduler.queue(host).health
        if is_transient(page.status) or not is_well(health, urls.endpoint(page.url)):
            self._report_change(host, fetch, page, health, now)
        seconds = now - fetch.sent_at
        self._tallies["latency", str(bisect_left(LATENCY_BUCKETS, seconds))] += 1
        self._tallies["total", "microseconds"] += int(seconds * 1e6)

    def _report_change(
        self, host: str, fetch: Fetch, page: Page, before: Health, now: float
    ) -> None:
        asked = retry_after(page, now) if is_transient(page.status) else None
        attempt = fetch.claim.attempts + 1 if fetch.claim else 1
        answer = Answered(urls.endpoint(page.url), page.status, asked, attempt)
        if not self._scheduler.report(host, answer).down_since and before.down_since:
            log.warning("%s is back", host)
        if asked and asked >= _NOTABLE_PAUSE and before.paused_until <= now:
            log.warning("%s asks for a pause of %.0f s", host, asked)


def retry_after(page: Page, now: float) -> float | None:
    value = (page.header("retry-after") or "").strip()
    try:
        seconds = float(value)
    except ValueError:
        if not (until := moment(value)):
            return None
        seconds = until - (moment(page.header("date") or "") or now)  # on the server's own clock
    return min(seconds, _MAX_PAUSE) if seconds > 0 else None
