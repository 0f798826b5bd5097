from crawler import Spider


class Monitor(Spider):
    """Crawls the shop of `freshness.py`."""

    name = "monitor"
    settings = {"delay": 0, "per_host": 8}
    item_key = "sku"

    def start(self):
        yield self.url

    def parse(self, response):
        yield from response.follow_all("a", self.product)

    def product(self, response):
        yield {"sku": int(response.get("h1")), "version": int(response.get("p"))}
