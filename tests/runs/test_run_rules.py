"""When a run is held, stale or resumed, how long it keeps what it missed, and what it says."""

import json
import re
import subprocess
from datetime import datetime, timedelta
from pathlib import Path

import pytest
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
from project import CRAWL, ROOT
from website import redirect, reply, tagged

import crawler

RECORDS = "def parse(self, response): yield from response.json()"


@pytest.fixture
def shop(project, site):
    return Shop(project, site)


# The hold


@pytest.mark.parametrize(("before", "after", "code"), [(5, 1, 0), (6, 1, 4)])
def test_a_loss_of_fewer_than_five_items_is_never_held(project, site, shop, before, after, code):
    site.pages["/"] = page(rows=priced(named(before)))
    project.run()
    site.pages["/"] = page(rows=priced(named(after)))
    assert (shop.refresh(), len(view())) == (code, before if code else after)


@pytest.mark.parametrize("nothing", [None, "", [], False, 0], ids=repr)
def test_null_empty_false_and_zero_are_no_value(project, site, shop, nothing):
    shop.spider(RECORDS)
    for price, code in [(1, 0), (nothing, 4)]:
        site.pages["/"] = json.dumps([{"sku": n, "price": price} for n in range(10)])
        project.run(refresh=True, code=code)


def test_a_field_is_checked_among_the_items_of_its_own_callback(project, site, shop):
    site.pages["/"] = page(products=named(10), rows=priced(named(100, "row")))
    body = TRUSTING.replace('("sku", "price")', '("sku", "price", "brand")')
    shop.spider(body)
    for brand, code in [("brand=Acme", 0), ("", 4)]:
        site.pages |= {f"/p/{sku}": f"<li sku={sku} price=1 {brand}>" for sku in named(10)}
        project.run(refresh=True, code=code)


@pytest.mark.parametrize(("empty", "max_drop", "code"), [(6, 0.5, 0), (7, 0.5, 4), (7, 1, 0)])
def test_a_run_is_held_if_over_a_fifth_of_its_pages_lose_their_items(
    project, site, shop, empty, max_drop, code
):
    shop.spider(WARY, {"max_drop": max_drop})
    site.pages["/"] = page(products=named(30))
    project.run()
    site.pages |= {f"/p/{sku}": NOTICE for sku in named(empty)}
    assert (shop.refresh(), len(view())) == (code, 30 if code else 30 - empty)
    assert site.hits["/p/n000"] == 2


def test_a_held_run_writes_no_output(project, site, shop):
    site.pages["/"] = page(rows=priced(named(30)))
    project.run()
    site.pages["/"] = NOTICE
    project.write("old.jsonl", "untouched\n")
    for target in ("old.jsonl", "new.csv", "-"):
        assert not project.crawl("job", "--refresh", "-o", target, code=4).stdout
    assert project.lines("old.jsonl") == ["untouched"]
    assert not Path("new.csv").exists()


# check_run

NO_RISE = """
def check_run(self, run):
    if sum(row["_change"] == "changed" for row in run.changes()) > 1:
        raise Fail("too many prices moved")
"""


def test_check_run_streams_the_run_the_last_accepted_one_and_their_difference(project, site, shop):
    check = """
def check_run(self, run):
    import json
    streams = [run.items(), run.previous(), run.changes()]
    assert all(iter(stream) is stream for stream in streams)
    with open("checked.json", "w") as file:
        json.dump([list(stream) for stream in streams], file)
"""
    shop.spider(TRUSTING + check)
    site.pages["/"] = page(rows={"same": 1, "changed": 1, "gone": 1})
    project.run()
    before = unordered(view())
    site.pages["/"] = page(rows={"same": 1, "changed": 2, "new": 1})
    project.run(refresh=True)
    items, previous, difference = map(unordered, json.loads(Path("checked.json").read_text()))
    assert (items, previous) == (unordered(view()), before)
    assert difference == unordered(view(changes=True))
    assert changes() == [(kind, kind) for kind in ("changed", "gone", "new")]


