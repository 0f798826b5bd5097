"""Which hosts serve us, and which turn us away.

A status cannot show that, since a captcha is 200. So the worker reports here what the spider made
of each page, and the layer in `bans` what the statuses said.
"""

import asyncio
import logging
from collections import deque
from dataclasses import dataclass, field

from crawler.errors import Postponed, Wait
from crawler.fetch.base import Fetch
from crawler.fetch.prober import Prober
from crawler.fetch.proxies import Proxies
from crawler.hosts.health import Refused, Served
from crawler.hosts.retries import long_backoff
from crawler.hosts.scheduler import Scheduler
from crawler.memory.cache import Recent
from crawler.options.settings import Settings

log = logging.getLogger("crawler")


@dataclass(slots=True)
class Evidence:
    """Of one host and session."""

    served: int = 0
    served_at: float = 0
    streak: int = 0
    failed: deque[tuple[float, int]] = field(default_factory=lambda: deque(maxlen=64))
    cleared: tuple[str | None, float] = (None, 0)  # the proxy and time of the last good probe
    probing: asyncio.Lock = field(default_factory=asyncio.Lock)


class Refusals:
    def __init__(
        self, settings: Settings, scheduler: Scheduler, proxies: Proxies, prober: Prober
    ) -> None:
        self._settings = settings
        self._scheduler = scheduler
        self._proxies = proxies
        self._prober = prober
        self._evidence: Recent[tuple[str, str | None], Evidence] = Recent(2000)

    def evidence_of(self, fetch: Fetch, host: str) -> Evidence:
        key = host, fetch.request.session
        return self._evidence.get(key) or self._evidence.put(key, Evidence())

    def served(self, fetch: Fetch, host: str) -> None:
        """The spider has taken the page."""
        evidence = self.evidence_of(fetch, host)
        evidence.served += 1
        evidence.served_at = fetch.sent_at
        evidence.streak = 0
        if not fetch.sink:
            self._prober.remember(host, fetch.request)
        self.lift(fetch, host)

    def lift(self, fetch: Fetch, host: str) -> None:
        if fetch.proxy:
            self._proxies.works(fetch.proxy, host, fetch.sent_at)
        is_banned = self._scheduler.queue(host).health.banned
        if is_banned and not self._scheduler.report(host, Served(fetch.sent_at)).banned:
            log.warning("%s serves us again", host)

    def block(self, fetch: Fetch, host: str, cause: str) -> Postponed:
        """Rest the proxy, and pause the host if there is no other in good standing."""
        proxies = self._proxies
        request = fetch.request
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
