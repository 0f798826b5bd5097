"""The layer that holds a request until its origin's robots.txt is known, and bars it if need be.

The file is stored with the job, and read again by each refresh and after a day.
"""

import asyncio

from crawler import urls
from crawler.errors import BARRED, DeadHost, Fail, Postponed, Setback, Skip, Wait
from crawler.fetch import robots_txt
from crawler.fetch.backends.base import Fault
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.fetch.context import Context
from crawler.fetch.layers.redirects import Redirects
from crawler.fetch.robots_txt import RobotsTxt
from crawler.hosts.health import CrawlDelay
from crawler.hosts.queue import LONG_PAUSE
from crawler.memory.cache import Recent
from crawler.records.page import Page
from crawler.records.rounds import ROBOTS, Note
from crawler.spider.request import Request

_CACHE_BYTES = 4 * 2**20


class Robots:
    def __init__(self, below: Send, context: Context) -> None:
        self._below = below
        self._notes = context.notes
        self._redirects = Redirects(below, context)  # those of robots.txt itself
        self._scheduler = context.scheduler
        self._clock = context.scheduler.clock
        settings = context.settings
        self._obeyed = settings.robots
        self._token = robots_txt.product_token(settings.user_agent)
        self._known: Recent[str, RobotsTxt] = Recent(_CACHE_BYTES)
        self._wanted: dict[str, asyncio.Future[RobotsTxt | Setback]] = {}

    async def send(self, fetch: Fetch) -> Page:
        url = fetch.request.url
        if not self._obeyed:
            if self._scheduler.queue(urls.site(url)).health.crawl_delay:  # of an earlier run
                self._scheduler.report(urls.site(url), CrawlDelay(0))
        elif fetch.purpose not in (Purpose.DIRECT, Purpose.PROBE):
            origin = urls.origin(url)
            known = self._current(origin)
            if not (known or await self._shared(origin, fetch)).allows(url):
                raise Skip(BARRED, url)
            if not known and fetch.claim and not fetch.slot.queue:
                queue = self._scheduler.queue(urls.site(url))
                if queue.opens_at > self._clock() + LONG_PAUSE and queue.name == fetch.claim.queue:
                    raise Postponed(Wait.ROBOTS)
        return await self._below(fetch)

    def _current(self, origin: str) -> RobotsTxt | None:
        rules = self._known.get(origin)
        return rules if rules and rules.expires > self._clock() else None

    async def _shared(self, origin: str, asker: Fetch) -> RobotsTxt:
        """The first to need an origin's rules finds them, and the others wait."""
        if wanted := self._wanted.get(origin):
            asker.slot.release()
            answer = await asyncio.shield(wanted)
        else:
            wanted = self._wanted[origin] = asyncio.get_running_loop().create_future()
            answer = Postponed(Wait.ROBOTS)
            try:
                answer = await self._find(origin, asker)
            except Setback as setback:
                answer = setback
            finally:
                del self._wanted[origin]
                wanted.set_result(answer)
        if isinstance(answer, Setback):
            raise answer
        return answer

    async def _find(self, origin: str, asker: Fetch) -> RobotsTxt:
        host = urls.site(origin)
        scope = ROBOTS + origin
        if self._scheduler.queue(host).health.answered:
            for note in await self._notes.load(scope):
                self._remember(origin, note)
        if (rules := self._current(origin)) is None:
            text = robots_txt.decode(await self._download(asker))
            note = Note(scope, "robots.txt", text, self._clock())
            self._notes.save(note)
            rules = self._remember(origin, note)
        scheme, _, name = origin.partition("://")
        other_name = f"www.{host}" if name == host else host
        twin = self._current(f"{scheme}://{other_name}") or rules
        self._scheduler.report(host, CrawlDelay(max(rules.crawl_delay, twin.crawl_delay)))
        return rules

    def _remember(self, origin: str, note: Note) -> RobotsTxt:
        text = note.value or ""
        return self._known.put(origin, RobotsTxt(text, self._token, note.changed), 500 + len(text))

    async def _download(self, asker: Fetch) -> bytes:
        """A file that is missing bars nothing. One that is unreachable makes its host wait."""
        # Keep any user name and password, for a site that is wholly behind them.
        url = "/".join(asker.request.url.split("/", 3)[:3]) + "/robots.txt"
        request = Request(url, session=asker.request.session)
        request.referrer = asker.request.referrer  # not sent, but it tells of a step down to http
        fetch = Fetch(request, Purpose.ROBOTS, asker.slot, epoch=asker.epoch)
        fetch.local = asker.local
        fetch.strayed = asker.strayed
        try:
            page = await self._redirects.send(fetch)
        except (Fail, Skip) as error:
            # The page would meet the same dead host, bad certificate or private address.
            is_the_hosts = isinstance(error, DeadHost) or error.cause in [*Fault]
            if is_the_hosts and not fetch.redirects:
                raise
            return b""
        return page.content if page.status < 300 else b""
