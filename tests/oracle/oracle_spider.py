"""The spider that a user would write for each kind of shop."""

from oracle_site import HOST, ORIGIN

from crawler import Request, Spider


class Shopper(Spider):
    name = "job"
    allowed_domains = [HOST]
    # Each story sets these on a subclass. The ages are in seconds.
    plan = None
    watch_list = ()
    product_age = None
    listing_age = None

    def start(self):
        if self.plan.layout == "watch list":
            for url in self.watch_list:
                yield Request(url, self.product, max_age=self.product_age)
        elif self.plan.layout == "sitemap":
            yield Request(f"{ORIGIN}/sitemap.xml", self.sitemap)
        else:
            yield Request(f"{ORIGIN}/list", self.listing)

    def sitemap(self, response):
        yield from response.follow_sitemap(self.product, max_age=self.product_age)

    def listing(self, response):
        for card in response.select("article"):
            if self.plan.source == "listing":
                yield _values(card)
            else:
                meta = {"price": _number(card, ".price")} if self.plan.source == "both" else {}
                yield response.follow(card, self.product, meta=meta, max_age=self.product_age)
        yield from response.follow_all("a.offer", self.product)
        yield from response.follow_all("a.next", self.listing, max_age=self.listing_age)

    async def product(self, response):
        values = _values(response)
        if values["sku"] and self.plan.fetches_price:
            values["price"] = _number(await self.fetch(f"{ORIGIN}/price/{values['sku']}"), ".price")
        if values["sku"] or self.plan.notice_gives_nulls:
            yield {"url": response.url, **values, **response.meta}
        yield response.follow_all("a.cart", self.cart)

    def cart(self, response):
        return []


def _values(element):
    return {
        "sku": element.get(".sku"),
        "title": _number(element, ".title"),
        "price": _number(element, ".price"),
    }


def _number(element, css):
    text = element.get(css)
    return int(text) if text else None
