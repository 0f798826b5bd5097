import sys

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy_settings import SETTINGS


class Manual(Spider):
    name = "manual"
    allowed_domains = ["127.0.0.1"]

    async def start(self):
        # Unlike `start_urls`, these pass the duplicate filter, so each page is fetched once.
        for url in sys.argv[1:]:
            yield Request(url)

    def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        hrefs = {href.partition("#")[0] for href in response.css("a::attr(href)").getall()}
        yield from response.follow_all(href for href in hrefs if href and ":" not in href)


process = CrawlerProcess(SETTINGS)
process.crawl(Manual)
process.start()
