"""An item goes only on evidence, and a refresh gives what a fresh crawl would."""

import contextlib
import json
import sqlite3
import textwrap
import time

import pytest
from nights import (
    BROKEN,
    NOTICE,
    TRUSTING,
    Shop,
    changes,
    named,
    page,
    priced,
    prices,
    skus,
    stale,
    view,
)
from project import wait_until
from website import in_turn, links, redirect, reply

SKUS = named(20)
HELD = 4
TOO_STALE = 5


@pytest.fixture
def shop(project, site):
    made = Shop(project, site)
    site.pages["/"] = page(products=SKUS)
    return made


# Redirects to where we may not go


@pytest.fixture(params=["another host", "barred", "excluded"])
def out_of_bounds(request, shop, site, new_site):
    """The URL of a page that the crawl may not request."""
    if request.param == "another host":
        return new_site("127.0.0.2").url("/queue")
    if request.param == "barred":
        site.pages["/robots.txt"] = "User-agent: *\nDisallow: /queue"
    else:
        shop.spider(settings={"exclude": ["/queue"]})
    return site.url("/queue")


def test_products_that_redirect_to_a_waiting_room_stay_and_are_stale(shop, site, out_of_bounds):
    waiting = SKUS[:9]
    shop.run()
    site.pages |= {f"/p/{sku}": redirect(out_of_bounds) for sku in waiting}
    code = shop.refresh()
    assert skus() == SKUS
    assert stale() == waiting
    assert code == TOO_STALE

    site.pages = {path: answer for path, answer in site.pages.items() if "/p/" not in path}
    assert shop.refresh() == 0
    assert stale() == []
    assert changes(since=1) == []


def test_a_permanent_redirect_out_of_scope_is_gone(shop, site, new_site):
    elsewhere = new_site("127.0.0.2")
    shop.run()
    site.pages[f"/p/{SKUS[0]}"] = redirect(elsewhere.url(), 301)
    site.pages[f"/p/{SKUS[1]}"] = redirect(elsewhere.url(), 308)
    assert shop.refresh() == 0
    assert skus() == SKUS[2:]
    assert elsewhere.log == []


def test_a_temporary_redirect_out_of_scope_fails_no_page_that_never_had_items(shop, site, new_site):
    site.pages["/"] = page("/forum", products=SKUS)
    site.pages["/forum"] = redirect(new_site("127.0.0.2").url())
    assert shop.run() == 0
    assert shop.refresh() == 0


# Blank items


@pytest.mark.parametrize(
    ("fields", "item_key"),
    [
        ("url=response.url", "url"),
        ("url=response.url", None),
        ("label=response.meta['label']", "label"),
        ("currency='EUR'", None),
        ("url=response.url, label=response.meta['label'], currency='EUR'", "url"),
    ],
    ids=["its URL as the key", "its URL", "its meta", "a shared value", "all three"],
)
def test_an_item_with_only_what_needs_no_page_fails_it(project, shop, site, fields, item_key):
    body = f"""
    def parse(self, response):
        for link in response.select("a"):
            yield response.follow(link.attrs["href"], self.product, meta={{"label": link.text}})

    def product(self, response):
        yield dict({fields}, price=response.get("li", attr="price"))
    """
    banned = SKUS[:9]
    shop.spider(body, item_key=item_key)
    # A price that all products shared would itself need no page.
    site.pages |= {f"/p/{sku}": page(rows={sku: 100 + n}) for n, sku in enumerate(SKUS)}
    assert shop.run() == 0
    before = view()
    site.pages |= {f"/p/{sku}": NOTICE for sku in banned}
    code = shop.refresh()
    assert [item for item in view() if item["price"] is None] == []
    assert sorted(view(), key=str) == sorted(before, key=str)
    assert code == TOO_STALE
    assert sorted(row["url"] for row in project.failed()) == [site.url(f"/p/{s}") for s in banned]


# The hold


def test_a_site_that_caps_its_pagination_is_held(shop, site):
    def publish(pages):
        for number in range(pages):
            following = [f"/{number + 1}"] if number + 1 < pages else []
            rows = priced(stock[10 * number : 10 * number + 10])
            site.pages[f"/{number or ''}"] = page(*following, rows=rows)

    stock = named(100)
    publish(pages=10)
    shop.run()
    codes = []
    for pages in (6, 3):
        publish(pages)
        codes.append(shop.refresh())
    assert codes == [HELD, HELD]
    assert skus() == stock


