"""Nights on which the site, the spider or the machine misbehaves, and what readers get of them."""

import contextlib
import json
import random
import shutil
import sqlite3
from pathlib import Path

import pytest
import sqlalchemy as sa
from nights import (
    BROKEN,
    NOTICE,
    TRUSTING,
    WARY,
    Shop,
    changes,
    named,
    page,
    priced,
    prices,
    skus,
    sources,
    stale,
    unordered,
    view,
)
from website import Raw, in_turn, links, redirect, reply, slowly


@pytest.fixture
def shop(project, site):
    return Shop(project, site)


# Old data says so


def test_a_start_page_that_fails_each_night_exits_5_and_every_item_is_stale(project, site, shop):
    site.pages["/"] = good = page(products=named(10))
    project.run()
    site.pages["/"], seen = BROKEN, []
    for _ in range(3):
        project.crawl("job", "--refresh", code=5)
        assert (prices(), stale(), changes()) == (priced(named(10)), named(10), [])
        seen.append({sku: item["_seen"] for sku, item in sources().items()})
    assert seen[0] == seen[1] == seen[2]
    first, *failed = project.runs()
    assert (first["stale"], first["stale_since"]) == (0, None)
    assert [(run["state"], run["stale"]) for run in failed] == [("accepted", 10)] * 3
    assert failed[0]["stale_since"] == failed[2]["stale_since"] is not None
    site.pages["/"] = good
    assert (shop.refresh(), stale()) == (0, [])


def test_a_refresh_that_was_killed_a_day_ago_is_not_resumed(project, site, shop):
    def open_on(day, price):
        cursor = f"/?cursor={day}"
        site.pages["/"] = page(cursor, rows=priced("abc", price))
        site.pages[cursor] = page(rows=priced("de", price))

    open_on("sunday", 1)
    project.run()
    open_on("monday", 2)
    shop.kill_at("/?cursor=monday", "job", "--refresh")
    open_on("tuesday", 3)
    shop.later(hours=24).crawl("job", "--refresh")
    assert prices() == priced("abcde", 3)
    assert site.hits == {"/": 1, "/?cursor=tuesday": 1}
    assert [row["_before"] for row in view(changes=True)] == [{"price": "1"}] * 5
    assert [(run["run"], run["state"]) for run in project.runs()] == [
        (1, "accepted"),
        (2, "accepted"),
    ]


def test_the_refresh_after_a_failed_delivery_is_a_new_run(project, site, shop):
    command = ("job", "--refresh", "-o", "out/prices.jsonl")
    site.pages["/"] = page(rows={"a": 1})
    project.run()
    Path("out").mkdir()
    site.pages["/"] = lambda hit: shutil.rmtree("out") or page(rows={"a": 2})
    assert project.crawl(*command, code=None).returncode in (1, 2)
    assert prices() == {"a": 2}
    Path("out").mkdir()
    site.pages["/"] = page(rows={"a": 3})
    project.crawl(*command)
    assert [*map(json.loads, project.lines("out/prices.jsonl"))] == [{"sku": "a", "price": "3"}]
    assert shop.states() == ["accepted"] * 3


def test_a_helper_that_is_edited_in_mid_refresh_leaves_no_item_of_the_old_code(project, site):
    spider = f"""
    from crawler import Spider
    from labels import label

    class Job(Spider):
        name = "job"
        start_urls = [{site.url("/0")!r}]
        settings = {{"delay": 0}}

        def parse(self, response):
            yield {{"url": response.url, "label": label()}}
            yield from response.follow_all()
    """
    site.tree(31)
    project.write("spiders/job.py", spider)
    project.write("labels.py", "def label(): return 'old'")
    project.crawl()
    project.crawl("job", "--refresh", "--limit", 10)
    project.write("labels.py", "def label(): return 'edited'")
    project.crawl("job", "--refresh")
    assert [item["label"] for item in view()] == ["edited"] * 31


# What stays, and what goes


