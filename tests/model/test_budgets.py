"""With a budget, readers get what the site's last replies give, and what is not yet proven gone.

The model does not know which pages the planner will choose. It reads that from the site's log.
"""

import json
import os
import random
from collections import Counter, defaultdict
from typing import NamedTuple

import pytest
from model_job import Job, Options
from model_readers import plain, same, spell_of
from model_result import Result, content
from model_walk import Walk
from random_shop import MISSING, Shop
from shop_commands import Commands, Kill, Server
from shop_spider import HOST, Code, callback_of
from test_model import SEEDS

from crawler import UsageError

NIGHTS = 8
META = ("price", "direct", "level")  # what a product's item has from the link that led to it


class Shown(NamedTuple):
    item: dict
    page: str
    night: int  # on which the site last gave it
    stale: bool


def said(page, item):
    """What a page says itself, whichever link led to it."""
    inherited = META if callback_of(page) == "product" else ()
    return page, json.dumps({name: item[name] for name in sorted(item) if name not in inherited})


def reachable(*sites):
    """A run may follow a page's old links before it chooses to request that page."""
    found = set()
    queue = ["/"]
    while queue:
        path = queue.pop()
        if path not in found:
            found.add(path)
            queue += [link for site in sites for link in links_of(site.get(path, MISSING))]
    return found


def links_of(reply):
    if reply.status == 302:
        return [reply.body]
    links = json.loads(reply.body).get("links", []) if reply.body.startswith("{") else []
    return [link["href"] for link in links]


