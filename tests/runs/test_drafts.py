"""What a replay, a discarded run or an unrequested page leaves for the answers that follow."""

from pathlib import Path

import pytest
from nights import BROKEN, WARY, Shop, named, page, priced, prices, skus, sources, stale, view
from website import redirect, reply, slowly, tagged

from crawler import UsageError

HELD = 4
LABELLED = """
def parse(self, response):
    meta = {{"label": response.get("h1")}}
    yield from response.follow_all("a.more", meta=meta)
    if {follows}:
        yield from response.follow_all("a.product", self.product, meta=meta)

def product(self, response):
    price = int(response.get("li", attr="price")) * {factor}
    yield {{"sku": response.get("li", attr="sku"), "price": price, "label": response.meta["label"]}}
"""


@pytest.fixture
def shop(project, site):
    return Shop(project, site)


def spider(shop, *, follows=True, factor=1, **settings):
    shop.spider(LABELLED.format(follows=follows, factor=factor), settings)


def labelled(label, *more, products=()):
    return f"<h1>{label}</h1>{page(*more, products=products)}"


# Reparses


def test_a_replay_makes_a_response_no_newer(site, shop):
    site.pages |= {"/": labelled("A", products=["old"]), "/p/old": redirect("/p/new")}
    spider(shop, factor="1 // 0")
    shop.run()
    assert shop.run(reparse=True) == 3
    spider(shop)
    shop.run(reparse=True)
    assert sources()["new"]["_seen"] <= shop.project.runs()[0]["ended"]


def test_a_reparse_is_compared_with_the_refresh_before_it(site, shop):
    shop.spider(WARY)
    site.pages["/"] = page(rows=priced(named(20)))
    shop.run()
    site.pages["/"] = page(rows=priced(named(30)))
    shop.refresh()
    shop.spider(WARY.replace('response.css("li")', 'response.css("li")[:20]'))
    assert shop.run(reparse=True) == HELD


def test_a_kept_page_is_replayed_with_its_accepted_request(site, shop):
    spider(shop, unlinked="keep")
    site.pages["/"] = labelled("A", products=["one"])
    shop.run()
    site.pages |= {"/": labelled("B", products=["one"]), "/p/one": BROKEN}
    shop.refresh()
    site.pages["/"] = labelled("B", products=["two"])
    shop.refresh()
    spider(shop, factor=2, unlinked="keep")
    shop.run(reparse=True)
    assert (prices()["one"], sources()["one"]["label"]) == (2, "A")


def test_a_kept_redirect_is_replayed_again_after_a_reparse_that_was_held(site, shop):
    site.pages |= {f"/p/old-{sku}": redirect(f"/p/{sku}") for sku in named(6)}
    site.pages["/"] = labelled("A", products=named(6, "old-n"))
    spider(shop, unlinked="keep")
    shop.run()
    site.pages["/"] = labelled("A", products=["new"])
    shop.refresh()
    veto = "\ndef check_run(self, run): raise Fail('not yet')"
    shop.spider(LABELLED.format(follows=True, factor=2) + veto, {"unlinked": "keep"})
    assert shop.run(reparse=True) == HELD
    spider(shop, factor=3, unlinked="keep")
    shop.run(reparse=True)
    assert set(prices().values()) == {3}


def test_a_page_whose_link_a_reparse_brings_back_needs_no_request(site, shop):
    site.pages["/"] = labelled("A", products=["one"])
    spider(shop, unlinked="keep")
    shop.run()
    spider(shop, follows=False, unlinked="keep")
    shop.run(reparse=True)
    spider(shop, factor=2, unlinked="keep")
    shop.run(reparse=True)
    assert (prices(), stale()) == ({"one": 2}, [])


def test_a_listing_that_a_reparse_left_pending_has_not_failed_yet(site, shop):
    site.pages |= {"/": page("/more", products=["one"]), "/more": BROKEN}
    shop.spider(WARY.replace("a.more", "a.none"))
    shop.run()
    shop.spider(WARY)
    shop.run(reparse=True)
    site.pages["/"] = page("/more")
    shop.refresh()
    assert stale() == ["one"]


# Errbacks