@pytest.mark.parametrize("where", ["own-pages", "listings"])
def test_nothing_is_gone_when_one_of_five_shuffled_listings_fails(project, site, shop, where):
    everything, paths = named(60), [f"/{n}" for n in range(1, 6)]

    def shuffle(night):
        order = random.Random(night).sample(everything, len(everything))
        shares = {path: sorted(order[n::5]) for n, path in enumerate(paths)}
        for path, share in shares.items():
            site.pages[path] = (
                page(rows=priced(share)) if where == "listings" else page(products=share)
            )
        return shares

    site.pages["/"] = page(*paths)
    shuffle(night=1)
    project.run()
    hidden = shuffle(night=2)["/4"]
    site.pages["/4"] = BROKEN
    project.run(refresh=True, code=3)
    assert (changes(), skus()) == ([], everything)
    assert stale() == hidden
    shuffle(night=3)
    project.run(refresh=True)
    assert (changes(), stale()) == ([], [])


def test_a_new_product_that_fails_keeps_no_delisted_one(project, site, shop):
    listing = lambda names: page(products=names).replace("/p/", "/product?sku=")
    site.pages = {f"/product?sku={sku}": page(rows={sku: 1}) for sku in "abcdefgh"}
    site.pages["/"] = listing("abcdefgh")
    project.run()
    site.pages |= {"/": listing([*"abcde", "new"]), "/product?sku=new": BROKEN}
    for expected in ([(sku, "gone") for sku in "fgh"], []):
        project.run(refresh=True, code=3)
        assert (skus(), changes()) == ([*"abcde"], expected)


@pytest.mark.parametrize("reparse", [False, True], ids=["plain", "reparsed"])
def test_a_reparse_does_not_alter_what_a_later_retry_gives(project, site, shop, reparse):
    body = TRUSTING.replace("dict(row.attributes)", "Task(*row.attributes.values())")
    body += "def process(self, task): return {'sku': task.key, 'price': task.payload}"
    shop.spider(body, stages=("process",))
    site.pages["/"] = page("/2", products=named(15))
    site.pages["/2"] = page(products=["listed", "delisted"], rows={"task": 1})
    project.run()
    site.pages["/2"] = BROKEN
    project.run(refresh=True, code=3)
    if reparse:
        project.run(reparse=True, code=3)
        assert prices() == priced([*named(15), "listed", "delisted", "task"])
    site.pages["/2"] = page(products=["listed"], rows={"task": 2})
    project.crawl("retry", "job")
    project.run()
    assert prices() == priced([*named(15), "listed"]) | {"task": 2}


def test_products_that_moved_under_the_first_release_stay_when_their_new_page_fails(
    project, site, shop, released
):
    site.pages = {"/": page("/2", products="abcd"), "/2": page(products="ef")}
    released.crawl()
    site.pages = {"/": page("/2", products="ab"), "/2": page(products="cdef")}
    released.crawl("job", "--refresh")
    site.pages["/2"] = BROKEN
    for _ in range(2):
        code = shop.refresh()
        assert (skus(), changes()) == ([*"abcdef"], [])
        assert (code, stale()) == (5, [*"cdef"])


@contextlib.contextmanager
def sqlite_steps():
    """Gives a list that grows with each hundred instructions that SQLite runs."""
    steps = []

    def count(connection, _):
        connection.set_progress_handler(lambda: steps.append(None), 100)

    sa.event.listen(sa.Engine, "connect", count)
    try:
        yield steps
    finally:
        sa.event.remove(sa.Engine, "connect", count)


def test_keeping_the_pages_of_a_failed_listing_takes_linear_work(project, site, shop):
    def cost(size):
        paths = ["/", *(f"/{n}" for n in range(1, size))]
        for n, path in enumerate(paths):
            site.pages[path] = page(*paths[n + 1 : n + 2], products=named(3, f"{n}-"))
        project.run(fresh=True)
        site.pages["/"] = BROKEN
        with sqlite_steps() as steps:
            shop.refresh()
        assert len(view()) == 3 * size
        return len(steps)

    small, large = cost(25), cost(100)
    assert 0 < large < 6 * small  # linear is 4 times, and quadratic 16


# Redirects and errbacks


def test_the_target_of_an_old_redirect_keeps_its_pages_when_it_fails(project, site, shop):
    site.pages = {"/": page("/shoes"), "/shoes": redirect("/shoes/")}
    site.pages["/shoes/"] = page(products="abc")
    project.run()
    site.pages |= {"/": page("/shoes/"), "/shoes/": BROKEN}
    for _ in range(3):  # doubt alone would keep them for two
        code = shop.refresh()
        assert (skus(), changes()) == ([*"abc"], [])
        assert (code, stale()) == (5, [*"abc"])


