"""A request that a budget did not send is no evidence, and no kind of page starves another."""

import ssl
import threading
from collections import Counter

import pytest
import trustme
from nights import (
    LISTINGS,
    NOTICE,
    TRUSTING,
    WARY,
    Shop,
    named,
    page,
    priced,
    prices,
    skus,
    sources,
    stale,
    view,
)
from website import redirect, reply

HELD = 4
TOO_STALE = 5
CARTS_BARRED = "User-agent: *\nDisallow: /cart/"
LINKING = f"""{WARY}
    yield from response.follow_all("a.more")
"""


@pytest.fixture
def shop(project, site):
    return Shop(project, site)


def nights(shop, budget, most, until=lambda: False):
    """Refreshes `most` times, or until the condition holds. Yields each exit code."""
    for _ in range(most):
        code = shop.refresh(settings={"budget": budget})
        assert len(shop.site.hits) <= budget
        yield code
        if until():
            return


def catch_up(shop, budget, wanted, most):
    """The items become `wanted` within `most` nights, and none is lost on the way."""
    had = set(skus())
    for code in nights(shop, budget, most, until=lambda: prices() == wanted):
        assert had - set(skus()) == set()
        assert code != HELD
    assert prices() == wanted


def asked(site):
    return {path.removeprefix("/p/") for path in site.hits if path.startswith("/p/")}


def doubled():
    return [sku for sku, copies in Counter(skus()).items() if copies > 1]


def batches(stock, size):
    return [stock[start : start + size] for start in range(0, len(stock), size)]


def paginate(site, stock, size, *, as_rows=False):
    """Numbered listings, each of which links to the next. Returns their paths."""
    parts = batches(stock, size)
    paths = ["/", *(f"/page/{number}" for number in range(1, len(parts)))]
    for number, part in enumerate(parts):
        following = paths[number + 1 : number + 2]
        content = {"rows": priced(part)} if as_rows else {"products": part}
        site.pages[paths[number]] = page(*following, **content)
    return paths


def shard(site, stock, size):
    """A sitemap index, and its sitemaps."""
    index = ""
    for number, part in enumerate(batches(stock, size)):
        path = f"/sitemap-{number}.xml"
        entries = "".join(f"<url><loc>{site.url(f'/p/{sku}')}</loc></url>" for sku in part)
        site.pages[path] = f"<urlset>{entries}</urlset>"
        index += f"<sitemap><loc>{site.url(path)}</loc></sitemap>"
    site.pages["/sitemap.xml"] = f"<sitemapindex>{index}</sitemapindex>"


def serve_by_cursor(site, stock):
    """Each cursor names the row before it. The pages are so long that none comes round again."""
    site.pages.clear()
    path = "/"
    for part in batches(stock, 30):
        following = [] if part[-1] == stock[-1] else [f"/?after={part[-1]}"]
        site.pages[path] = page(*following, rows=priced(part))
        path = f"/?after={part[-1]}"


# Products that move from one listing to another


def grow(shop, publish, budget):
    """Three products arrive each night at the front of a hundred, and push the others along."""
    stock = named(100)
    publish(stock)
    shop.run()
    for night in range(6):
        had = set(skus())
        stock = named(3, f"new{night}-") + stock
        publish(stock)
        code = shop.refresh(settings={"budget": budget})
        assert doubled() == []
        assert had - set(skus()) == set()
        assert code != HELD
        assert shop.site.hits.total() <= budget
    assert any(sku.startswith("new") for sku in skus())


@pytest.mark.parametrize("item_key", ["sku", None])
def test_a_newest_first_shop_loses_no_product(shop, site, item_key):
    shop.spider(item_key=item_key)
    grow(shop, lambda stock: paginate(site, stock, 10), budget=22)


def test_a_newest_first_shop_loses_no_item_of_its_listings(shop, site):
    grow(shop, lambda stock: paginate(site, stock, 10, as_rows=True), budget=6)


def test_a_newest_first_sitemap_index_loses_no_product(project, shop, site):
    project.spider(body=WARY, item_key="sku", sitemap_urls=[site.url("/sitemap.xml")])
    grow(shop, lambda stock: shard(site, stock, 10), budget=8)


