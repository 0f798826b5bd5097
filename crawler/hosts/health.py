"""A host's health, as a pure function of what has happened to it.

A host that answers 429 or 503 is *paused* and slowed. One that stops answering gets a strike, and
a longer pause, for each try. It is then *down* if it had ever answered, and after enough strikes
*dead* if it had not. One good answer clears its strikes. With `outages = "fail"` no host is ever
down: each is treated as one that had not answered.

A stage has a health too, and is down while all its tasks fail for one cause.

One that has *banned* us is down too, but only a page that the spider accepts ends that.
"""

from typing import NamedTuple

from crawler.hosts.retries import backoff, long_backoff
from crawler.options.settings import Settings
from crawler.records.rounds import REST, Health

_RECOVERY = 0.85  # each good answer leaves this much of a slowdown
_DEAD_FOR = 60


class Answered(NamedTuple):
    endpoint: str
    status: int
    retry_after: float | None = None
    attempt: int = 1


class Unreachable(NamedTuple):
    endpoint: str
    sent_at: float


class Failing(NamedTuple):
    """Down through no fault of a host's: our network, our proxies, or what a stage needs."""

    sent_at: float


class Refused(NamedTuple):
    sent_at: float


class Served(NamedTuple):
    sent_at: float


class CrawlDelay(NamedTuple):
    seconds: float


Event = Answered | Unreachable | Failing | Refused | Served | CrawlDelay


def is_transient(status: int) -> bool:
    """Whether the same request may well succeed later."""
    return status >= 500 or status in (408, 429)


def after(health: Health, event: Event, now: float, settings: Settings, host: str = "") -> Health:
    if isinstance(event, Answered):
        return _answered(health, event, now, settings, settings.delay_at(host))
    if isinstance(event, Failing):
        return _struck(health, event.sent_at, now, settings, backoff(settings, health.strikes + 1))
    if isinstance(event, Unreachable):
        return _unreachable(health, event, now, settings)
    if isinstance(event, Refused):
        pause = long_backoff(settings, health.strikes + 1)
        return _struck(health, event.sent_at, now, settings, pause)._replace(banned=True)
    if isinstance(event, Served):
        is_news = event.sent_at >= health.struck_at
        return (
            _recovered(health._replace(banned=False), now, settings.delay_at(host))
            if is_news
            else health
        )
    return health._replace(crawl_delay=event.seconds)


def has_answered(health: Health, endpoint: str) -> bool:
    return endpoint in health.answered.split()


def is_well(health: Health, endpoint: str) -> bool:
    """A good answer would change nothing."""
    is_troubled = health.strikes or health.slowdown or health.down_since
    return not is_troubled and has_answered(health, endpoint)


def is_dead(health: Health, now: float, settings: Settings) -> bool:
    """It is not one to wait for, and we have stopped asking for a while."""
    is_awaited = health.down_since or (health.answered and settings.outages == "wait")
    given_up = not is_awaited and health.strikes >= max(3, settings.max_attempts)
    return given_up and now < health.paused_until + _DEAD_FOR


def is_stranded(health: Health, now: float, settings: Settings) -> bool:
    """It has been down, or asks us to stay away, for longer than we wait."""
    patience = settings.outage_patience
    down_for = now - (health.down_since or now)
    return down_for > patience or health.paused_until - now > max(patience, REST)


def _answered(
    health: Health, event: Answered, now: float, settings: Settings, delay: float
) -> Health:
    if not has_answered(health, event.endpoint):
        health = health._replace(answered=f"{health.answered} {event.endpoint}".strip(), strikes=0)
    if not is_transient(event.status):
        is_news = not (is_well(health, event.endpoint) or health.banned)
        return _recovered(health, now, delay) if is_news else health
    if not event.retry_after and event.status not in (429, 503):
        return health
    if health.paused_until <= now:  # requests that were in flight together slow it once
        least = max(2 * delay, settings.backoff_base / 4)
        most = max(8 * delay, 2 * settings.backoff_base)
        health = health._replace(slowdown=min(max(2 * health.slowdown, least), most))
    return _paused(health, now + (event.retry_after or backoff(settings, event.attempt)))


def _recovered(health: Health, now: float, delay: float) -> Health:
    is_slow = health.slowdown > max(delay / 2, 0.01)
    return health._replace(
        strikes=0,
        down_since=None,
        back_at=now if health.down_since else health.back_at,
        slowdown=health.slowdown * _RECOVERY if is_slow else 0,
    )


def _unreachable(health: Health, event: Unreachable, now: float, settings: Settings) -> Health:
    if health.down_since and (not health.answered or settings.outages == "fail"):
        health = health._replace(down_since=None, strikes=0)  # those strikes were our own fault
    worked = has_answered(health, event.endpoint)
    if health.answered and not worked:
        return health  # it serves only another endpoint
    if event.sent_at >= health.struck_at:  # requests that were in flight together are one strike
        health = _paused(health._replace(strikes=health.strikes + 1, struck_at=now), now)
        if not is_dead(health, now, settings):
            health = _resting(health, now, settings, backoff(settings, health.strikes))
    if worked and not health.down_since and settings.outages == "wait":
        health = health._replace(down_since=now, strikes=health.strikes or 1)
    return health


def _struck(health: Health, sent_at: float, now: float, settings: Settings, pause: float) -> Health:
    health = health._replace(down_since=health.down_since or now)
    if sent_at < health.struck_at:
        return health
    return _resting(
        health._replace(strikes=health.strikes + 1, struck_at=now), now, settings, pause
    )


def _resting(health: Health, now: float, settings: Settings, pause: float) -> Health:
    """Once we give up, the pause is too long for rows to wait in memory, so the worker can end."""
    least = REST if is_stranded(health, now, settings) else 0.05
    return _paused(health, now + max(least, pause))


def _paused(health: Health, until: float) -> Health:
    return health._replace(paused_until=max(health.paused_until, until))