def test_a_reparse_does_not_erase_the_failure_of_a_redirects_target(project, site, shop):
    site.pages = {"/": page("/shoes/", products=named(15)), "/shoes": redirect("/shoes/")}
    site.pages["/shoes/"] = page("/shoes", products="abc")  # it links to itself by the redirect
    project.run()
    site.pages["/shoes/"] = Raw([])
    steps = ["refresh", "reparse", "refresh", "refresh"]
    assert [(shop.run(**{step: True}), len(view())) for step in steps] == [(3, 18)] * 4
    assert stale() == [*"abc"]


def test_input_rows_that_redirect_to_one_page_each_have_their_own_history(project, site):
    roads = [["/a"], ["/b", "/b2"], ["/c", "/c2", "/c3"]]
    for road in roads:
        site.pages |= dict(zip(road, map(redirect, [*road[1:], "/end"]), strict=True))
    site.pages["/end"] = "the end"
    body = """
    def parse(self, response):
        yield {"hops": [hop.url for hop in response.history], "for": response.meta["label"]}
    """
    project.spider(body=body)
    project.write("in.csv", "url,label\n" + "".join(f"{site.url(r[0])},{r[0]}\n" for r in roads))
    for options in ({}, {"refresh": True}, {"reparse": True}):
        project.run(input="in.csv", **options)
        rows = view(with_input=True)
        assert [row["hops"] for row in rows] == [[*map(site.url, road)] for road in roads]
        assert [row["for"] for row in rows] == ["/a", "/b", "/c"]
        assert len(view()) == 1


HANDLED = TRUSTING.replace("self.product)", "self.product, errback=self.failed)")
HANDLED += """
def failed(self, failure):
    yield {"sku": failure.request.url.rpartition("/")[2], "status": failure.status}
"""


@pytest.mark.parametrize("failing", ["/p/old", "/p/new"], ids=["source", "target"])
def test_an_errbacks_item_replaces_that_of_the_page_it_redirected_to(project, site, shop, failing):
    shop.spider(HANDLED)
    site.pages = {"/": page(products=["a", "old"]), "/p/old": redirect("/p/new")}
    project.run()
    assert skus() == ["a", "new"]
    site.pages[failing] = BROKEN
    project.run(refresh=True)
    project.run(job="fresh")
    assert skus() == ["a", "old"]
    assert unordered(view()) == unordered(view("fresh"))


@pytest.mark.parametrize("status", [404, 500])
def test_a_reparse_runs_a_new_errback_on_a_stored_failure(project, site, shop, status):
    site.pages = {"/": page(products="ab"), "/p/b": reply("", status)}
    shop.run()
    shop.spider(HANDLED)
    code = shop.run(reparse=True)
    assert {"sku": "b", "status": status} in view()
    assert (code, site.log) == (0, [])
    project.run(job="fresh")
    assert unordered(view()) == unordered(view("fresh"))


# One key on several pages


def test_the_nearer_page_wins_a_key_when_two_swap_depths(project, site, shop):
    site.pages = {"/1": page(rows={"a": 1}), "/2": page(rows={"a": 2})}
    for near, far in [(1, 2), (2, 1), (1, 2)]:
        site.pages |= {"/": page(f"/{near}", "/on"), "/on": page(f"/{far}")}
        project.run(refresh=True)
        assert prices() == {"a": near}


def test_a_key_outlasts_a_rival_that_comes_and_goes_while_its_page_fails(project, site, shop):
    site.pages["/"] = page("/1", "/2", rows=priced(named(10)))
    winner, rival, other = page(rows={"a": 1}), page(rows={"a": 2, "b": 1}), page(rows={"b": 1})
    nights = [(winner, other, 1), (BROKEN, rival, 2), (BROKEN, other, 2), (winner, rival, 1)]
    for first, second, price in nights:
        site.pages |= {"/1": first, "/2": second}
        project.run(refresh=True, code=3 if first == BROKEN else 0)
        assert prices() == priced(named(10)) | {"a": price, "b": 1}


COPIES = """
def parse(self, response):
    yield from response.follow_all()
    if response.text == "copy":
        yield {"url": response.url, "text": response.text}
"""


