from crawler import Request, Spider


class Repeats(Spider):
    """Every page gives the same twenty items, which change with the first page's title."""

    name = "repeats"
    settings = {"delay": 0, "per_host": 32}
    item_key = "sku"

    def start(self):
        yield f"http://127.0.0.1:{self.port}/0/0/0"

    def parse(self, response):
        meta = {"edition": response.get("title")}
        for page in range(1, int(self.pages) + 1):
            yield Request(response.urljoin(str(page)), self.offers, meta=meta)

    def offers(self, response):
        return ({"sku": sku, **response.meta} for sku in range(20))
