"""What a replay, a discarded run or an unrequested page leaves for the answers that follow."""

import pytest
from nights import WARY, Shop, named, page, priced, sources
from website import redirect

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


# Errbacks


# Discarded runs


# Budgets


def nights(shop, budget, most):
    for _ in range(most):
        shop.refresh(settings={"budget": budget})
        yield
