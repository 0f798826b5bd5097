"""A small shop that changes and breaks at random. Its pages are JSON, to keep parsing cheap.

A *site* is one night's shop: a dict from paths to replies, in which a missing path gives 404. It
also says which tasks work that night, under the paths `task:NAME`.
"""

import json
from dataclasses import dataclass, field
from typing import NamedTuple

SHELVES, PER_PAGE, ADDRESSES = 3, 4, 3


class Reply(NamedTuple):
    status: int
    body: str = ""  # of a redirect, the path that it leads to


def page(**parts):
    return Reply(200, json.dumps({name: part for name, part in parts.items() if part}))


HANG_UP, MISSING = Reply(0), Reply(404)
ONE_MOMENT = page()
BAN_NOTICE = page(rows=[{"sku": None, "price": None}] * 2)
FAULTS = [Reply(500), Reply(500), HANG_UP, MISSING, Reply(410), ONE_MOMENT, BAN_NOTICE]


def follow(site, path):
    """The paths that one request passes, and its last reply. A loop gives no reply."""
    hops = [path]
    while (reply := site.get(hops[-1], MISSING)).status == 302:
        if reply.body in hops:
            return hops, HANG_UP
        hops.append(reply.body)
    return hops, reply


@dataclass
class Product:
    sku: str
    shelves: list
    price: int = 1
    name: int = 0
    views: int = 0
    home: int = 0  # where it is
    link: int = 0  # where the even shelves believe that it is
    related: int | None = None
    has_variant: bool = False
    is_withdrawn: bool = False


@dataclass
class Article:
    shelves: list
    text: int = 0
    file: int = 0


@dataclass
class Shelf:
    deals: list = field(default_factory=list)  # rows, some with the key of another shelf's
    cursor: int = 0
    is_listed: bool = True
    has_moved: bool = False


