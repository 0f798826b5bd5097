"""Fetching a listing and a few of its records, by the real engine on a scratch database."""

import logging
import tempfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from crawler.draft import lists
from crawler.draft.lists import Listing
from crawler.errors import Fail
from crawler.extract.text import text_of
from crawler.launch.launcher import Launch
from crawler.launch.planning import make_plan
from crawler.repair.pages import ParsedPage
from crawler.repair.values import plain
from crawler.spider.jobs import Spider
from crawler.spider.request import Request
from crawler.spider.response import Failure, Response

LARGEST = 3 * 2**20  # bytes of a page
MOST_RECORDS = 6

_SETTINGS = {"max_attempts": 2, "outages": "fail", "keep_responses": False}


@dataclass(frozen=True)
class Order:
    """What the user has said."""

    url: str
    examples: Mapping[str, str]
    item: str | None
    render: bool
    settings: Mapping[str, Any]


@dataclass
class Sample:
    first: ParsedPage | None = None
    listing: Listing | None = None
    second: ParsedPage | None = None  # the listing's next page
    records: dict[int, tuple[str, ParsedPage]] = field(default_factory=dict)  # by rank, with URLs
    troubles: list[str] = field(default_factory=list)


def take(order: Order) -> Sample:
    sample = Sample()

    class Draft(Spider):
        settings = _SETTINGS

        def start(self) -> Iterator[Request]:
            yield Request(order.url, errback=self.failed, render=order.render)

        def parse(self, response: Response) -> Iterator[Request]:
            sample.first = page = _parsed(response)
            sample.listing = lists.find(page, order.item)
            if not sample.listing:
                return
            options: Any = {"errback": self.failed, "render": order.render}
            for rank, url in enumerate(_chosen(sample.listing, order)):
                request = response.follow(url, self.record, meta={"rank": rank}, **options)
                request.confined = True
                yield request
            yield from response.follow_next(self.second, **options)

        def second(self, response: Response) -> None:
            sample.second = _parsed(response)

        def record(self, response: Response) -> None:
            sample.records[response.meta["rank"]] = response.stable_url, _parsed(response)

        def failed(self, failure: Failure) -> None:
            sample.troubles.append(f"{failure.url}: {failure.error or failure.cause}")

    log = logging.getLogger("crawler")
    level = log.level
    log.setLevel(logging.CRITICAL)  # the draft says in its own words what went wrong
    try:
        with tempfile.TemporaryDirectory() as folder:
            plan = make_plan(Draft, {"db": f"{folder}/draft.db", "settings": order.settings})
            summary = Launch(plan).run().summary
    finally:
        log.setLevel(level)
    if summary.signal:
        raise KeyboardInterrupt
    if summary.skipped:
        sample.troubles.append("a page that robots.txt bars, or that redirects off the site")
    return sample


def _parsed(response: Response) -> ParsedPage:
    if len(response.content) > LARGEST:
        raise Fail(f"the page is over {LARGEST // 2**20} MB, which is too large to draft from")
    if response.kind != "html":
        raise Fail(f"it is {response.kind.upper()}, and a draft needs HTML")
    return ParsedPage(response._page)


def _chosen(listing: Listing, order: Order) -> list[str]:
    """The example's record first, and then others from all over the list."""
    examples = [*map(plain, order.examples.values())]
    cards = {one.url: plain(text_of(one.card, is_xml=False)) for one in listing.records}
    shown = {url: sum(example in text for example in examples) for url, text in cards.items()}
    likely = sorted(filter(shown.get, cards), key=lambda url: -shown[url])[:2]
    spread = [*cards][:: max(1, len(cards) // MOST_RECORDS)]
    return [*dict.fromkeys([*filter(None, [order.item]), *likely, *spread, *cards])][:MOST_RECORDS]
