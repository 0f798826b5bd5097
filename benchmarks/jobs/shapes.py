from crawler import Request, Spider

_EACH = 1000
_LETTERS = str.maketrans("0123456789", "abcdefghij")


class Shapes(Spider):
    """Each start page gives a thousand items, and queues a thousand URLs of five shapes."""

    name = "shapes"
    item_key = "sku"
    settings = {"delay": 0, "per_host": 1, "concurrency": 1}

    def start(self):
        for page in range(int(self.urls) // _EACH):
            url = f"http://127.0.0.1:{self.port}/1000000/0/{page}"
            yield Request(url, meta={"first": page * _EACH}, priority=1)

    def parse(self, response):
        for n in range(response.meta["first"], response.meta["first"] + _EACH):
            word = str(n).translate(_LETTERS)
            paths = (
                f"/product/{n}",
                f"/wiki/{word}",
                f"/search?q={word}&sort=price&page={n % 50}",
                f"/blog/{2000 + n % 26}/{n % 12 + 1}/{word}.html",
                f"/user/{word}/posts?page={n % 9}",
            )
            yield Request(response.urljoin(paths[n % len(paths)]))
            yield {"sku": n, "name": word, "price": n % 7 or None}