def test_a_budget_that_would_double_items_with_no_key_is_refused(project, shop, site):
    stock = named(100)
    shop.spider(item_key=None)
    paginate(site, stock, 10, as_rows=True)
    shop.run()
    # Those that move up from a page that is not requested would be on both.
    paginate(site, stock[3:], 10, as_rows=True)
    result = project.crawl("job", "--refresh", "-s", "budget=6", code=None)
    assert doubled() == []
    assert skus() == stock
    assert result.returncode == 2
    assert "item_key" in result.stderr


def test_items_with_no_key_may_have_a_budget_that_reads_their_pages_together(shop, site):
    def publish(stock):
        paginate(site, stock, 20, as_rows=True)
        site.pages["/"] += page(products=named(30, "other"))

    shop.spider(item_key=None)
    grow(shop, publish, budget=14)


def test_rows_beyond_the_reach_of_a_budget_stay_and_turn_stale(shop, site):
    stock = named(160)
    last = stock[-1]
    serve_by_cursor(site, stock)
    shop.run()
    for night in range(18):
        had = set(skus())
        stock.insert(0, f"new{night}")
        serve_by_cursor(site, stock)
        assert shop.refresh(settings={"budget": 5}) != HELD
        assert had - set(skus()) == set()
        if night >= 3 and last in stale():  # by now, three runs have missed it
            break
    assert last in stale()


def test_a_budget_that_can_never_reach_most_rows_says_so(shop, site):
    stock = named(160)
    serve_by_cursor(site, stock)
    shop.run()
    for night in range(18):
        stock.insert(0, f"new{night}")
        serve_by_cursor(site, stock)
        code = shop.refresh(settings={"budget": 3})
        assert set(named(160)) - set(skus()) == set()
        if night >= 3 and code == TOO_STALE:
            break
    assert code == TOO_STALE


def test_a_product_that_gets_a_new_url_stays_until_that_is_requested(shop, site):
    stock = named(100)
    moved = stock[:30]
    site.pages["/"] = page(products=stock)
    shop.run()
    site.pages["/"] = page(products=[f"renamed-{sku}" for sku in moved] + stock[30:])
    for sku in moved:
        site.pages[f"/p/{sku}"] = reply("", 404)
        site.pages[f"/p/renamed-{sku}"] = page(rows={sku: 2})
    catch_up(shop, 10, priced(stock) | priced(moved, 2), most=15)


# Passes


def test_listings_that_fit_in_half_are_read_together_and_make_a_clean_pass(shop, site):
    stock = named(40)
    listings = set(paginate(site, stock, 8))
    shop.run()
    stock.remove("n020")
    paginate(site, stock, 8)
    for code in nights(shop, 10, most=3):
        read = listings.intersection(site.hits)
        assert code == 0
        assert read in (listings, set())
        if read:
            break
    assert skus() == stock


def test_passes_that_take_several_runs_must_miss_a_product_three_times(shop, site):
    stock = named(8)
    shop.spider(settings={"max_drop": 1})  # so few pages a night make any loss a hold
    listings = paginate(site, stock, 2)
    shop.run()
    site.pages["/"] = page(listings[1], products=stock[1:2])
    readings = Counter()
    for _ in nights(shop, 3, most=30, until=lambda: skus() != stock):
        readings.update(site.hits)
    assert min(readings[path] for path in listings) >= 3
    assert skus() == stock[1:]


def test_a_run_that_ends_no_pass_counts_no_miss(shop, site):
    stock = named(10)
    shop.spider(TRUSTING.replace('"a.more")', '"a.more", max_age="30d")'))
    site.pages["/"] = page("/archive", products=stock[:5])
    site.pages["/archive"] = page(products=stock[5:])
    shop.run()
    site.pages["/"] = page("/archive", products=stock[:4])
    site.pages["/archive"] = page(products=stock[4:])
    for _ in range(4):
        shop.refresh()
        assert "/archive" not in site.hits
        assert skus() == stock


# Taking turns