@pytest.mark.parametrize(
    ("lost", "max_drop", "code"),
    [(20, None, 0), (21, None, HELD), (50, 0.5, 0), (11, 0.1, HELD)],
)
def test_a_run_may_lose_a_fifth_of_its_items_or_max_drop(shop, site, lost, max_drop, code):
    stock = named(100)
    site.pages["/"] = page(rows=priced(stock))
    shop.run()
    site.pages["/"] = page(rows=priced(stock[lost:]))
    assert shop.refresh(settings={"max_drop": max_drop} if max_drop else {}) == code


@pytest.mark.parametrize(
    ("lost", "max_drop", "code"),
    [(50, None, 0), (51, None, HELD), (60, 0.7, 0), (21, 0.2, HELD)],
)
def test_a_field_may_lose_half_of_its_values_or_max_drop(shop, site, lost, max_drop, code):
    stock = named(100)
    site.pages["/"] = page(rows=priced(stock))
    shop.run()
    site.pages["/"] = page(rows=priced(stock) | priced(stock[:lost], ""))
    assert shop.refresh(settings={"max_drop": max_drop} if max_drop else {}) == code


def test_passes_with_a_failure_must_miss_a_product_three_times(shop, site):
    site.pages["/"] = page("/offers", products=SKUS)
    site.pages["/offers"] = page(products=["offer"])
    shop.run()
    site.pages["/"] = page("/offers", products=SKUS[1:])
    site.pages["/offers"] = BROKEN
    for left in (SKUS, SKUS, SKUS[1:]):
        assert shop.refresh() == 3
        assert skus() == [*left, "offer"]  # which lies behind the failing page


# A refresh starts as a fresh crawl does


@pytest.mark.parametrize("lifetime", ["", "; Max-Age=864000"], ids=["session", "ten days"])
def test_a_refresh_has_no_cookies_of_the_night_before(shop, site, lifetime):
    def listing(hit):
        if hit.headers["cookie"]:
            return page(products=["lamp"])
        return reply(page(products=["lamp"]), set_cookie=f"prices={shop.price}{lifetime}")

    site.pages["/"] = listing
    site.pages["/p/lamp"] = lambda hit: page(rows={"lamp": hit.headers["cookie"].split("=")[1]})
    shop.run()
    shop.price = 2
    assert shop.refresh() == 0
    assert prices() == {"lamp": 2}


def test_a_refresh_keeps_the_cookies_of_a_spider_that_has_login(shop, site):
    login = """
    async def login(self):
        await self.fetch(self.start_urls[0] + "signin")
    """
    shop.spider(TRUSTING + textwrap.dedent(login))
    site.pages["/signin"] = in_turn(reply(set_cookie="member=1"), "You are signed in")
    shop.run()
    assert shop.refresh() == 0
    assert site.last("/signin").headers["cookie"] == "member=1"
    assert site.last("/").headers["cookie"] == "member=1"


def test_a_refresh_reads_robots_txt_again(shop, site):
    barred = f"/p/{SKUS[0]}"
    site.pages["/robots.txt"] = ""
    shop.run()
    site.pages["/robots.txt"] = f"User-agent: *\nDisallow: {barred}"
    assert shop.refresh() == 0
    assert barred not in site.hits
    assert skus() == SKUS[1:]

    site.pages["/robots.txt"] = ""
    assert shop.refresh() == 0
    assert skus() == SKUS


# Timing decides nothing


@contextlib.contextmanager
def answering_last(site, path):
    """The page waits until another has led to a product, or for a second if none does."""
    answer = site.pages[path]

    def late(hit):
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline and not any("/p/" in one.path for one in site.log):
            time.sleep(0.01)
        time.sleep(0.1)  # for that product to be stored
        return answer

    site.pages[path] = late
    yield
    site.pages[path] = answer


