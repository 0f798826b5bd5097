"""Requests of the crawl's own, by which it tells a page's fault from a wider one.

Bans, outages, logins and the network each ask one question: does what worked before still work?
"""

from collections import deque
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from crawler import urls
from crawler.errors import Setback
from crawler.fetch.backends.base import NetworkError
from crawler.fetch.base import Fetch, Purpose, Send
from crawler.hosts.scheduler import Slot
from crawler.memory.cache import Recent
from crawler.records.page import Page
from crawler.spider.request import Request

_REMEMBERED = 3  # of each host and session, since a page may expire by itself


class Past(NamedTuple):
    """What earlier commands have seen work."""

    has_worked: bool
    origins: Callable[[], Awaitable[list[str]]]
    requests: Callable[[str], Awaitable[list[Request]]]


class Probe(NamedTuple):
    answer: Page | NetworkError | Setback
    fetch: Fetch

    @property
    def status(self) -> int | None:
        return self.answer.status if isinstance(self.answer, Page) else None


class Prober:
    def __init__(self, past: Past) -> None:
        self.past = past
        self._good: Recent[tuple[str, str | None], deque[Request]] = Recent(10_000)

    def remember(self, host: str, request: Request) -> None:
        """The spider has taken this page."""
        if request.method == "GET":
            key = host, request.session
            (self._good.get(key) or self._good.put(key, deque(maxlen=_REMEMBERED))).append(request)

    async def good_pages(self, failed: Request) -> list[Request]:
        """Others of the same host and session that have worked, the latest first."""
        host = urls.site(failed.url)
        recent = self._good.get((host, failed.session))
        known = reversed(recent) if recent else await self.past.requests(host)
        return [one for one in known if one.url != failed.url and one.session == failed.session]

    @staticmethod
    def robots_txt(url: str, failed: Request) -> Request:
        """What can be asked of any host."""
        request = Request(f"{urls.origin(url)}/robots.txt", session=failed.session)
        request.referrer = failed.referrer  # not sent, but it tells of a step down to http
        return request

    @staticmethod
    async def ask(
        send: Send,
        request: Request,
        failed: Fetch,
        *,
        slot: Slot | None = None,
        same_proxy: bool = False,
        anonymous: bool = False,
        with_body: bool = False,
    ) -> Probe:
        """Send `request` as `failed` was sent. Another site gets no cookies or headers of ours."""
        request = request.at(request.url)
        request.body_types = request.body_types if with_body else []
        request.render = False
        fetch = Fetch(request, Purpose.PROBE, slot or failed.slot, epoch=failed.epoch)
        is_named = failed.purpose is Purpose.DIRECT and not failed.strayed  # by the spider itself
        fetch.local = failed.local or is_named
        fetch.strayed = failed.strayed
        fetch.proxy = failed.proxy if same_proxy else None
        if anonymous:
            fetch.cookie_scope = "no site"
        if urls.site(request.url) != urls.site(failed.request.url):
            fetch.local = True
            fetch.strayed = True
            fetch.cookie_scope = "no site"
        try:
            return Probe(await send(fetch), fetch)
        except (NetworkError, Setback) as error:
            return Probe(error, fetch)
