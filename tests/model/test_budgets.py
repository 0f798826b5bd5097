"""With a budget, readers get what the model says of the replies that the site last gave."""

import json
import os
import random
from collections import Counter

import pytest
from model_job import Job, Options
from model_readers import plain
from model_result import Result, content
from model_walk import Undecided, Walk
from random_shop import MISSING, Shop
from shop_commands import Commands, Kill, Server
from shop_spider import HOST, Code, callback_of
from test_model import SEEDS

NIGHTS = 8


class Nights:
    def __init__(self, seed, db):
        self.chance = chance = random.Random(seed)
        options = Options(chance.choice(["sku", None]), "gone", max_drop=1, max_stale=1)
        self.job = Job(options, Code(errback=None, ignores=None))
        self.shop, self.server = Shop(chance), Server(has_etags=chance.random() < 0.5)
        self.commands = Commands(db, options, self.server, {"max_attempts": 1, "per_host": 2})
        self.served, self.answered = {}, set()
        self._open()
        self._crawl()
        self.budget = max(3, len(self.served) // chance.choice([2, 3, 5]))

    def _open(self):
        if self.job.options.key:  # a listing that has only keyless rows left would fail as blank
            for shelf in self.shop.shelves:
                shelf.deals = [deal for deal in shelf.deals if "sku" in deal]
        for product in self.shop.products:
            product.price = abs(product.price)  # or `check_run` would hold the run
        self.server.site = self.shop.site()

    def night(self, *, changes):
        if changes:
            self.shop.change(self.chance)
            self._open()
        runs, asked = len(self.commands.runs()), []
        options = {"refresh": True, "settings": {"budget": self.budget}}
        if changes and self.chance.random() < 0.4:
            kill = Kill(self.chance.randint(1, self.budget), self.chance.randint(0, 60))
            asked += self._crawl(kill=kill, **options)
        now = self.commands.runs()
        if len(now) == runs or now[-1]["state"] == "running":
            asked += self._crawl(**options)
        hops = {self.server.site[path].body for path, status in asked if status == 302}
        pages = {path for path, _ in asked if callback_of(path) != "label"}
        assert len(pages - hops) <= self.budget

    def _crawl(self, **options):
        self.commands.crawl(self.job.code, 0, **options)
        log = self.commands.spells[-1].log
        print(options, log)
        self.served |= {path: self.server.site.get(path, MISSING) for path, _ in log}
        return log

    def expected(self):
        """A page that had no answer last night may count as new, and so wait for a request."""
        waiting = {path for path in self.served.keys() - self.answered if self._is_pending(path)}
        walk = Walk(self.job, self.server.site | self.served, self.served.keys() - waiting)
        self.answered = set(walk.today)
        return self._items(walk)

    def truth(self):
        return self._items(Walk(self.job, self.server.site))

    def _items(self, walk):
        return Counter(content(row.item) for row in Result(self.job, walk, 1, False).rows)

    def _is_pending(self, path):
        code, output = self.commands.manage("status", "--key", HOST + path, "--json")
        return code == 0 and json.loads(output)["state"] == "pending"

    def shown(self):
        """All the items, and the stale ones among them."""
        rows = self.commands.items(with_source=True)
        texts = [content(plain(row)) for row in rows]
        return Counter(texts), Counter(
            t for t, row in zip(texts, rows, strict=True) if row["_stale"]
        )


@pytest.mark.parametrize("seed", SEEDS if "TEST_SEEDS" in os.environ else [1])
def test_budgeted_nights_with_kills(db, seed):
    nights = Nights(seed, db)
    try:
        nights.expected()
        for _ in range(NIGHTS):
            nights.night(changes=True)
            shown, stale = nights.shown()
            expected = nights.expected()
            assert not (missing := expected - shown), missing
            assert not (wrong := shown - stale - expected), wrong
        truth = nights.truth()
    except Undecided:
        return  # the nights until now were compared, and the rules leave this one open
    for _ in range(
        4 * len(nights.server.site) // (nights.budget - 1) + NIGHTS
    ):  # no page waits for ever
        if nights.shown() == (truth, Counter()):
            return
        nights.night(changes=False)
    assert nights.shown() == (truth, Counter())