def test_start_urls_take_turns(project, shop, site):
    stock = named(30)
    project.spider(*(site.url(f"/p/{sku}") for sku in stock), body=WARY, item_key="sku")
    shop.run()
    shop.price = 2
    catch_up(shop, 10, priced(stock, 2), most=5)


def test_barred_links_starve_no_product(shop, site):
    def publish(price):
        for sku in stock:
            site.pages[f"/p/{sku}"] = page(f"/cart/{sku}", rows={sku: price})

    stock = named(12)
    shop.spider(LINKING)
    site.pages["/robots.txt"] = CARTS_BARRED
    site.pages["/"] = page(products=stock)
    publish(1)
    shop.run()
    publish(2)
    catch_up(shop, 5, priced(stock, 2), most=12)


def test_dead_links_starve_no_product(shop, site):
    stock = named(12)
    site.pages["/"] = page(*named(12, "/dead/"), products=stock)
    shop.run()
    shop.price = 2
    catch_up(shop, 8, priced(stock, 2), most=12)


@pytest.mark.parametrize("max_age", [0, 0.001])
def test_pages_that_are_always_due_starve_no_new_product(shop, site, max_age):
    stock = named(10)
    arrivals = named(3, "new")
    shop.spider(TRUSTING.replace('"a.more")', f'"a.more", max_age={max_age})'))
    for sku in stock:
        site.pages[f"/section/{sku}"] = page(products=[sku])
    sections = list(site.pages)
    site.pages["/"] = page(*sections)
    shop.run()
    site.pages["/"] = page(*sections, products=arrivals)
    catch_up(shop, 6, priced(stock + arrivals), most=10)


def test_a_barred_url_is_not_charged(shop, site):
    stock = named(10)
    shop.spider(settings={"budget": 11})
    site.pages["/robots.txt"] = CARTS_BARRED
    site.pages["/"] = page(*named(10, "/cart/"), products=stock)
    assert shop.run() == 0
    assert asked(site) == set(stock)
    assert shop.refresh() == 0
    assert asked(site) == set(stock)


def test_a_page_that_only_waits_for_its_turn_is_not_stale(shop, site):
    stock = named(12)
    site.pages["/"] = page(products=stock)
    shop.run()
    for code in nights(shop, 7, most=8):  # a turn is two nights
        assert stale() == []
        assert code == 0


@pytest.mark.parametrize("slow_page", ["listing", "products"])
def test_a_slow_host_holds_up_no_page_of_another(project, shop, site, new_site, slow_page):
    reached = threading.Event()
    was_in_time = []

    def once_reached(answer):
        def wait(hit):
            was_in_time.append(reached.wait(5))
            reached.set()  # one wait is enough to fail
            return answer

        return wait

    def arrival(hit):
        reached.set()
        return page(rows={"new": 1})

    stock = named(20)
    others = named(2, "slow")
    slow = new_site("127.0.0.2")
    slow.pages["/"] = page(products=others)
    slow.pages |= {f"/p/{sku}": page(rows={sku: 1}) for sku in others}
    paginate(site, stock, 7)
    project.spider(slow.url(), site.url(), body=TRUSTING, item_key="sku")
    shop.run()

    # It takes three listings, one after the other, to find the new product.
    paginate(site, [*stock, "new"], 7)
    site.pages["/p/new"] = arrival
    if slow_page == "listing":
        slow.pages["/"] = once_reached(slow.pages["/"])
    else:
        slow.pages["/"] = page(products=[*others, "slow-new"])
        slow.pages["/p/slow-new"] = once_reached(page(rows={"slow-new": 1}))
    assert shop.refresh(settings={"budget": 16}) == 0
    assert was_in_time == [True]


# Bad nights


