"""A shop changes at random from day to day, and each day's refresh must equal a fresh crawl.

For a longer search: TEST_SEEDS=40 TEST_DAYS=30 pytest tests/contract/test_days.py --timeout 0
"""

import json
import os
import random
import signal
import time

import pytest
from project import wait_until
from website import links, redirect, tagged

import crawler

SEEDS, DAYS = int(os.environ.get("TEST_SEEDS", 2)), int(os.environ.get("TEST_DAYS", 6))
SHELVES, PER_PAGE = 3, 4
SPIDER = """
def parse(self, response):
    for link in response.css("a"):
        url, price = response.urljoin(link.attributes["href"]), link.attributes.get("title")
        meta = {"price": price and int(price) + self.tax}
        yield Request(url, self.product, meta=meta) if price else Request(url)
    for banner in response.get_all("b"):
        yield {"sku": banner, "banner": True}

def product(self, response):
    item = {"sku": response.get("h1"), "name": response.get("p"), **response.meta}
    yield item | dict.fromkeys(self.extras, "yes")
"""


class Shop:
    """All listings agree on a product's price, so a fresh crawl has only one right result."""

    def __init__(self, chance):
        self.chance, self.tax, self.extras = chance, 0, []
        self.cursors = [0] * SHELVES
        self.products = [
            {"price": 1, "name": 0, "home": 0, "link": 0, "shelves": self._shelves(1)}
            for _ in range(24)
        ]

    def _shelves(self, least):
        return self.chance.sample(range(SHELVES), self.chance.randint(least, 2))

    def change(self):
        chance = self.chance
        for product in self.products:
            for field in ("price", "name"):
                if chance.random() < 0.15:
                    product[field] = chance.randrange(3)  # few values, so that old ones come back
            if chance.random() < 0.25:
                product["shelves"] = self._shelves(0)
            if chance.random() < 0.15:
                product["home"] = chance.randrange(3)
            if chance.random() < 0.15:
                product["link"] = product["home"]
        self.cursors = [cursor + chance.randrange(2) for cursor in self.cursors]
        if chance.random() < 0.2:
            self.tax += 1
        if chance.random() < 0.2:
            self.extras = [] if self.extras else ["extra"]

    def pages(self):
        pages = {"/": tagged(links(*(f"/shelf/{shelf}" for shelf in range(SHELVES))))}
        for n, product in enumerate(self.products):
            home, body = f"/p/{n}/{product['home']}", f"<h1>{n}</h1><p>name {product['name']}"
            pages |= {f"/p/{n}/{place}": redirect(home) for place in range(3)}
            pages[home] = tagged(body) if n % 3 else body
        for shelf, cursor in enumerate(self.cursors):
            # Odd shelves link straight to a product, and even ones perhaps to where it was.
            offers = [
                f'<a href="/p/{n}/{p["home" if shelf % 2 else "link"]}" title={p["price"]}></a>'
                + f"<b>banner {n} on {shelf}</b>" * (n % 5 == 0)
                for n, p in enumerate(self.products)
                if shelf in p["shelves"]
            ]
            path = f"/shelf/{shelf}"
            for first in range(0, len(offers) + 1, PER_PAGE):
                following = f"/shelf/{shelf}?cursor={cursor}-{first}"
                more = links(following) if first + PER_PAGE <= len(offers) else ""
                pages[path] = tagged("".join(offers[first : first + PER_PAGE]) + links("/") + more)
                path = following
        return pages


def text(row):
    return json.dumps(row, sort_keys=True)


def texts(rows):
    return sorted(map(text, rows))


def check_changes(rows, old, new, keyed):
    """Without a key the pairing depends on pages, so only what left and what came is checked."""
    left, came, kinds = [], [], []
    for row in rows:
        kind, before = row.pop("_change"), row.pop("_before", None)
        kinds.append((row["sku"], kind))
        (left if kind == "gone" else came).append(row)
        if kind == "changed":
            assert all(row.get(field) != value for field, value in before.items())
            left.append({k: v for k, v in (row | before).items() if v is not None})
    assert texts(left) == texts(item for item in old if item not in new)
    assert texts(came) == texts(item for item in new if item not in old)
    if keyed:
        was, now = ({item["sku"]: item for item in items} for items in (old, new))
        assert sorted(kinds) == [
            (sku, "new" if sku not in was else "gone" if sku not in now else "changed")
            for sku in sorted(was | now)
            if was.get(sku) != now.get(sku)
        ]


def history_of(days, starts):
    versions, current = [], {}
    for items, started in zip(days, starts, strict=True):
        for ended in current.keys() - texts(items):
            current.pop(ended)["_until"] = started
        for item in items:
            if text(item) not in current:
                current[text(item)] = item | {"_from": started, "_until": None}
                versions.append(current[text(item)])
    return versions


def refresh_with_kills(project, site, chance, workers, run, requests):
    command = ("job", "--refresh", "--workers", workers)
    for _ in range(chance.choice([0, 1, 1, 2])):
        # Sometimes after the last request, while the run is being ended.
        moment = min(chance.randint(1, requests * 5 // 4), requests)
        moment, pause = max(moment, site.hits.total() + 1), chance.uniform(0, 0.03)
        process = project.start(*command)
        wait_until(lambda: site.hits.total() >= moment or process.poll() is not None)
        time.sleep(pause)
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
        assert process.wait() in (0, -signal.SIGKILL), process.log.read_text()
        if (run, "accepted") in [(r["run"], r["state"]) for r in project.runs()]:
            return
    if workers == 1:
        project.run(refresh=True)
    else:
        project.crawl(*command)


@pytest.mark.parametrize("seed", range(SEEDS))
def test_each_day_equals_a_fresh_crawl(project, site, db, seed):
    workers, key = [(1, "sku"), (2, None), (1, None), (2, "sku")][seed % 4]
    shop, kills, days = Shop(random.Random(seed)), random.Random(seed), []
    view = lambda **which: list(crawler.items("job", db=db, **which))
    for day in range(DAYS):
        site.pages = shop.pages()
        code = {"item_key": key, "tax": shop.tax, "extras": shop.extras}
        # A new length each day, or Python could take yesterday's bytecode for this file's.
        body = SPIDER + "#" * 100 * day
        project.spider(site.url(), body=body, settings={"max_drop": 1}, **code)
        site.log.clear()
        project.run(db=f"fresh-{day}.db")
        days.append(list(crawler.items("job", db=f"fresh-{day}.db")))
        reached = site.hits
        site.log.clear()
        if day:
            refresh_with_kills(project, site, kills, workers, day + 1, reached.total())
        else:
            project.run()
        assert texts(view()) == texts(days[-1]), f"day {day}"
        assert site.hits.keys() == reached.keys(), f"day {day}"
        if day:
            check_changes(view(changes=True), days[-2], days[-1], key)
        shop.change()

    runs = project.runs()
    assert [(r["state"], r["items"]) for r in runs] == [("accepted", len(day)) for day in days]
    assert texts(view(history=True)) == texts(history_of(days, [r["started"] for r in runs]))
    for run, items in enumerate(days, 1):
        check_changes(view(changes=True, since=run), items, days[-1], key)