def test_a_fail_in_check_run_holds_the_run_whatever_max_drop_is(project, site, shop):
    shop.spider(TRUSTING + NO_RISE, {"max_drop": 1})
    site.pages["/"] = page(products="abc")
    project.run()
    shop.price = 2
    assert "too many prices moved" in project.crawl("job", "--refresh", code=4).stderr
    assert shop.refresh() == 4  # against the accepted run, not the held one
    assert prices() == priced("abc", 1)
    project.crawl("accept", "job")
    assert prices() == priced("abc", 2)
    assert shop.states() == ["accepted", "held", "accepted"]


def test_check_run_checks_a_reparse(project, site, shop):
    site.pages["/"] = page(products="abc")
    project.run()
    doubled = TRUSTING.replace("attr=name)", "attr=name) * (2 if name == 'price' else 1)")
    shop.spider(doubled + NO_RISE)
    assert (shop.run(reparse=True), prices()) == (4, priced("abc", 1))


def test_a_bug_in_check_run_shows_its_line_and_leaves_the_run_to_be_resumed(project, site, shop):
    check = """
def check_run(self, run):
    self.total = sum(int(item["prise"]) for item in run.items())
"""
    site.pages["/"] = page(products="abc")
    project.run()
    shop.spider(TRUSTING + check)
    shop.price = 2
    told = project.crawl("job", "--refresh", "-o", "out.jsonl", code=1).stderr
    assert "job.py" in told and 'int(item["prise"])' in told and "KeyError" in told
    assert (prices(), Path("out.jsonl").exists()) == (priced("abc", 1), False)
    assert shop.states() == ["accepted", "running"]
    shop.spider(TRUSTING + check.replace("prise", "price"))
    assert (shop.run(), prices(), site.hits) == (0, priced("abc", 2), {})
    assert shop.states() == ["accepted", "accepted"]


# ignore_fields


@pytest.mark.parametrize("item_key", ["sku", None])
def test_ignored_fields_are_stored_but_not_compared(project, site, shop, item_key):
    shop.spider(RECORDS, item_key=item_key, ignore_fields=["views"])
    for views in (10, 20):
        site.pages["/"] = json.dumps([{"sku": "a", "price": 1, "views": views}])
        project.run(refresh=True)
    assert (changes(), view()) == ([], [{"sku": "a", "price": 1, "views": 20}])
    assert (len(view(history=True)), sources()["a"]["_run"]) == (1, 1)
    site.pages["/"] = json.dumps([{"sku": "a", "price": 2, "views": 30}])
    project.run(refresh=True)
    [row] = view(changes=True)
    assert (row["views"], row["_before"]) == (30, {"price": 1})


def test_the_loss_of_an_ignored_field_holds_no_run(project, site, shop):
    shop.spider(RECORDS, ignore_fields=["views"])
    for views in (10, None):
        site.pages["/"] = json.dumps([{"sku": sku, "views": views} for sku in named(30)])
        project.run(refresh=True)
    assert [item["views"] for item in view()] == [None] * 30


def test_an_ignored_field_does_not_make_a_row_of_nulls_an_item(project, site, shop):
    body = "def parse(self, response): yield {'name': response.get('b'), 'at': time.time()}"
    shop.spider(body, item_key=None, ignore_fields=["at"])
    site.pages["/"] = "<b>Pot</b>"
    project.run()
    site.pages["/"] = NOTICE
    assert (shop.refresh(), [item["name"] for item in view()]) == (5, ["Pot"])


# --with-source