def test_a_redesign_is_accepted_once_the_selector_is_mended(project, shop, site):
    def read_from(selector):
        product = (
            "def product(self, response):\n"
            f"    yield {{'sku': response.get('h1'), 'price': response.get({selector!r})}}\n"
        )
        shop.spider(LISTINGS + product)

    def publish(style, by_sku):
        for sku, price in by_sku.items():
            site.pages[f"/p/{sku}"] = f"<h1>{sku}</h1><p class={style}>{price}</p>"

    stock = named(30)
    before = {sku: 100 + number for number, sku in enumerate(stock)}
    after = {sku: price + 100 for sku, price in before.items()}
    site.pages["/"] = page(products=stock)
    publish("cost", before)
    read_from(".cost")
    shop.run()
    publish("offer", before)
    assert shop.refresh(settings={"budget": 11}) == HELD

    # Most of the stored pages have the old design, in which the new selector finds nothing.
    read_from(".offer")
    result = project.crawl("reparse", "job", code=None)
    assert result.returncode == 0, result.stderr
    assert ".cost" not in result.stderr
    assert all(item["price"] for item in view())
    assert prices() == before
    publish("offer", after)
    catch_up(shop, 11, after, most=9)


def test_a_move_to_https_is_accepted_and_later_nights_catch_up(shop, site, new_site):
    authority = trustme.CA()
    authority.cert_pem.write_to_path("ca.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    secure = new_site(tls=context)
    stock = named(30)
    shop.spider(settings={"ca_file": "ca.pem"}, allowed_domains=["127.0.0.1"])
    site.pages["/"] = page(products=stock)
    shop.run()

    secure.pages["/"] = site.pages.pop("/")
    secure.pages |= {f"/p/{sku}": page(rows={sku: 2}) for sku in stock}
    site.default = lambda hit: redirect(secure.url(hit.path), 301)
    catch_up(shop, 11, priced(stock, 2), most=9)


def test_ban_notices_take_no_item_however_few_pages_are_requested(shop, site):
    stock = named(20)
    shop.spider(WARY)
    site.pages["/"] = page(products=stock)
    shop.run()
    site.default = NOTICE
    codes = list(nights(shop, 4, most=3))
    assert skus() == stock
    assert codes == [HELD] * 3


def test_a_small_loss_is_accepted_if_five_pages_with_items_were_requested(shop, site):
    stock = named(20)
    site.pages["/"] = page(products=stock)
    shop.run()
    site.pages["/"] = page(products=stock[2:])
    assert list(nights(shop, 11, most=2)) == [0, 0]
    assert skus() == stock[2:]


def test_a_held_night_moves_the_next_one_on_to_other_pages(shop, site):
    shop.spider(WARY)
    site.pages["/"] = page(products=named(30))
    shop.run()
    site.default = NOTICE
    seen = set()
    for code in nights(shop, 8, most=3):
        assert code == HELD
        assert asked(site) & seen == set()
        seen |= asked(site)


def test_a_few_stale_items_are_not_measured_against_the_requested_ones_alone(shop, site):
    offers = named(9, "offer")
    shop.spider(TRUSTING.replace('"a.more")', '"a.more", max_age=0)'))
    site.pages["/"] = page("/offers", products=named(212))
    site.pages["/offers"] = page(products=offers)
    shop.run()
    site.pages["/offers"] = reply("", 500)
    code = shop.refresh(settings={"budget": 22})
    assert len(view()) == 221
    assert stale() == offers
    assert code == 3


# A page that is not requested


@pytest.mark.parametrize(
    ("options", "settings"),
    [("", {"budget": 4}), (", max_age='30d'", {})],
    ids=["budget", "max_age"],
)
def test_an_item_keeps_its_time_while_its_page_is_not_requested(shop, site, options, settings):
    body = f"""
    def parse(self, response):
        yield from response.follow_all("a.product", self.product{options})

    def product(self, response):
        yield {{**response.css_first("li").attributes, "scraped_at": time.time()}}
    """

    def times():
        return {item["sku"]: item["scraped_at"] for item in view()}

    stock = named(10)
    shop.spider(body, ignore_fields=["scraped_at"])
    site.pages["/"] = page(products=stock)
    shop.run()
    before = times()
    assert shop.refresh(settings=settings) == 0
    after = times()
    assert [sku for sku in stock if sku not in asked(site) and after[sku] != before[sku]] == []


def test_no_callback_runs_for_a_page_that_is_not_requested(project, shop, site):
    body = """
    def parse(self, response):
        with open("calls", "a") as calls:
            print(response.url, file=calls)
        yield from response.follow_all()
        yield from (dict(row.attributes) for row in response.css("li"))
    """
    stock = named(20)
    shop.spider(body)
    paginate(site, stock, 4)
    shop.run()
    project.write("calls", "")
    assert shop.refresh(settings={"budget": 4}) == 0
    assert sorted(project.lines("calls")) == sorted(map(site.url, site.hits))
    assert skus() == stock


def test_a_page_is_replayed_when_the_code_has_changed(project, shop, site):
    stock = named(20)
    site.pages["/"] = page(products=stock)
    shop.spider(WARY)
    project.crawl()
    before = sources()
    shop.spider(WARY.replace("dict(row.attributes)", "dict(row.attributes, edition=2)"))
    site.log.clear()
    project.crawl("job", "--refresh", "-s", "budget=4")
    after = sources()
    assert [item.get("edition") for item in after.values()] == [2] * 20
    assert {sku for sku in stock if after[sku]["_seen"] != before[sku]["_seen"]} == asked(site)
    assert site.hits.total() <= 4


def test_a_page_is_replayed_when_its_meta_has_changed(shop, site):
    body = """
    def parse(self, response):
        yield from response.follow_all("a", self.product, meta={"aisle": response.get("h1")})

    def product(self, response):
        yield {**response.css_first("li").attributes, "aisle": response.meta["aisle"]}
    """
    listing = page(products=named(20))
    shop.spider(body)
    site.pages["/"] = f"<h1>Lamps</h1>{listing}"
    shop.run()
    site.pages["/"] = f"<h1>Lights</h1>{listing}"
    assert shop.refresh(settings={"budget": 4}) == 0
    assert [item["aisle"] for item in view()] == ["Lights"] * 20
    assert site.hits.total() <= 4


def test_a_replay_that_loses_a_value_keeps_the_answer_and_makes_the_page_due(project, shop, site):
    body = """
    def parse(self, response):
        yield from response.follow_all("a", self.product, max_age="30d")

    def product(self, response):
        yield {"sku": response.get("li", attr="sku"), "price": response.get("li", attr="price")}
    """
    stock = named(3)
    shop.spider(body)
    site.pages["/"] = page(products=stock)
    project.crawl()
    site.pages |= {f"/p/{sku}": f"<li sku={sku} offer=2>" for sku in stock}
    shop.spider(body.replace('attr="price"', 'attr="offer"'))
    for _ in range(2):
        project.crawl("job", "--refresh")
        assert all(item["price"] for item in view())
    assert prices() == priced(stock, 2)


# Two pages with one key


def test_the_newest_visit_wins_a_key(shop, site):
    shop.spider(WARY.replace("self.product)", 'self.product, max_age="30d")'))
    site.pages["/"] = page("/sections", products=["lamp"])
    site.pages["/sections"] = page("/offers")
    site.pages["/offers"] = page(rows={"lamp": 1})
    shop.run()
    shop.price = 2
    site.pages["/offers"] = page(rows={"lamp": 2})
    assert shop.refresh() == 0
    assert "/p/lamp" not in site.hits
    assert prices() == {"lamp": 2}


def test_a_quiet_site_ends_as_a_fresh_crawl_although_two_of_its_pages_disagree(shop, site):
    stock = named(6)
    site.pages["/"] = page("/offers", products=["lamp", *stock])
    site.pages["/offers"] = page(products=["lamp-on-offer"])
    site.pages["/p/lamp-on-offer"] = page(rows={"lamp": 1})
    shop.run()
    shop.price = 2
    site.pages["/p/lamp-on-offer"] = page(rows={"lamp": 3})
    found = [prices() for _ in nights(shop, 5, most=12)]
    shop.run(fresh=True, settings={})
    assert prices() == priced(["lamp", *stock], 2)
    # For a whole turn, so that it does not just happen to be the nearer page's night.
    assert found[-4:] == [prices()] * 4


def test_a_notice_takes_none_of_the_few_items_that_a_budget_has_bought(shop, site):
    site.pages["/"] = page(products=named(20))
    shop.run(settings={"budget": 4})
    site.pages["/"] = NOTICE
    assert (shop.refresh(), len(skus())) == (HELD, 3)
