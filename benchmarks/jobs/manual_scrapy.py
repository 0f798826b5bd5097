import sys

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess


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


process = CrawlerProcess(
    {
        "CONCURRENT_REQUESTS": 32,
        "CONCURRENT_REQUESTS_PER_DOMAIN": 32,
        "DOWNLOAD_DELAY": 0,
        "JOBDIR": "state",
        "FEEDS": {"items.jsonl": {"format": "jsonlines"}},
        "LOG_LEVEL": "ERROR",
        "TELNETCONSOLE_ENABLED": False,
        "REMOTE_CONTROL_ENABLED": False,
        "COOKIES_ENABLED": False,
    }
)
process.crawl(Manual)
process.start()