def test_with_source_says_where_and_when_each_item_was_seen(project, site, shop):
    site.pages["/"] = page(products=["same", "changed", "failed", "moved"])
    site.pages |= {"/p/same": tagged(page(rows={"same": 1})), "/p/moved": redirect("/p/target")}
    project.run()
    shop.price, site.pages["/p/failed"] = 2, BROKEN
    shop.refresh()
    rows = project.items("--with-source")
    assert rows == view(with_source=True)
    assert {frozenset(item) for item in view()} == {frozenset(["sku", "price"])}
    assert {frozenset(row) for row in rows} == {
        frozenset(["sku", "price", "_url", "_seen", "_stale", "_run"])
    }
    runs, moment = project.runs(), datetime.fromisoformat

    def seen_in(row):
        seen = moment(row["_seen"])
        assert seen.utcoffset() == timedelta(0)
        return [r["run"] for r in runs if moment(r["started"]) <= seen <= moment(r["ended"])]

    assert {row["_url"]: (seen_in(row), row["_stale"], row["_run"]) for row in rows} == {
        site.url("/p/same"): ([2], False, 1),
        site.url("/p/changed"): ([2], False, 2),
        site.url("/p/failed"): ([1], True, 1),
        site.url("/p/target"): ([2], False, 2),
    }
    shop.run(reparse=True)
    assert unordered(view(with_source=True)) == unordered(rows)


def test_a_version_keeps_its_run_when_it_moves_to_another_page(project, site, shop):
    for path in ("/1", "/2"):
        site.pages = {"/": page(path), path: page(rows={"a": 1})}
        project.run(refresh=True)
        assert (sources()["a"]["_url"], sources()["a"]["_run"]) == (site.url(path), 1)


def test_the_result_of_a_task_has_no_url():
    crawler.run_tasks(lambda task: {"sku": task.key}, {"a": 1}, job="job")
    source = sources()["a"]
    assert (source["_url"], source["_stale"], source["_run"]) == (None, False, 1)


# max_stale


@pytest.mark.parametrize(
    ("failing", "settings", "code"),
    [
        (2, {}, 3),
        (3, {}, 5),
        (5, {"max_stale": 0.5}, 3),
        (1, {"max_stale": 0}, 5),
        (0, {"max_stale": 0}, 0),
        (10, {"max_stale": 1}, 3),
    ],
)
def test_max_stale(project, site, shop, failing, settings, code):
    shop.spider(settings=settings)
    site.pages["/"] = page(products=named(10))
    project.run()
    site.pages |= {f"/p/{sku}": BROKEN for sku in named(failing)}
    summary = project.run(refresh=True, code=code)
    assert (summary.stale, stale(), skus()) == (failing, named(failing), named(10))


def test_a_stale_run_is_accepted_and_delivered(project, site, shop):
    site.pages["/"] = page(products="ab")
    project.run()
    shop.price, site.pages["/p/b"] = 2, BROKEN
    assert "stale" in project.crawl("job", "--refresh", "-o", "out.jsonl", code=5).stderr
    assert prices() == {"a": 2, "b": 1}
    assert [*map(json.loads, project.lines("out.jsonl"))] == view()
    assert shop.states() == ["accepted", "accepted"]


def test_a_run_that_is_both_held_and_stale_exits_4(project, site, shop):
    site.pages["/"] = page(products=named(30))
    project.run()
    site.pages = {"/": page(products=named(4)), "/p/n000": BROKEN, "/p/n001": BROKEN}
    assert shop.refresh() == 4


def test_the_unlinked_items_of_an_archive_are_never_stale(project, site, shop):
    shop.spider(settings={"unlinked": "keep"})
    site.pages["/"] = page(products="abc")
    project.run()
    site.pages["/"] = page(products="a")
    for _ in range(4):
        assert (shop.refresh(), skus(), stale()) == (0, [*"abc"], [])


# Settings for one run


def test_max_stale_on_the_command_line_holds_for_that_run_alone(project, site, shop):
    site.pages["/"] = page(products="ab")
    project.run()
    site.pages["/p/b"] = BROKEN
    project.crawl("job", "--refresh", "-s", "max_stale=1", "-s", "user_agent=Mine/1", code=3)
    project.crawl("job", "--refresh", code=5)
    assert site.last("/").headers["user-agent"] == "Mine/1"


