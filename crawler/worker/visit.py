"""The circumstances of one fetch, which hold for each of its hops."""

from dataclasses import dataclass

from crawler import urls
from crawler.fetch.client import Sink
from crawler.fetch.cookies import scope_of
from crawler.fetch.redirects import Hop
from crawler.hosts.scheduler import Turn
from crawler.records.page import Page
from crawler.records.work import Claim


@dataclass(slots=True)
class Visit:
    turn: Turn
    claim: Claim | None = None  # the row being fetched, whose failures are judged
    direct: bool = False  # the spider asked for it by `self.fetch`
    witness: bool = False  # it asks whether a host is up
    paced: bool = True
    accepted: frozenset[int] = frozenset()
    previous: Page | None = None  # makes the request conditional
    sink: Sink | None = None
    cookie_scope: str | None = None  # the only site that may get its cookies
    min_body_limit: int = 0
    started: float = 0  # of the latest hop

    def has_cookies(self, hop: Hop) -> bool:
        return not self.cookie_scope or self.cookie_scope == scope_of(urls.hostname(hop.url))
