from crawler import Spider


class Redesigned(Spider):
    """Crawls a shop of `repairing.py`, by an attribute that the redesign removes."""

    name = "redesigned"
    settings = {"delay": 0}
    item_key = "url"

    def start(self):
        return self.urls.split()

    def parse(self, response):
        price = response.get("[benchmark-field=price]")
        yield {
            "url": response.url,
            "title": response.get("[benchmark-field=title]"),
            "price": price and float("".join(c for c in price if c in "0123456789.")),
        }
