import sys

from scrapy import Request, Spider
from scrapy.crawler import CrawlerProcess
from scrapy_settings import SETTINGS
from selections import SELECTIONS


class Shop(Spider):
    name = "shop"

    async def start(self):
        for n in range(int(sys.argv[2])):
            yield Request(f"{sys.argv[1]}{n}.html")

    def parse(self, response):
        fields = {name: response.css(css).get() for name, css in SELECTIONS.items()}
        yield {"url": response.url} | fields


process = CrawlerProcess(SETTINGS)
process.crawl(Shop)
process.start()