@pytest.mark.parametrize("resume", [["job"], ["job", "--refresh"]], ids=" ".join)
def test_max_drop_and_max_stale_outlast_a_kill_of_their_run(project, site, shop, resume):
    site.pages = {"/": page("/2"), "/2": page(products="ab", rows=priced(named(60)))}
    project.run()
    site.pages |= {"/2": page(products="ab", rows=priced(named(1))), "/p/b": BROKEN}
    shop.kill_at("/2", "job", "--refresh", "-s", "max_drop=1", "-s", "max_stale=1")
    project.crawl(*resume, code=3)
    assert (skus(), stale()) == (["a", "b", "n000"], ["b"])
    project.crawl("job", "--refresh", code=5)


def test_max_drop_does_not_pass_from_an_abandoned_refresh_to_the_next(project, site, shop):
    site.pages = {"/": page("/2"), "/2": page(rows=priced(named(30)))}
    project.run()
    project.crawl("job", "--refresh", "--limit", 1, "-s", "max_drop=1")
    site.pages["/2"] = NOTICE
    shop.later(hours=24).crawl("job", "--refresh", code=4)


# resume_within


@pytest.fixture
def unfinished(project, site, shop):
    """A refresh has read the first of three pages, at price 2. Since then the price is 3."""

    def set_prices(price):
        site.pages["/"] = page("/2", rows={"a": price})
        site.pages |= {"/2": page("/3", rows={"b": price}), "/3": page(rows={"c": price})}

    set_prices(1)
    project.run()
    set_prices(2)
    project.crawl("job", "--refresh", "--limit", 1)
    set_prices(3)


@pytest.mark.parametrize(
    ("hours", "words", "resumes"),
    [
        (5.9, "--refresh", True),
        (6.1, "--refresh", False),
        (47, "--refresh -s resume_within=2d", True),
        (1, "--refresh -s resume_within=30m", False),
        (0, "--refresh -s resume_within=0", False),
        (1000, "", True),
    ],
)
def test_resume_within(shop, unfinished, hours, words, resumes):
    shop.later(hours).crawl("job", *words.split())
    assert prices() == {"a": 2 if resumes else 3, "b": 3, "c": 3}


def test_resume_within_counts_from_the_last_progress(shop, unfinished):
    shop.later(hours=5).crawl("job", "--refresh", "--limit", 1)
    shop.later(hours=10).crawl("job", "--refresh")
    assert prices() == {"a": 2, "b": 3, "c": 3}


def test_a_page_that_fails_keeps_no_answer_of_an_abandoned_refresh(site, shop, unfinished):
    site.pages["/"] = BROKEN
    shop.later(hours=24).crawl("job", "--refresh", code=5)
    assert prices() == priced("abc", 1)


def test_resume_within_must_be_a_duration(project, shop):
    line = project.refusal("job", "-s", "resume_within=soon")
    assert "resume_within" in line and "soon" in line


# Three misses


@pytest.fixture(params=["page", "key"])
def listed(request, project, site, shop):
    """Lists or delists `x`, which has a page or is a row. `/2`, which led to `y`, now fails."""

    def set_listed(is_listed):
        extra = ["x"] if is_listed else []
        products, rows = (extra, []) if request.param == "page" else ([], extra)
        site.pages["/"] = page("/2", products=products, rows=priced(named(30) + rows))

    set_listed(True)
    site.pages["/2"] = page(products="y")
    project.run()
    site.pages["/2"] = BROKEN
    return set_listed


def test_what_a_run_in_doubt_misses_stays_until_its_third_miss(shop, listed):
    listed(False)
    for kept, gone in [("xy", ""), ("xy", ""), ("y", "x"), ("y", "")]:
        assert (shop.refresh(), skus()) == (3, [*named(30), *kept])
        assert (stale(), changes()) == ([*kept], [(sku, "gone") for sku in gone])