@pytest.mark.parametrize(
    "identity",
    ["item_key = 'text'", "def item_content(self, item): return item['text']"],
    ids=["item_key", "item_content"],
)
def test_the_lowest_url_wins_among_copies_whichever_answers_first(project, site, identity):
    project.spider(site.url(), body=COPIES + identity)
    pages = {"/": links("/1", "/2"), "/1": links("/b"), "/2": links("/a")}
    pages |= {"/a": "copy", "/b": "copy"}
    for late, how in [("/2", "fresh"), ("/1", "refresh"), ("/1", "fresh"), ("/2", "refresh")]:
        site.pages = pages | {late: slowly(0.2, pages[late])}
        project.run(**{how: True})
        assert project.urls() == [site.url("/a")]


def test_a_page_is_as_near_as_its_shortest_road_although_that_is_the_slowest(project, site, shop):
    site.pages = {"/": page("/short", "/long"), "/short": slowly(0.4, page("/z"))}
    site.pages |= {"/long": page("/longer"), "/longer": page("/a", "/z")}
    site.pages |= {"/a": page(rows={"key": 3}), "/z": page(rows={"key": 2})}
    project.run()
    assert prices() == {"key": 2}


# Notices with status 200


def test_products_behind_a_ban_notice_stay_and_the_run_exits_5(project, site, shop):
    everything = named(40)
    site.pages["/"] = listing = page(products=everything)
    project.run()
    for night in range(3):
        banned = sorted(random.Random(night).sample(everything, 16))
        site.pages = {"/": listing} | {f"/p/{sku}": "<h1>You are banned" for sku in banned}
        code = shop.refresh()
        assert (skus(), changes()) == (everything, [])
        assert (code, stale()) == (5, banned)
    errors = [failure["error"] for failure in project.failed()]
    assert len(errors) == 16
    assert all("Gone" in error and "Blocked" in error for error in errors)


@pytest.mark.parametrize(
    ("body", "path"),
    [(WARY, "/p/a"), (TRUSTING, "/p/a"), (WARY, "/2")],
    ids=["no-item", "null-item", "no-links"],
)
def test_a_notice_on_one_visit_changes_nothing(project, site, shop, body, path):
    shop.spider(body)
    site.pages = {"/": page("/2", products="bc"), "/2": page(products="a")}
    site.pages["/p/a"] = page(rows={"a": 1})
    project.run()
    site.pages[path] = in_turn(NOTICE, site.pages[path])
    for requests in (2, 1):
        assert (shop.refresh(), changes()) == (0, [])
        assert (site.hits[path], stale()) == (requests, [])


# The hold


def test_a_retry_that_meets_a_notice_is_held(project, site, shop):
    site.pages["/"] = page(rows=priced(named(60)))
    project.run()
    site.pages["/"] = BROKEN
    shop.refresh()
    project.crawl("retry", "job")
    site.pages["/"] = NOTICE
    assert (shop.run(), len(view())) == (4, 60)
    assert shop.states() == ["accepted", "accepted", "held"]


def test_a_reparse_with_a_broken_selector_is_held_and_spares_the_history(project, site, shop):
    site.pages["/"] = page(products=named(20))
    project.run()
    shop.price = 2
    project.run(refresh=True)
    history = unordered(view(history=True))
    shop.spider(TRUSTING.replace("a.product", "a.prodcut"))
    assert (shop.run(reparse=True), prices()) == (4, priced(named(20), 2))
    assert unordered(view(history=True)) == history
    assert shop.states() == ["accepted", "accepted", "held"]
    shop.spider()
    assert (shop.run(reparse=True), site.log) == (0, [])
    assert unordered(view(history=True)) == history
    assert shop.states() == ["accepted"] * 3


def test_a_flag_that_turns_false_for_every_item_is_held(project, site, shop):
    body = """
    def parse(self, response):
        for row in response.css("li"):
            yield {"sku": row.attributes["id"], "in_stock": bool(row.css(".in-stock"))}
    """
    shop.spider(body)
    listing = "".join(f"<li id={sku}><b class=in-stock></b></li>" for sku in named(50))
    site.pages["/"] = listing
    project.run()
    site.pages["/"] = listing.replace("in-stock", "available")
    assert "in_stock" in project.crawl("job", "--refresh", code=4).stderr
    assert [item["in_stock"] for item in view()] == [True] * 50


