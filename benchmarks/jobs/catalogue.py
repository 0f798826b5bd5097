from crawler import Spider


class Catalogue(Spider):
    """Crawls the paginated shop of `freshness.py`."""

    name = "catalogue"
    settings = {"delay": 0, "per_host": 8}
    item_key = "sku"

    def start(self):
        yield self.url

    def parse(self, response):
        yield from response.follow_all("a.product", self.product)
        yield from response.follow_all("a.next")

    def product(self, response):
        yield {"sku": int(response.get("h1")), "name": response.get("p")}