class Nights:
    def __init__(self, seed, db):
        self.chance = chance = random.Random(seed)
        self.key = chance.choice(["sku", "sku", None])
        options = Options(self.key, "gone", max_drop=1, max_stale=1)
        self.job = Job(options, Code(errback=None, ignores=None))
        self.shop = Shop(chance)
        self.server = Server(has_etags=chance.random() < 0.5)
        self.commands = Commands(db, options, self.server, {"max_attempts": 1, "per_host": 2})
        self.tonight = 0
        self.served = {}  # each path's last reply
        self.read_on = {}  # and the night of that
        self._open()
        self._crawl()
        self.budget = max(3, len(self.served) // chance.choice([2, 3, 5]))
        self.walk = Walk(self.job, self.server.site)  # over the last replies
        self.branching = self.walk.branching
        self.lingering = set()
        self.shown = self._read()

    def night(self, *, changes):
        self.tonight += 1
        if changes:
            self.shop.change(self.chance)
            self._open()
        yesterday = dict(self.served)
        expected = self.walk.today.keys()
        self._refresh(is_killed=changes and self.chance.random() < 0.4)
        self._check_spending()
        self._walk_last_replies()
        self.lingering = reachable(yesterday, self.served)
        before = self.shown
        self.shown = self._read()
        self._check_ages()
        self._check_links(yesterday)
        if self.key:
            self._check_keyed(before)
        self._check_keyless()
        self._check_mixing([one for one in before if one.page in expected])

    def is_true(self):
        """Whether readers get what a fresh crawl would give."""
        rows = self._rows(Walk(self.job, self.server.site))
        truth = Counter(content(row.item) for row in rows)
        is_stale = any(one.stale for one in self.shown)
        return not is_stale and Counter(content(one.item) for one in self.shown) == truth

    # The commands

    def _open(self):
        if self.key:  # a listing that has only keyless rows left would fail as blank
            for shelf in self.shop.shelves:
                shelf.deals = [deal for deal in shelf.deals if "sku" in deal]
        for product in self.shop.products:
            product.price = abs(product.price)  # or `check_run` would hold the run
        self.server.site = self.shop.site()

    def _refresh(self, *, is_killed):
        """The same command finishes a refresh that was killed, and begins no other."""
        if not self.key:
            self._begin_unless_refused()
        if is_killed and not self._is_over():
            kill = Kill(self.chance.randint(1, self.budget), self.chance.randint(0, 60))
            self._budgeted(kill=kill)
            if self.commands.was_killed:
                self._budgeted()
        elif not self._is_over():
            self._budgeted()
        assert self._is_over()

    def _begin_unless_refused(self):
        while True:
            try:
                return self._budgeted(limit=1)
            except UsageError as error:
                refusal = str(error)
            assert "item_key" in refusal
            assert not self.server.take_log()
            assert len(self.commands.runs()) == self.tonight
            assert self.budget < 2 * len(self.server.site), "a budget for every page is refused"
            self.budget += 3

    def _is_over(self):
        return [run["state"] for run in self.commands.runs()] == ["accepted"] * (self.tonight + 1)

    def _budgeted(self, **options):
        self._crawl(refresh=True, settings={"budget": self.budget}, **options)

    def _crawl(self, **options):
        self.commands.crawl(self.job.code, self.tonight, **options)
        log = self.commands.spells[-1].log
        print(f"night {self.tonight}, {options}:", *(f"{path}:{status}" for path, status in log))
        for path, _ in log:
            self.served[path] = self.server.site.get(path, MISSING)
            self.read_on[path] = self.tonight

    def _read(self):
        return [
            Shown(
                item=plain(one),
                page=one["_url"].removeprefix(HOST) if one["_url"] else one["sku"],
                night=spell_of(self.commands, one).visit,
                stale=one["_stale"],
            )
            for one in self.commands.items(with_source=True)
        ]

    # What the last replies give

    def _walk_last_replies(self):
        """A page that had no answer last night may count as new, and so wait for a request."""
        site = self.server.site | self.served
        older = {path for path, night in self.read_on.items() if night < self.tonight}
        unanswered = older & Walk(self.job, site, self.served).linked - self.walk.today.keys()
        waiting = set(filter(self._is_pending, unanswered))
        self.walk = Walk(self.job, site, self.served.keys() - waiting)
        self.branching |= self.walk.branching

    def _is_pending(self, path):
        code, output = self.commands.manage("status", "--key", HOST + path, "--json")
        return code == 0 and json.loads(output)["state"] == "pending"

    def _rows(self, walk):
        return Result(self.job, walk, 1, replays=False, replayed={}).rows

    def _given(self):
        return [(page, item) for page, answer in self.walk.today.items() for item in answer.items]

    def _is_given(self, one):
        answer = self.walk.today.get(one.page)
        given = [said(one.page, item) for item in answer.items] if answer else []
        return said(one.page, one.item) in given

    def _is_proven_gone(self, one):
        """A page that lost its link tonight may yet be in the run, and hold up its pass."""
        unlinked = self.lingering - self.walk.reached
        unread = {path for path in unlinked if self.read_on.get(path) != self.tonight}
        is_held_up = any(callback_of(p) in self.branching or p not in self.served for p in unread)
        is_clean = self._has_passed_since(self.tonight - 1) and not is_held_up
        return is_clean and one.page not in unlinked

    def _has_passed_since(self, night):
        """Whether every listing has been read after that night, and no new page is waiting."""
        listings = self.walk.linked & self.walk.today.keys()
        listings = [path for path in listings if callback_of(path) in self.branching]
        return not self.walk.troubled and all(self.read_on[path] > night for path in listings)

    # The checks

    def _check_spending(self):
        asked = {path for path, night in self.read_on.items() if night == self.tonight}
        hops = {self.served[path].body for path in asked if self.served[path].status == 302}
        pages = {path for path in asked if callback_of(path) != "label"}
        assert len(pages - hops) <= self.budget

    def _check_ages(self):
        for one in filter(self._is_given, self.shown):
            is_task = callback_of(one.page) == "label"  # it is done once, however often it is given
            assert is_task or one.night == self.read_on[one.page], f"{one} has the wrong age"

    def _check_links(self, yesterday):
        """A product follows its links at once, requested or not, unless that loses a value.

        One from an older reply may win instead, even if that is replaced later in the night.
        """
        product = lambda path: path.rpartition("/")[0]
        older = set()
        for page in self.lingering & yesterday.keys():
            is_read = self.read_on[page] == self.tonight
            renewed = links_of(self.served[page]) if is_read else []
            if yesterday[page].status == 200:
                older |= {product(one) for one in links_of(yesterday[page]) if one not in renewed}
        for one in filter(self._is_given, self.shown):
            meta = self.walk.today[one.page].meta
            is_renewed = one.night == self.tonight or all(meta.values())
            if callback_of(one.page) == "product" and product(one.page) not in older and is_renewed:
                assert one.item["price"] == meta["price"], f"{one} has an old link's price"

    def _check_keyed(self, before):
        shown = {one.item["sku"]: one for one in self.shown if "sku" in one.item}
        assert len(shown) == sum("sku" in one.item for one in self.shown), "a key is doubled"
        givers = defaultdict(list)
        for page, item in self._given():
            givers[item.get("sku")].append(page)
        assert not (lost := givers.keys() - shown.keys() - {None}), lost
        earlier = {one.item["sku"]: one for one in before if "sku" in one.item}
        for key, one in shown.items():
            old = earlier.get(key)
            if (
                old
                and said("", old.item) != said("", one.item)
                and callback_of(one.page) != "label"
            ):
                assert one.night >= old.night, f"{one} is older than {old}"
            if not self._is_given(one):
                self._check_unproven(one, old, givers[key])
        for key in earlier.keys() - shown.keys():
            old = earlier[key]
            assert self._has_gone(old.page) or self._has_passed_since(old.night), f"{old} is lost"

    def _check_unproven(self, one, old, givers):
        """No page that the last replies lead to gives this item."""
        is_carried = old and said(old.page, old.item) == said(one.page, one.item)
        assert is_carried or self._is_in_last_reply(one), f"{one} comes from nowhere"
        assert all(self.read_on[page] <= one.night for page in givers), f"{one} is outdated"
        assert givers or not self._is_proven_gone(one), f"{one} is proven gone"

    def _check_keyless(self):
        """These go with their page's answer, so only a page that has lost its link may add any."""
        is_keyless = lambda item: item.get(self.key) is None
        shown = [one for one in self.shown if is_keyless(one.item)]
        same(
            "the items with no key",
            [said(one.page, one.item) for one in shown if one.page in self.walk.today],
            [said(page, item) for page, item in self._given() if is_keyless(item)],
        )
        for one in shown:
            if one.page not in self.walk.today:
                assert self._is_in_last_reply(one), f"{one} comes from nowhere"
                assert not self._is_proven_gone(one), f"{one} is proven gone"

    def _check_mixing(self, before):
        """Among the pages that the night could be expected to reach, when it was not refused."""
        amounts = Counter(one.page for one in before if one.item.get(self.key) is None)
        lists = [page for page in amounts.keys() & self.walk.today.keys() if amounts[page] > 1]
        assert len({self.read_on[page] for page in lists}) < 2, f"ages are mixed among {lists}"

    def _is_in_last_reply(self, one):
        return one.night == self.read_on[one.page]

    def _has_gone(self, page):
        """Whether it has said so itself, or at the end of a redirect."""
        reply = self.served.get(page, MISSING)
        return reply == MISSING or '"withdrawn"' in reply.body


@pytest.mark.parametrize("seed", SEEDS if "TEST_SEEDS" in os.environ else [1])
def test_budgeted_nights_with_kills(db, seed):
    nights = Nights(seed, db)
    for _ in range(NIGHTS):
        nights.night(changes=True)
    # No page waits for ever.
    for _ in range(4 * len(nights.server.site) // (nights.budget - 1) + NIGHTS):
        if nights.is_true():
            return
        nights.night(changes=False)
    assert nights.is_true()