def test_a_maintenance_page_on_a_small_site_is_held_and_no_file_is_deleted(project, site):
    paths = [f"/{n}" for n in range(15)]
    site.pages = {path: f"<h1>Chapter {path}</h1><p>Its text." for path in paths}
    site.pages["/"] = f"<h1>Contents</h1><p>The chapters.</p>{links(*paths)}"
    corpus = lambda: {path: path.read_text() for path in Path("corpus").rglob("*.md")}
    project.crawl("site", "-a", f"url={site.url()}", "-s", "delay=0", "-o", "corpus/")
    before = corpus()
    assert len(before) == 16
    site.pages = dict.fromkeys(site.pages, "<h1>Maintenance</h1><p>We will be back soon.")
    code = project.crawl("site", "--refresh", "-o", "corpus/", code=None).returncode
    assert (code, len(corpus())) == (4, 16)
    assert corpus() == before


def test_the_end_of_a_sale_is_accepted(project, site, shop):
    shop.spider("def parse(self, response): yield from response.json()")
    for badges in (25, 10):
        records = [{"sku": n, "badge": "Sale" if n < badges else None} for n in range(200)]
        site.pages["/"] = json.dumps(records)
        project.run(refresh=True)
        assert sum(item["badge"] == "Sale" for item in view()) == badges


def test_max_drop_given_once_does_not_let_a_later_night_empty_the_table(project, site, shop):
    def deliver(count, *words):
        site.pages["/"] = page(rows=priced(named(count)))
        command = ("job", "--refresh", "-o", "sqlite:///shop.db", "--table", "pots", *words)
        code = project.crawl(*command, code=None).returncode
        with contextlib.closing(sqlite3.connect("shop.db")) as database:
            return code, *database.execute("SELECT count(*) FROM pots").fetchone()

    assert deliver(100) == (0, 100)
    assert deliver(30, "-s", "max_drop=1") == (0, 30)
    assert deliver(0) == (4, 30)


# Downloads

FILES = """
def parse(self, response):
    yield from (dict(row.attributes) for row in response.css("li"))
    yield from (Download(response.urljoin(href)) for href in response.get_all("a", attr="href"))
"""


def downloads():
    return {item["url"].rpartition("/")[2]: Path(item["path"]) for item in view() if "path" in item}


def test_a_held_refresh_replaces_no_file_until_it_is_accepted(project, site, shop):
    shop.spider(FILES)
    site.pages = {"/": links("/a.txt") + page(rows=priced(named(30))), "/a.txt": "good"}
    project.run()
    [path] = downloads().values()
    site.pages = {"/": links("/a.txt"), "/a.txt": NOTICE}
    project.run(refresh=True, code=4)
    assert (path.read_text(), downloads()) == ("good", {"a.txt": path})
    project.crawl("accept", "job")
    assert (path.read_text(), downloads()) == (NOTICE, {"a.txt": path})


def test_the_file_of_a_held_refresh_does_not_arrive_with_the_next_run(project, site, shop):
    shop.spider(FILES)
    listing = links("/a.txt") + page(rows=priced(named(30)))
    nights = [(listing, "good", 0), (links("/a.txt"), NOTICE, 4), (listing, BROKEN, 3)]
    for first, second, code in nights:
        site.pages = {"/": first, "/a.txt": second}
        project.run(refresh=True, code=code)
    assert downloads()["a.txt"].read_text() == "good"


def test_prune_removes_the_files_of_the_gone_items_that_it_forgets(project, site, shop):
    shop.spider(FILES)
    site.pages = {"/": links("/kept.txt", "/gone.txt"), "/kept.txt": "kept", "/gone.txt": "gone"}
    project.run()
    paths = [downloads()["kept.txt"], downloads()["gone.txt"]]
    paths.append(project.write("downloads/mine.txt", "not the job's"))
    site.pages["/"] = links("/kept.txt")
    for _ in range(2):
        project.run(refresh=True)
    for keep, expected in [(3, [True, True, True]), (1, [True, False, True])]:
        project.crawl("prune", "job", "--keep", keep)
        assert [path.exists() for path in paths] == expected
