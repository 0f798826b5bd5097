"""Telling a host's trouble from a page's.

A refused connection is always the host's. A 5xx, a timeout or a reset could be either, so before
a page is failed for one, or once many pages have met one, a witness is asked: an address on the
same host that is known to answer. While a host is down its pages use no attempts.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from email.utils import mktime_tz, parsedate_tz

import httpx

from crawler import urls
from crawler.cache import Recent
from crawler.errors import Fail, Postponed, Retry, Setback, Skip
from crawler.fetch.backends.base import Fault, NetworkError
from crawler.fetch.backends.transport import from_httpx
from crawler.hosts.queue import Lane
from crawler.hosts.retries import RetryPolicy
from crawler.hosts.scheduler import Scheduler
from crawler.records.page import Page
from crawler.records.work import Claim
from crawler.settings import Settings

log = logging.getLogger("crawler")

_MANY = 8
_MAX_PAUSE = 86400
_DEAD_FOR = 60
_FROM_A_GATEWAY = (429, 502, 503, 504)  # which may still serve robots.txt by itself


def is_passing(status: int) -> bool:
    return status >= 500 or status in (408, 429)


def is_unreachable(error: BaseException | None) -> bool:
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)


def setback_of(error: httpx.HTTPError, url: str = "") -> Setback:
    kind = (
        error.__cause__ if isinstance(error.__cause__, NetworkError) else from_httpx(error)
    ).kind
    if kind == Fault.PRIVATE:
        return Skip("private address", url)
    if kind == Fault.CERTIFICATE:
        return Fail(error, cause="bad certificate")
    if isinstance(error, httpx.LocalProtocolError):
        return Fail(f"the request cannot be sent: {error}", cause="bad request")
    cause = kind.value
    return Retry(f"{cause}: {error}", cause=cause)


def retry_after(page: Page, now: float) -> float | None:
    value = (page.header("retry-after") or "").strip()
    try:
        seconds = float(value)
    except ValueError:
        if not (until := _moment(value)):
            return None
        seconds = until - (_moment(page.header("date") or "") or now)  # on the server's own clock
    return min(seconds, _MAX_PAUSE) if seconds > 0 else None


def _moment(date: str) -> float | None:
    try:
        parts = parsedate_tz(date)
        return parts and mktime_tz(parts)
    except (ValueError, OverflowError):
        return None


@dataclass(slots=True)
class _Record:
    good_url: str | None = None
    failing: set[int] = field(default_factory=set)  # the rows that failed since the last success
    checked_at: float = 0
    back_at: float = 0  # when its last outage ended
    is_up: bool = True
    checking: asyncio.Lock = field(default_factory=asyncio.Lock)


class Outages:
    def __init__(self, settings: Settings, scheduler: Scheduler, policy: RetryPolicy) -> None:
        self._settings, self._scheduler, self._policy = settings, scheduler, policy
        self._clock = scheduler.clock
        self._records: Recent[str, _Record] = Recent(10_000)

    def _record(self, host: str) -> _Record:
        return self._records.get(host) or self._records.put(host, _Record())

    def note_answer(self, lane: Lane, page: Page, attempt: int) -> None:
        was_down = lane.health.down_since
        lane.answered(urls.scheme(page.url), well=not is_passing(page.status))
        if was_down and not lane.health.down_since:
            self._record(lane.name).back_at = self._clock()
            log.warning("%s is back", lane.name)
        if not is_passing(page.status):
            return
        now = self._clock()
        asked = retry_after(page, now)
        if asked or page.status in (429, 503):
            if lane.health.paused_until <= now:
                lane.slow_down(self._settings.backoff_base)
                if asked and asked >= 5:
                    log.warning("%s asks for a pause of %.0f s", lane.name, asked)
            lane.pause(now + (asked or self._policy.backoff(attempt)))
            self._scheduler.on_need()

    def note_success(self, host: str, url: str | None) -> None:
        record = self._record(host)
        record.good_url = record.good_url or url
        record.failing.clear()

    def is_dead(self, lane: Lane) -> bool:
        """It has never answered, and we have stopped asking for a while."""
        health = lane.health
        given_up = not health.answered and health.strikes >= max(3, self._settings.max_attempts)
        return given_up and self._clock() < health.paused_until + _DEAD_FOR

    def is_stranded(self, host: str) -> bool:
        health, patience = self._scheduler.lane(host).health, self._settings.outage_patience
        now = self._clock()
        return now - (health.down_since or now) > patience or health.paused_until - now > patience

    def strike(self, lane: Lane, url: str, started: float, setback: Setback) -> Setback:
        """The host itself failed a request. Returns what that means for the work."""
        health, now = lane.health, self._clock()
        worked = urls.scheme(url) in health.answered.split()
        if health.answered and not worked:
            return setback  # it serves only the other scheme
        if started >= lane.struck_at:  # requests that were in flight together are one strike
            health.strikes += 1
            lane.struck_at = now
            lane.pause(now)
            if not self.is_dead(lane):
                lane.pause(now + max(0.05, self._policy.backoff(health.strikes)))
        self._scheduler.on_need()
        if not worked:
            return setback
        if not health.down_since:
            health.down_since, health.strikes, lane.changed = now, health.strikes or 1, True
            log.warning("%s is down (%s); its pages wait", lane.name, setback.cause)
        return Postponed(f"host down: {setback.cause}", health.paused_until)

    async def blame(
        self,
        claim: Claim,
        url: str,
        started: float,
        setback: Retry,
        answers: Callable[[str], Awaitable[bool]],
    ) -> Setback:
        """Decide whose fault an ambiguous failure is. `answers` asks a witness."""
        host = urls.host(url)
        record, health = self._record(host), self._scheduler.lane(host).health
        if started < record.back_at:
            return Postponed("it was sent during an outage")
        unrelieved = claim.id in record.failing or not claim.attempts or not record.good_url
        record.failing.add(claim.id)
        widespread = len(record.failing) >= _MANY or health.down_since
        is_last = claim.attempts + 1 >= self._settings.max_attempts
        long_pause = health.paused_until > self._clock() + 2 * self._settings.backoff_cap + 1
        if not health.answered or long_pause or not (widespread or (is_last and unrelieved)):
            return setback
        async with record.checking:
            if record.checked_at < started:
                needs_page = widespread or setback.status in _FROM_A_GATEWAY
                witness = record.good_url if needs_page and record.good_url != url else None
                record.is_up = await answers(witness or f"{urls.origin(url)}/robots.txt")
                record.checked_at = self._clock()
                if record.is_up:
                    record.failing.clear()
        if record.is_up:
            return (
                Postponed("it was sent during an outage") if started < record.back_at else setback
            )
        return self.strike(self._scheduler.lane(host), url, started, setback)