def test_misses_count_only_in_a_row(shop, listed):
    for is_listed in (False, False, True, False, False):
        listed(is_listed)
        shop.refresh()
        assert "x" in skus()
    shop.refresh()
    assert "x" not in skus()


def test_a_retry_a_reparse_and_a_held_refresh_are_no_misses(project, site, shop, listed):
    listed(False)
    assert (shop.refresh(), shop.run(reparse=True)) == (3, 3)
    project.crawl("retry", "job")
    assert (shop.run(), "x" in skus()) == (3, True)
    site.pages["/"] = site.pages["/"].replace('price="1"', 'price=""')
    assert shop.refresh() == 4
    listed(False)
    assert (shop.refresh(), "x" in skus()) == (3, True)
    assert (shop.refresh(), "x" in skus()) == (3, False)


@pytest.mark.parametrize("answer", [page(products="y"), reply("", 404)], ids=["answer", "404"])
def test_what_was_missed_goes_as_soon_as_the_doubt_does(site, shop, listed, answer):
    listed(False)
    shop.refresh()
    assert "x" in skus()
    site.pages["/2"] = answer
    shop.refresh()
    assert ("x" in skus(), stale()) == (False, [])


def test_a_listing_that_has_never_answered_casts_doubt_only_while_items_are_missing(
    project, site, shop
):
    site.pages["/"] = page(products=[*named(10), "x"])
    project.run()
    site.pages = {"/": page("/new", products=named(10)), "/new": BROKEN}
    assert [(shop.refresh(), "x" in skus())[1] for _ in range(3)] == [True, True, False]
    site.pages["/"] = page("/new", products=named(9))
    assert (shop.refresh(), skus()) == (3, named(9))


# An accepted run never changes


def test_a_retry_and_a_reparse_each_make_the_next_run(project, site, shop):
    site.pages["/"] = page(products="abcdef")
    project.run()
    shop.price, site.pages["/p/a"] = 2, BROKEN
    project.run(refresh=True, code=3)
    runs = project.runs()

    del site.pages["/p/a"]
    project.crawl("retry", "job")
    project.run()
    assert changes() == changes(since=2) == [("a", "changed")]
    *earlier, third = project.runs()
    assert (earlier, third["run"], third["state"]) == (runs, 3, "accepted")

    shop.spider(TRUSTING + "def process_item(self, item): return item | {'shop': 'Pots'}")
    assert project.run(reparse=True).run == 4
    assert [row["_before"] for row in view(changes=True)] == [{"shop": None}] * 6
    assert project.runs()[:3] == [*runs, third]
    versions = [(row["price"], row.get("shop")) for row in view(history=True) if row["sku"] == "a"]
    assert sorted(versions, key=str) == [("1", None), ("2", "Pots"), ("2", None)]


def test_a_command_with_nothing_to_do_makes_no_run(project, site, shop):
    site.pages = {"/": page(products="ab"), "/p/b": BROKEN}
    project.run(code=3)
    runs = project.runs()
    assert (shop.run(), site.hits, project.runs()) == (3, {}, runs)


def test_finishing_what_a_refresh_left_is_hidden_until_it_ends(project, site, shop):
    site.pages["/"] = page(products="abcd")
    project.run()
    site.pages |= {f"/p/{sku}": BROKEN for sku in "abcd"}
    shop.refresh()
    shop.price, site.pages = 2, {"/": site.pages["/"]}
    project.crawl("retry", "job")
    shop.run(limit=2)
    assert (site.hits.total(), prices()) == (2, priced("abcd", 1))
    assert shop.states() == ["accepted", "accepted", "running"]
    assert (shop.run(), prices()) == (0, priced("abcd", 2))