@pytest.mark.parametrize(
    "asking",
    ["'/p/lamp', headers={'X-Price': price}", "'/p/lamp-' + price, key='lamp'"],
    ids=["other headers", "one key"],
)
def test_the_nearer_of_two_requests_wins_whichever_comes_first(shop, site, asking):
    body = f"""
    def parse(self, response):
        yield from response.follow_all()
        if price := response.get("b"):
            yield response.follow({asking}, callback=self.product)

    def product(self, response):
        yield dict(response.css_first("li").attributes)
    """
    shop.spider(body)
    site.pages = {
        "/": links("/near", "/between"),
        "/between": links("/far"),
        "/near": "<b>1</b>",
        "/far": "<b>2</b>",
        "/p/lamp": lambda hit: page(rows={"lamp": hit.headers["x-price"]}),
        "/p/lamp-1": page(rows={"lamp": 1}),
        "/p/lamp-2": page(rows={"lamp": 2}),
    }
    for night, last in enumerate(["/near", "/far", "/near"]):
        with answering_last(site, last):
            assert shop.run(refresh=night > 0) == 0
        assert prices() == {"lamp": 1}


def test_a_url_has_the_same_tracking_parameters_whichever_link_comes_first(shop, site):
    body = TRUSTING.replace("yield {name:", "yield {'url': response.url} | {name:")
    shop.spider(body)
    site.pages["/"] = page("/mail", "/feed")
    for source in ("mail", "feed"):
        site.pages[f"/{source}"] = page(products=[f"lamp?utm_source={source}"])
    site.default = page(rows={"lamp": 1})
    with answering_last(site, "/mail"):
        shop.run()
    first = view()
    with answering_last(site, "/feed"):
        assert shop.refresh() == 0
    assert changes() == []
    with answering_last(site, "/feed"):
        shop.run(fresh=True)
    assert view() == first


# Commands that get in each other's way


def test_a_refresh_that_is_killed_while_it_delivers_is_finished_and_not_repeated(
    project, shop, site
):
    command = ("job", "--refresh", "-o", "sqlite:///shop.db", "--table", "prices")
    listing = site.pages["/"]
    shop.run()
    shop.price = 2
    with contextlib.closing(sqlite3.connect("shop.db", check_same_thread=False)) as target:
        # Locked once the crawl has begun, so that the command can get no further than its output.
        site.pages["/"] = lambda hit: target.execute("BEGIN IMMEDIATE") and listing
        project.kill_when(lambda: prices() == priced(SKUS, 2), *command)
        target.rollback()
        site.pages["/"] = listing
        site.log.clear()
        project.crawl(*command)
        delivered = target.execute("SELECT sku, price FROM prices").fetchall()
    assert shop.states() == ["accepted"] * 2
    assert site.hits == {}
    assert changes() == [(sku, "changed") for sku in SKUS]
    assert dict(delivered) == priced(SKUS, "2")

    # Now that it is delivered, the same command is a new refresh.
    project.crawl(*command)
    assert shop.states() == ["accepted"] * 3


def test_a_retry_while_a_refresh_is_checked_lets_no_old_price_be_delivered(project, shop, site):
    check = """
    def check_run(self, run):
        if run.number > 1:
            open("checking", "w").close()
            while not os.path.exists("retried"):
                time.sleep(0.01)
    """
    shop.spider(TRUSTING + textwrap.dedent(check))
    shop.run()
    shop.price = 2
    site.pages[f"/p/{SKUS[0]}"] = in_turn(BROKEN, page(rows={SKUS[0]: 2}))
    refresh = project.start("job", "--refresh", "-o", "out.jsonl")
    wait_until((project.folder / "checking").exists)
    project.crawl("retry", "job")
    project.write("retried", "")
    assert refresh.wait(60) in (0, 3), refresh.log.read_text()
    delivered = {row["sku"]: row["price"] for row in map(json.loads, project.lines("out.jsonl"))}
    del delivered[SKUS[0]]  # the retry may be left to the next command
    assert delivered == priced(SKUS[1:], "2")


def test_skip_and_retry_agree_on_letter_case(project, site):
    books = named(3, "/Book/")
    site.pages["/"] = links(*books)
    site.default = "<title>A book</title>"
    project.spider(site.url())
    project.run(limit=1)
    project.crawl("skip", "job", "--match", "/Book/*")
    assert project.status()["skipped"] == 3
    project.crawl("retry", "job", "--skipped", "--match", "/book/*")
    assert project.status()["skipped"] == 3
    project.crawl("retry", "job", "--skipped", "--match", "/Book/*")
    project.run()
    assert project.urls() == [site.url(path) for path in ["/", *books]]
