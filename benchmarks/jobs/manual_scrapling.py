import logging
import sys

from scrapling.spiders import Spider


class Manual(Spider):
    name = "manual"
    start_urls = sys.argv[1:]
    concurrent_requests = 32
    logging_level = logging.ERROR

    async def parse(self, response):
        yield {"url": response.url, "title": response.css("title::text").get()}
        for href in {href.partition("#")[0] for href in response.css("a::attr(href)").getall()}:
            if href and ":" not in href:
                yield response.follow(href)


logging.getLogger("scrapling").setLevel(logging.ERROR)
Manual(crawldir="state").start(use_uvloop=True).items.to_jsonl("items.jsonl")
