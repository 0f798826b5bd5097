"""The shop's web site: it shows the stock, has bad nights, and logs what it told the crawler."""

import datetime
import json
import math
import random
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import httpx

HOST = "shop.example"
ORIGIN = f"https://{HOST}"
BARRED = "/cart/"
XMLNS = 'xmlns="http://www.sitemaps.org/schemas/sitemap/0.9"'


@dataclass
class Hit:
    """One line of the site's log."""

    path: str
    status: int = 200
    fault: str | None = None
    location: str | None = None
    place: int | None = None  # of a listing: 0 for the front page or the index, then 1, 2, ...
    is_end: bool = False  # no later listing can be reached from this one
    shown: list[str] = field(default_factory=list)  # the products on a listing
    served: list[str] = field(default_factory=list)  # those whose items are in this response


@dataclass(frozen=True)
class Fault:
    """What is wrong on a bad night."""

    kind: str  # "error", "notice" or "waiting room"
    share: float  # of the products' pages
    places: range  # of listings
    salt: int

    def strikes(self, sku):
        return random.Random(f"{self.salt} {sku}").random() < self.share


def draw_fault(plan, chance):
    place = chance.randrange(math.ceil(plan.products / plan.per_listing))
    one_listing = range(place, place + 1)
    share, places = chance.choice(
        [(0.08, range(0)), (0.45, range(0)), (0, one_listing), (0.1, one_listing), (1, range(99))]
    )
    return Fault(chance.choice(plan.faults), share, places, salt=chance.randrange(1000))


class Site:
    def __init__(self, plan, stock):
        self.fault = None
        self._plan = plan
        self._stock = stock
        self._log = Path("hits.jsonl")  # a file, which forks share and a kill leaves behind
        self._log.touch()

    def watch_list(self):
        """Whoever keeps it mends a URL only when that stops working."""
        paths = [(product.redirects or [product.path])[0] for product in self._stock.live()]
        return [ORIGIN + path for path in paths + self._dead_paths()]

    def take_log(self):
        lines = self._log.read_text().splitlines()
        self._log.write_text("")
        return [Hit(**json.loads(line)) for line in lines]

    def handle(self, request):
        if request.url.path == "/robots.txt":
            return httpx.Response(200, text=f"User-agent: *\nDisallow: {BARRED}\n")
        hit = Hit(request.url.raw_path.decode())
        body = self._answer(hit, request.url)
        with self._log.open("a") as log:
            log.write(json.dumps(vars(hit)) + "\n")

        headers = {"Content-Type": "application/xml" if XMLNS in body else "text/html"}
        if hit.location:
            headers["Location"] = hit.location
        if self._plan.has_etags and hit.status == 200 and not hit.fault:
            headers["ETag"] = f'"{zlib.crc32(body.encode())}"'
            if request.headers.get("If-None-Match") == headers["ETag"]:
                return httpx.Response(304, headers=headers)
        return httpx.Response(hit.status, headers=headers, content=body.encode())

    def _answer(self, hit, url):
        """Fills in the hit, and returns the body."""
        if url.path.startswith("/product/"):
            return self._product(hit)
        if url.path.startswith("/price/"):
            return self._price_page(hit)
        if url.path not in ("/list", "/sitemap.xml"):
            return _missing(hit)
        hit.place = int(url.params.get("page", 0))
        if self.fault and hit.place in self.fault.places:
            hit.is_end = self._plan.layout != "sitemap" or hit.place >= len(self._shards())
            return _turn_away(hit, self.fault.kind)
        if self._plan.layout != "sitemap":
            return self._listing(hit, url.params.get("after"))
        return self._shard(hit) if hit.place else self._index()

    def _product(self, hit):
        for product in self._stock.products:
            if product.has_page and hit.path in (product.path, *product.redirects):
                break
        else:
            return _missing(hit)
        if hit.path != product.path:
            hit.status = 301
            hit.location = product.path
            return ""
        if product.is_broken:
            return _turn_away(hit, "error")
        if self.fault and self.fault.strikes(product.sku):
            return _turn_away(hit, self.fault.kind)
        hit.served = [product.sku]
        cart = f'<a class="cart" href="{BARRED}{product.sku}">Buy</a>'
        price = "" if self._plan.source == "both" or self._plan.fetches_price else _price(product)
        return _title(product) + price + (cart if self._plan.has_carts else "")

    def _price_page(self, hit):
        """A bad night strikes other products here than on their own pages."""
        if self.fault and self.fault.strikes(hit.path):
            return _turn_away(hit, "error")
        return next(_price(one) for one in self._stock.products if hit.path == f"/price/{one.sku}")

    def _listing(self, hit, after):
        size = self._plan.per_listing
        if after is None:
            rest = self._stock.live()[hit.place * size :]
        else:
            rest = [product for product in self._stock.live() if product.rank > int(after)]
        products = rest[:size]
        hit.is_end = len(rest) <= size
        if not products:
            return _missing(hit)
        hit.shown = [product.sku for product in products]
        if self._plan.source == "listing":
            hit.served = hit.shown

        parts = [f"<article>{self._card(product)}</article>" for product in products]
        if hit.place == 0:
            parts += [f'<a class="offer" href="{path}">Offer</a>' for path in self._dead_paths()]
        if not hit.is_end:
            cursor = f"&amp;after={products[-1].rank}" if self._plan.layout == "cursor" else ""
            parts.append(f'<a class="next" href="/list?page={hit.place + 1}{cursor}">Next</a>')
        return "".join(parts)

    def _card(self, product):
        if self._plan.source == "listing":
            return _title(product) + _price(product)
        link = f'<a href="{product.path}">More</a>'
        return link + _price(product) if self._plan.source == "both" else link

    def _shards(self):
        live = self._stock.live()
        size = self._plan.per_listing
        return [live[start : start + size] for start in range(0, len(live), size)]

    def _index(self):
        entries = [
            _entry("sitemap", f"/sitemap.xml?page={place}", max(one.changed_on for one in shard))
            for place, shard in enumerate(self._shards(), 1)
        ]
        return f"<sitemapindex {XMLNS}>{''.join(entries)}</sitemapindex>"

    def _shard(self, hit):
        shards = self._shards()
        hit.is_end = hit.place >= len(shards)
        if hit.place > len(shards):
            return _missing(hit)
        products = shards[hit.place - 1]
        hit.shown = [product.sku for product in products]
        entries = [_entry("url", product.path, product.changed_on) for product in products]
        if hit.place == 1:
            entries += [_entry("url", path, 0) for path in self._dead_paths()]
        return f"<urlset {XMLNS}>{''.join(entries)}</urlset>"

    def _dead_paths(self):
        return [f"/product/dead{n}" for n in range(self._plan.dead_links)]


def _title(product):
    return f'<b class="sku">{product.sku}</b><b class="title">{product.title}</b>'


def _price(product):
    return f'<b class="price">{product.price}</b>'


def _entry(tag, path, night):
    day = datetime.date(2020, 1, 1) + datetime.timedelta(days=night)
    return f"<{tag}><loc>{ORIGIN}{path}</loc><lastmod>{day}</lastmod></{tag}>"


def _missing(hit):
    hit.status = 404
    return "Not found"


def _turn_away(hit, kind):
    hit.fault = kind
    if kind == "error":
        hit.status = 500
    elif kind == "waiting room":
        hit.status = 302
        hit.location = "https://queue.example/wait"
    return "<html><body><p>Please come back later.</p></body></html>"
