from crawler import Spider


class Records(Spider):
    """A thousand items from each page."""

    name = "records"
    settings = {"delay": 0}
    item_key = "sku"

    def start(self):
        return (f"http://127.0.0.1:{self.port}/0/0/{page}" for page in range(int(self.pages)))

    def parse(self, response):
        for n in range(1000):
            sku = f"{response.url}#{n}"
            yield {"sku": sku, "name": f"茶壶 {n}", "price": n / 4, "tags": ["a", "b"]}