class Shop:
    def __init__(self, chance):
        self.products = [Product(f"p{n}", _some_shelves(chance, 1)) for n in range(12)]
        self.articles = [Article(_some_shelves(chance, 1)) for _ in range(3)]
        self.shelves = [Shelf([_deal(chance) for _ in range(4)]) for _ in range(SHELVES)]
        self.featured = chance.sample(range(len(self.products)), 2)
        self.has_related = chance.random() < 0.25  # then a product that fails casts doubt too
        self.healing = chance.choice([0.15, 0.5, 0.9])  # so that some faults last for days
        self.faults, self.trouble = {}, {}
        self.change(chance)

    def change(self, chance):
        """Values are few, so that old ones come back."""
        sometimes = lambda share: chance.random() < share
        self._change_products(chance, sometimes)
        self._change_articles(chance, sometimes)
        self._change_shelves(chance, sometimes)

    def _change_products(self, chance, sometimes):
        is_clearance = sometimes(0.06)
        for product in self.products:
            self._relabel(product, chance, sometimes)
            if sometimes(0.15):
                product.shelves = _some_shelves(chance, 0)
            if is_clearance and sometimes(0.8):
                product.shelves = []
            if sometimes(0.12):
                product.home = chance.randrange(ADDRESSES)
            if sometimes(0.15):
                product.link = product.home
            if self.has_related and sometimes(0.3):
                product.related = chance.randrange(len(self.products))
            product.has_variant, product.is_withdrawn = sometimes(0.003), sometimes(0.02)

    def _relabel(self, product, chance, sometimes):
        product.views += 1
        if sometimes(0.15):
            product.price = -1 if sometimes(0.03) else chance.randrange(4)
        product.price = abs(product.price) if sometimes(0.5) else product.price
        if sometimes(0.1):
            product.name = chance.randrange(3)
        if sometimes(0.03):
            product.sku = f"p{chance.randrange(len(self.products) + 3)}"

    def _change_articles(self, chance, sometimes):
        for article in self.articles:
            if sometimes(0.2):
                article.shelves = _some_shelves(chance, 0)
            if sometimes(0.3):
                article.text = chance.randrange(3)
            if sometimes(0.3):
                article.file = chance.randrange(3)

    def _change_shelves(self, chance, sometimes):
        for shelf in self.shelves:
            shelf.deals = [_deal(chance) if sometimes(0.15) else deal for deal in shelf.deals]
            if sometimes(0.4):
                chance.shuffle(shelf.deals)
            shelf.cursor += sometimes(0.3)
            shelf.is_listed = not sometimes(0.07 if shelf.is_listed else 0.6)
            shelf.has_moved ^= sometimes(0.08)
        if sometimes(0.2):
            self.featured = chance.sample(range(len(self.products)), 2)

    def break_down(self, chance):
        """`faults` may last for days, and `trouble` is a whole section's, for one night."""
        paths = [*self._pages()]
        listings = [path for path in paths if path.startswith("/shelf")]
        self.faults = {p: how for p, how in self.faults.items() if chance.random() > self.healing}
        for _ in range(chance.choice([0, 0, 1, 2, 3, 4])):
            path = chance.choice(listings if chance.random() < 0.4 else paths)
            self.faults[path] = chance.choice([*FAULTS, Reply(302, path)])
        self.trouble = {}
        if chance.random() < 0.25:
            section = chance.choice(["/", "/p/", "/p/", "/p/", "/shelf", "/shelf", "/file", "task"])
            how, share = chance.choice(FAULTS), chance.choice([0.5, 1])
            hit = [path for path in paths if path.startswith(section) and chance.random() < share]
            self.trouble = dict.fromkeys(hit, how)

    def site(self):
        return self._pages() | self.faults | self.trouble

    def _pages(self):
        shelves = [{"href": f"/shelf/{n}"} for n, s in enumerate(self.shelves) if s.is_listed]
        pages = {"/": page(links=shelves + [self._link(n, False) for n in self.featured])}
        for n in range(len(self.products)):
            pages |= self._product(n)
        for n, article in enumerate(self.articles):
            row = {"sku": f"a{n}", "text": article.text}
            links = [{"href": f"/file/{n}.bin"}, {"href": f"task:t{n}", "text": article.text}]
            pages[f"/article/{n}"] = page(rows=[row], links=links)
            pages[f"/file/{n}.bin"] = Reply(200, f"file {n}, version {article.file}")
            pages[f"task:t{n}"] = Reply(200)
        for n in range(SHELVES):
            pages |= self._shelf(n)
        return pages

    def _link(self, n, is_current):
        """All pages agree on a product's price, or which of them wins could be left open."""
        product = self.products[n]
        place = product.home if is_current else product.link
        return {"href": f"/p/{n}/{place}", "price": product.price, "direct": place == product.home}

    def _product(self, n):
        product = self.products[n]
        row = {"sku": product.sku, "name": f"name {product.name}", "views": product.views}
        rows = [row] + [row | {"sku": f"{product.sku}v"}] * product.has_variant
        links = [] if product.related is None else [self._link(product.related, False)]
        # Each address leads to the next, so some roads have two hops.
        pages = {
            f"/p/{n}/{place}": Reply(302, f"/p/{n}/{(place + 1) % ADDRESSES}")
            for place in range(ADDRESSES)
        }
        here = page(rows=rows, links=links, withdrawn=product.is_withdrawn)
        return pages | {f"/p/{n}/{product.home}": here}

    def _shelf(self, n):
        shelf, path = self.shelves[n], f"/shelf/{n}"
        links = [self._link(k, n % 2) for k, p in enumerate(self.products) if n in p.shelves]
        links += [{"href": f"/article/{k}"} for k, a in enumerate(self.articles) if n in a.shelves]
        pages = {}
        if shelf.has_moved:
            pages[path] = Reply(302, f"{path}/new")
            path += "/new"
        total = len(links) // PER_PAGE + 1
        for number in range(total):
            following = f"/shelf/{n}?cursor={shelf.cursor}-{number}"
            onward = {"href": following if number + 1 < total else "/"}
            own = links[number * PER_PAGE :][:PER_PAGE]
            pages[path] = page(rows=shelf.deals[number::total], links=[*own, onward])
            path = following
        return pages


def _some_shelves(chance, least):
    return chance.sample(range(SHELVES), chance.randint(least, 2))


def _deal(chance):
    if chance.random() < 0.2:
        return {"note": f"note {chance.randrange(4)}"}
    sku = f"p{chance.randrange(12)}" if chance.random() < 0.15 else f"d{chance.randrange(14)}"
    return {"sku": sku, "price": chance.randrange(1, 30)}