def test_a_missing_page_leads_nowhere_though_its_errback_gives_an_item(site, shop):
    body = WARY.replace('"a.more")', '"a.more", errback=self.lost)')
    shop.spider(body + "\ndef lost(self, failure): yield {'sku': 'lost'}", {"unlinked": "keep"})
    site.pages["/"] = page("/more")
    for answer in (page(products=["one"]), reply("", 404), BROKEN):
        site.pages["/more"] = answer
        shop.refresh()
    assert (skus(), stale()) == (["lost", "one"], [])


# Discarded runs


def test_a_held_run_leaves_no_file_for_a_later_304_to_confirm(site, shop):
    body = """
def parse(self, response):
    yield Download(response.urljoin("/a.txt"))

def check_run(self, run):
    if any(item["size"] == len("banned") for item in run.items()):
        raise Fail("a ban notice")
"""
    shop.spider(body, item_key=None)
    site.pages["/"] = "start"
    for content, code in [("good", 0), ("banned", HELD), ("good", 0)]:
        site.pages["/a.txt"] = tagged(content)
        assert shop.refresh() == code
    assert Path(view()[0]["path"]).read_text() == "good"


# Budgets


def nights(shop, budget, most):
    for _ in range(most):
        shop.refresh(settings={"budget": budget})
        yield


def test_a_redirect_renews_a_page_that_the_budget_passes_over(site, shop):
    site.pages["/"] = page(products=["old", "new", *named(4)])
    site.pages["/p/old"] = redirect("/p/new")
    shop.run()
    for _ in nights(shop, 2, 10):
        assert not site.hits["/p/new"] or prices()["new"] == shop.price
        shop.price += 1


def test_a_redirect_outdates_the_request_of_a_link_that_is_gone(site, shop):
    spider(shop)
    site.pages["/"] = labelled("near", "/far", products=["new"])
    site.pages["/far"] = labelled("far", products=["old"])
    site.pages["/p/old"] = redirect("/p/new")
    shop.run()
    site.pages["/"] = labelled("near", "/far")
    assert any(sources()["new"]["label"] == "far" for _ in nights(shop, 2, 8))


def test_two_listings_with_one_new_request_renew_it_whichever_is_read_first(site, shop):
    spider(shop)
    site.pages |= {"/": labelled("", "/1", "/2"), "/2": redirect("/moved")}
    listing = labelled("A", products=named(9))
    site.pages |= {"/1": slowly(0.5, listing), "/moved": listing}
    shop.run()
    listing = labelled("B", products=named(9))
    site.pages |= {"/1": listing, "/moved": slowly(0.5, listing)}
    shop.refresh(settings={"budget": 8})
    assert {item["label"] for item in view()} == {"B"}


def test_a_budget_may_not_mix_the_ages_of_keyless_listings_behind_redirects(site, shop):
    shop.spider(item_key=None)
    site.pages["/"] = page(*(f"/{n}" for n in range(6)))
    for n in range(6):
        site.pages |= {f"/{n}": redirect(f"/{n}/"), f"/{n}/": page(rows=priced(named(2, n)))}
    shop.run()
    with pytest.raises(UsageError, match="item_key"):
        shop.refresh(settings={"budget": 3})


def test_a_key_outlasts_the_redirect_that_led_to_it_until_a_pass_has_missed_it(site, shop):
    shelves = [f"/{n}" for n in range(6)]
    site.pages["/"] = page(*shelves, products=["old"])
    site.pages |= {shelf: page(rows=priced([shelf])) for shelf in shelves}
    site.pages["/p/old"] = redirect("/p/moved")
    shop.run()
    del site.pages["/p/old"]
    assert any("old" in skus() for _ in nights(shop, 3, 12))
    assert "moved" in skus()


def test_a_task_takes_the_payload_of_a_page_that_is_replayed_and_then_requested(site, shop):
    body = """
stages = ("label",)

def parse(self, response):
    yield from response.follow_all("a.product", self.product, meta={"label": response.get("h1")})

def product(self, response):
    yield Task(response.url, response.get("li", attr="price"))

def label(self, task):
    return {"sku": task.key, "price": task.payload}
"""
    shop.spider(body)
    site.pages["/"] = labelled("0", products=named(6))
    shop.run()
    for night in range(1, 5):
        shop.price += 1
        site.pages["/"] = labelled(night, products=named(6))
        shop.refresh(settings={"budget": 3})
        for path in site.hits.keys() - {"/", "/robots.txt"}:
            assert prices()[site.url(path)] == shop.price
