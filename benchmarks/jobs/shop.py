from selections import SELECTIONS

from crawler import Spider


class Shop(Spider):
    name = "shop"
    settings = {"concurrency": 32, "per_host": 32, "delay": 0}

    def start(self):
        return (f"{self.url}{n}.html" for n in range(int(self.pages)))

    def parse(self, response):
        yield {"url": response.url} | {name: response.get(css) for name, css in SELECTIONS.items()}
