"""Holding each request until its origin's robots.txt is known, and barring it if that says so."""

import asyncio
from collections.abc import Awaitable, Callable

import httpx

from crawler import urls
from crawler.errors import DeadHost, Fail, Postponed, Retry, Setback, Skip
from crawler.fetch import redirects, robots
from crawler.fetch.redirects import Hop
from crawler.hosts.queue import LONG_PAUSE
from crawler.hosts.scheduler import Scheduler
from crawler.records.page import Page
from crawler.worker.outages import Outages, is_passing
from crawler.worker.visit import Visit


class RobotsGate:
    """`exchange` makes one request in its host's turn. `judge` says what its error means."""

    def __init__(
        self,
        known: robots.Robots,
        scheduler: Scheduler,
        outages: Outages,
        exchange: Callable[[Hop, Visit], Awaitable[Page]],
        judge: Callable[[httpx.HTTPError, Hop, Visit, bool], Setback],
    ) -> None:
        self._robots, self._outages = known, outages
        self._scheduler, self._clock = scheduler, scheduler.clock
        self._exchange, self._judge = exchange, judge
        self._wanted: dict[str, asyncio.Future[robots.Rules | Setback]] = {}

    async def check(self, hop: Hop, visit: Visit) -> None:
        origin = urls.origin(hop.url)
        known = self._robots.cached(origin)
        rules = known or await self._shared_rules(origin, hop, visit)
        if not rules.allow(hop.url):
            raise Skip("barred by robots.txt", hop.url)
        if not known and visit.claim and not visit.turn.lane:
            lane = self._scheduler.lane(urls.host(origin))
            if lane.opens_at > self._clock() + LONG_PAUSE and lane.name == visit.claim.queue:
                raise Postponed("robots.txt took this turn, and the next is far off")

    async def _shared_rules(self, origin: str, hop: Hop, visit: Visit) -> robots.Rules:
        """The first to need an origin's rules fetches them, and the others wait."""
        if wanted := self._wanted.get(origin):
            visit.turn.leave()
            answer = await asyncio.shield(wanted)
        else:
            wanted = self._wanted[origin] = asyncio.get_running_loop().create_future()
            answer = Postponed("robots.txt")
            try:
                answer = await self._find_rules(origin, hop, visit)
            except Setback as setback:
                answer = setback
            finally:
                del self._wanted[origin]
                wanted.set_result(answer)
        if isinstance(answer, Setback):
            raise answer
        return answer

    async def _find_rules(self, origin: str, hop: Hop, asker: Visit) -> robots.Rules:
        host = urls.host(origin)
        lane = self._scheduler.lane(host)
        rules = await self._robots.stored(origin) if lane.health.answered else None
        if rules is None:
            # Keep any user name and password, for a site that is wholly behind them.
            url = "/".join(hop.url.split("/", 3)[:3]) + "/robots.txt"
            first = Hop(url, "GET", {}, local=hop.local, strayed=hop.strayed)
            rules = self._robots.learn(origin, await self._download(first, asker))
        lane = self._scheduler.lane(host)
        if lane.health.crawl_delay != rules.crawl_delay:
            lane.health.crawl_delay, lane.changed = rules.crawl_delay, True
            lane.pace(self._clock())
        return rules

    async def _download(self, first: Hop, asker: Visit) -> bytes:
        """A file that is missing bars nothing. One that is unreachable makes its host wait."""
        visit = Visit(asker.turn, min_body_limit=16 * robots.MAX_SIZE)
        hop = first
        for _ in range(redirects.MAX_REDIRECTS):
            try:
                page = await self._exchange(hop, visit)
                after = redirects.follow(hop, page)
            except httpx.HTTPError as error:
                setback = self._judge(error, first, visit, True)
                if hop is first or not isinstance(setback, Skip | Fail):
                    raise setback from None
                break
            except (Fail, Skip) as error:
                if isinstance(error, DeadHost) and hop is first:
                    raise
                break
            if is_passing(page.status):
                setback = Retry(cause=f"robots.txt gives HTTP {page.status}")
                lane = self._scheduler.lane(urls.host(first.url))
                raise self._outages.strike(lane, first.url, visit.started, setback)
            if after is None:
                return page.content if page.status < 300 else b""
            hop = after
        return b""
