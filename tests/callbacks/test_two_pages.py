"""An item that comes from several pages, by `self.fetch` or by `meta`."""

import gzip
import sqlite3
import time
from decimal import Decimal

import pytest
from website import links, redirect, tagged

SPIDER = """
def parse(self, response):
    yield from response.follow_all("a", self.product)

async def product(self, response):
    sku = response.get("h1")
    try:
        offer = await self.fetch(response.urljoin(f"/price/{sku}?token=hunter2"))
    except Exception:
        yield {"sku": sku, "price": None}
    else:
        yield {"sku": sku, "price": offer.get("%s"), "path": offer.url.split("/")[3]}

def check_response(self, response):
    if "captcha" in response.text:
        raise Blocked("a captcha")
"""
SKUS = [*map(str, range(10))]


def price_path(sku):
    return f"/price/{sku}?token=hunter2"


def stock(site, price, skus=SKUS):
    site.pages["/"] = links(*(f"/p/{sku}" for sku in skus))
    site.pages |= {f"/p/{sku}": tagged(f"<h1>{sku}</h1>") for sku in skus}
    site.pages |= {price_path(sku): f"<b>{price}</b><i>{price}0</i>" for sku in skus}


def prices(project):
    return {item["sku"]: item["price"] for item in project.items()}


@pytest.fixture
def shop(project, site):
    stock(site, 1)
    settings = {"outage_patience": 1, "backoff_cap": 0.05}
    shop = lambda css="b": project.spider(
        site.url(), body=SPIDER % css, item_key="sku", settings=settings
    )
    shop()
    project.crawl()
    site.log.clear()
    return shop


def test_a_captcha_in_place_of_the_price_makes_its_page_wait(project, site, shop):
    stock(site, 2)
    site.pages |= {price_path(sku): "captcha" for sku in SKUS[:4]}
    project.crawl("job", "--refresh", "--max-time", 2, code=None)
    assert None not in prices(project).values() and project.status()["pending"] >= 4
    stock(site, 2)
    project.crawl()
    assert prices(project) == dict.fromkeys(SKUS, "2")


def test_a_budget_counts_its_requests(project, site, shop):
    stock(site, 2)
    shop("b:first-child")  # new code, so every page is replayed
    for _ in range(7):
        site.log.clear()
        project.crawl("job", "--refresh", "-s", "budget=5")
        assert 3 <= site.hits.total() <= 5
    assert prices(project) == dict.fromkeys(SKUS, "2")


def test_a_reparse_has_the_responses_that_came_with_a_304(project, site, shop):
    stock(site, 2)
    site.pages[price_path(0)] = redirect("/moved/0")
    site.pages["/moved/0"] = "<b>2</b><i>20</i>"
    project.crawl("job", "--refresh")
    site.log.clear()
    shop("i")
    project.crawl("reparse", "job")
    assert prices(project) == dict.fromkeys(SKUS, "20")
    assert sorted(item["path"] for item in project.items()) == ["moved"] + ["price"] * 9
    assert '"price":"20"' in project.crawl("parse", "job", site.url("/p/1")).stdout
    assert not site.log


def test_its_request_is_stored_only_as_a_hash_and_is_not_exported(project, site, shop):
    site.pages[price_path(0)] = redirect(price_path(1))
    project.crawl("job", "--refresh")
    project.crawl("export", "job", "-o", "out.warc.gz")
    archive = gzip.decompress((project.folder / "out.warc.gz").read_bytes())
    assert b"<h1>1</h1>" in archive and b"<b>" not in archive and b"/price/" not in archive
    with sqlite3.connect(".crawl/job.db") as db:
        assert "hunter2" not in "".join(db.iterdump())


TYPED = """
def parse(self, response):
    from datetime import UTC, date, datetime
    from decimal import Decimal

    days = [date(2031, 5, 1), datetime(2031, 5, 1, 9, tzinfo=UTC), "2031-05-01"]
    yield response.follow("/a", self.item, meta={"price": Decimal("9.99"), "half": {"days": days}})

def item(self, response):
    kinds = [type(day).__name__ for day in response.meta["half"]["days"]]
    yield {"double": response.meta["price"] * 2, "kinds": kinds}
"""


def test_meta_keeps_decimals_and_dates(project, site):
    site.default = "page"
    project.spider(site.url(), body=TYPED)
    project.crawl()
    assert project.items() == [{"double": Decimal("19.98"), "kinds": ["date", "datetime", "str"]}]


def test_fetched_at_is_when_the_site_last_gave_or_confirmed_it(project, site):
    def fetched(*words):
        project.crawl(*words)
        return project.items()[0]["at"].timestamp()

    site.pages["/"] = tagged("page")
    project.spider(site.url(), body="def parse(self, r): yield {'n': 1, 'at': r.fetched_at}")
    before = time.time()
    assert before < fetched("job") < (between := time.time()) < fetched("job", "--refresh")
    after = time.time()
    assert between < fetched("reparse", "job") < after