def test_finishing_a_first_crawl_is_readable_as_it_goes(project, site, shop):
    site.pages = {"/": page(products="abcde")} | {f"/p/{sku}": BROKEN for sku in "bcde"}
    project.run(code=3)
    [first] = project.runs()
    site.pages = {"/": site.pages["/"]}
    project.crawl("retry", "job")
    shop.run(limit=2)
    assert len(view()) == 3
    project.run()
    assert changes() == [(sku, "new") for sku in "bcde"]
    assert project.runs()[:-1] == [first]


def test_the_manuals_cron_line_prints_only_for_a_dead_shop(project, site):
    manual = (ROOT / "docs/guide/scheduling.md").read_text()
    [line] = re.findall(r"^0 5 \* \* \* cd \S+ && (.*)", manual, re.M)
    line = line.replace(".venv/bin/crawl books", f"{CRAWL} job")
    Shop(project, site).spider(settings={"outage_patience": 0.3})
    site.pages["/"] = page(products=named(10))

    def mail():
        ran = subprocess.run(line, shell=True, capture_output=True, text=True, timeout=100)
        return ran.stdout + ran.stderr

    assert mail() == ""
    site.pages["/p/n003"] = BROKEN
    assert mail() == ""
    site.pages["/"] = BROKEN
    assert "Stale: 10 of 10 items" in mail()


def test_a_reparse_gives_a_kept_page_no_meta_from_a_run_that_was_not_accepted(project, site):
    body = """
def parse(self, response):
    yield from response.follow_all("a.more", meta={"price": response.get("li", attr="price")})
    if "price" in response.meta:
        yield {"sku": "a", "price": response.meta["price"]}
"""
    shop = Shop(project, site)
    shop.spider(body, settings={"max_stale": 1})
    site.pages |= {"/": page("/a", rows={"a": 1}), "/a": "a"}
    shop.run()
    site.pages["/"] = page("/a", rows={"a": 2})
    shop.refresh(limit=1)
    site.pages["/"] = BROKEN
    shop.refresh(settings={"resume_within": 0})
    shop.run(reparse=True)
    assert prices() == {"a": 1}


def test_an_errbacks_item_replaces_a_redirect_that_an_abandoned_run_saw_end(project, site):
    body = """
def start(self):
    yield from (Request(self.start_urls[0] + name, errback=self.lost) for name in "ab")
def parse(self, response):
    yield {"sku": response.url[-1]}
def lost(self, failure):
    yield {"sku": "lost"}
"""
    shop = Shop(project, site)
    shop.spider(body, settings={"concurrency": 1})
    site.pages |= {"/a": redirect("/c"), "/b": "b", "/c": "c"}
    shop.run()
    site.pages["/a"] = "a"
    shop.refresh(limit=1)
    assert "/a" in site.hits
    site.pages["/a"] = BROKEN
    shop.refresh(settings={"resume_within": 0})
    assert set(skus()) == {"b", "lost"}


def test_a_redirects_target_goes_with_a_source_that_an_abandoned_run_saw_answer(shop, site):
    shop.spider(settings={"concurrency": 1, "unlinked": "keep"})
    site.pages |= {"/": page(products="ab"), "/p/a": redirect("/p/c")}
    shop.run()
    site.pages["/p/a"] = page(rows={"a": 1})
    shop.refresh(limit=2)
    assert "/p/a" in site.hits
    site.pages["/p/a"] = reply("", 410)
    shop.refresh(settings={"resume_within": 0})
    assert skus() == ["b"]


@pytest.mark.parametrize(("missing", "left"), [("/p/c", ["b"]), ("/p/a", ["b", "c"])])
def test_only_its_own_404_ends_a_page_that_a_failed_listing_led_to(shop, site, missing, left):
    site.pages |= {"/": page("/2", products="ab"), "/2": page(products="c")}
    site.pages["/p/a"] = redirect("/p/c")
    shop.run()
    site.pages |= {"/2": BROKEN, missing: reply("", 404)}
    shop.refresh()
    assert skus() == left
