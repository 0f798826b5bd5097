"""Fetching one request politely: each hop passes scope, robots.txt and its host's turn."""

from bisect import bisect_left

import httpx

from crawler import urls
from crawler.cache import Recent
from crawler.errors import DeadHost, Fail, Postponed, Retry, Setback, Skip
from crawler.fetch import redirects, robots
from crawler.fetch.client import Client
from crawler.fetch.redirects import Hop
from crawler.hosts.queue import Lane
from crawler.hosts.retries import RetryPolicy
from crawler.hosts.scheduler import Scheduler, Turn
from crawler.records.page import Page
from crawler.records.work import LATENCY_BUCKETS, Claim, Tallies
from crawler.settings import Settings, as_list
from crawler.worker.outages import Outages, is_passing, is_unreachable, retry_after, setback_of
from crawler.worker.pulse import Pulse
from crawler.worker.robots_gate import RobotsGate
from crawler.worker.session import Session
from crawler.worker.visit import Visit

_EXCUSES = 3  # timeouts of one URL that may be put down to a blocked event loop


class Fetcher:
    def __init__(
        self,
        settings: Settings,
        client: Client,
        scheduler: Scheduler,
        session: Session,
        policy: RetryPolicy,
        tallies: Tallies,
    ) -> None:
        self.tallies = tallies
        self.domains: frozenset[str] = frozenset()
        self.start_sites: set[str] = set()
        self._settings, self._client, self._session = settings, client, session
        self._scheduler, self._clock = scheduler, scheduler.clock
        self._outages = Outages(settings, scheduler, policy)
        self._pulse = Pulse(self._clock)
        self._excuses: Recent[str, int] = Recent(10_000)
        self._gate = RobotsGate(
            robots.Robots(settings.user_agent, session, self._clock),
            scheduler,
            self._outages,
            self._exchange,
            self._judge,
        )
        self._private = urls.hostnames(as_list(settings.private_hosts), "private_hosts")

    def close(self) -> None:
        self._pulse.close()

    async def fetch(self, first: Hop, visit: Visit) -> Page:
        """Follow redirects to a page. Raises a `Setback`, or httpx's error if it is `direct`."""
        hop, epoch, been = first, self._session.epoch, set()
        for _ in range(redirects.MAX_REDIRECTS + 1):
            try:
                if self._settings.robots and not visit.direct:
                    await self._gate.check(hop, visit)
                page = await self._attempt(hop, visit)
            except (Postponed, Retry) as wait:
                # A row waits for its own host, but the run could not tell that it is stranded here.
                host = urls.host(hop.url)
                if host != urls.host(first.url) and self._outages.is_stranded(host):
                    reason = f"it redirects to {host}, which stays down or paused"
                    raise Fail(reason, cause="redirect: host down") from wait
                raise
            after = None if page.status in visit.accepted else redirects.follow(hop, page)
            been.add((hop.method, hop.url, hop.cookie))
            if epoch == self._session.epoch:
                if visit.has_cookies(hop):
                    await self._session.cookies.absorb(page)
            elif after:  # a login began meanwhile, and the sign-in page's cookies must not undo it
                raise Postponed("signing in")
            if after is None:
                return page
            if (after.method, after.url, await self._session.cookies.header(after.url)) in been:
                raise Fail(
                    f"redirect loop at {after.url}", cause="redirect loop", status=page.status
                )
            if visit.claim and not self._in_scope(after, first, visit.claim):
                raise Skip(f"redirect: {urls.OFF_SITE}", after.url)
            hop = after
        reason = f"redirect loop: more than {redirects.MAX_REDIRECTS} hops"
        raise Fail(reason, cause="redirect loop", status=page.status)

    def _in_scope(self, hop: Hop, first: Hop, claim: Claim) -> bool:
        if claim.confined and urls.site(hop.url) != urls.site(first.url):
            return False
        return urls.within(hop.url, self.domains)

    async def _attempt(self, hop: Hop, visit: Visit) -> Page:
        """One exchange. If it is for a row, a passing failure is raised, once it is judged."""
        claim = visit.claim
        if visit.previous and visit.previous.url == hop.url:
            hop.conditions = _conditions(visit.previous)
        try:
            page = await self._exchange(hop, visit)
        except httpx.HTTPError as error:
            if visit.direct:
                raise
            setback = self._judge(error, hop, visit, is_unreachable(error))
            if not (claim and isinstance(setback, Retry)) or is_unreachable(error):
                raise setback from None
        else:
            if not claim:
                return page
            if not is_passing(page.status) or page.status in visit.accepted:
                repeatable = hop.method == "GET" and page.status == 200 and not visit.sink
                self._outages.note_success(urls.host(hop.url), hop.url if repeatable else None)
                return page
            wait = retry_after(page, self._clock())
            setback = Retry(cause=f"HTTP {page.status}", status=page.status, after=wait)
        assert isinstance(setback, Retry)
        raise await self._outages.blame(
            claim,
            hop.url,
            visit.started,
            setback,
            lambda url: self._answers(Hop(url, "GET", {}, local=hop.local), visit.turn),
        )

    def _judge(self, error: httpx.HTTPError, hop: Hop, visit: Visit, of_host: bool) -> Setback:
        setback = setback_of(error, hop.url)
        if isinstance(error, httpx.TimeoutException):
            excuses = self._excuses.get(hop.url) or 0
            if excuses < _EXCUSES and self._pulse.was_blocked_since(visit.started):
                self._excuses.put(hop.url, excuses + 1)
                return Postponed("the event loop was blocked")
            self.tallies["total", "timeouts"] += 1
        if of_host and isinstance(setback, Retry):
            lane = self._scheduler.lane(urls.host(hop.url))
            return self._outages.strike(lane, hop.url, visit.started, setback)
        return setback

    async def _answers(self, hop: Hop, turn: Turn) -> bool:
        try:
            page = await self._exchange(hop, Visit(turn, witness=True))
            return not is_passing(page.status)
        except httpx.HTTPError:
            return False
        except Fail:  # a body over the limit is an answer too
            return True

    async def _exchange(self, hop: Hop, visit: Visit) -> Page:
        host = urls.host(hop.url)
        if not visit.direct and self._outages.is_dead(self._scheduler.lane(host)):
            raise DeadHost(f"cannot connect: {host} has never answered", cause="cannot connect")
        lane = await visit.turn.enter(
            host, patient=visit.direct or visit.witness, paced=visit.paced
        )
        try:
            self._prepare(hop, visit, lane)
            visit.started = self._clock()
            if visit.has_cookies(hop):
                hop.cookie = await self._session.cookies.header(hop.url)
            page = await self._client.send(hop, visit.sink, visit.min_body_limit)
            self._outages.note_answer(lane, page, visit.claim.attempts + 1 if visit.claim else 1)
        finally:
            visit.turn.leave()
        seconds = self._clock() - visit.started
        self.tallies["latency", str(bisect_left(LATENCY_BUCKETS, seconds))] += 1
        self.tallies["total", "microseconds"] += int(seconds * 1e6)
        return page

    def _prepare(self, hop: Hop, visit: Visit, lane: Lane) -> None:
        if lane.health.crawl_delay and not self._settings.robots:
            lane.health.crawl_delay, lane.changed = 0, True
        named = lane.named or urls.site(hop.url) in self.start_sites
        named = named or (visit.direct and not hop.strayed)
        name = urls.hostname(hop.url)
        hop.guarded = not (named or hop.local or name in self.domains or name in self._private)
        in_domains = bool(self.domains) and urls.within(hop.url, self.domains)
        hop.trusted = not hop.strayed and (named or in_domains)


def _conditions(previous: Page) -> dict[str, str]:
    validators = {"If-None-Match": "etag", "If-Modified-Since": "last-modified"}
    return {ask: value for ask, name in validators.items() if (value := previous.header(name))}
