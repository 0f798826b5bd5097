"""With `--tuned` first, as an expert would run it: with no reactor, and a set of the URLs seen."""

import sys

from scrapy import Request, Spider
from scrapy.crawler import AsyncCrawlerProcess
from scrapy_settings import SETTINGS

IS_TUNED = sys.argv[1] == "--tuned"


class Manual(Spider):
    name = "manual"
    allowed_domains = ["127.0.0.1"]
    seen = set()

    async def start(self):
        # Unlike `start_urls`, these pass the duplicate filter, so each page is fetched once.
        for url in sys.argv[1 + IS_TUNED :]:
            yield Request(url)

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        hrefs = {href.partition("#")[0] for href in response.css("a::attr(href)").getall()}
        links = (href for href in hrefs if href and ":" not in href)
        if IS_TUNED:
            links = {*map(response.urljoin, links)} - self.seen
            self.seen |= links
        yield from response.follow_all(links)


process = AsyncCrawlerProcess(SETTINGS | {"TWISTED_REACTOR_ENABLED": not IS_TUNED})
process.crawl(Manual)
process.start()
