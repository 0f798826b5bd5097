"""A refresh equals a fresh crawl, history is kept, and a bad run is held."""

import contextlib
import csv
import gzip
import json
import os
import sqlite3
import threading
from datetime import datetime, timedelta
from pathlib import Path

import openpyxl
import pytest
from project import wait_until
from website import links, reply, slowly, tagged

import crawler

SHOP = """
def parse(self, response):
    for link in response.css("a"):
        url, price = response.urljoin(link.attributes["href"]), link.attributes.get("title")
        yield Request(url, self.product, meta={"price": price}) if price else Request(url)

def product(self, response):
    if response.css("#captcha"):
        raise ValueError("a captcha")
    sku = response.url.rpartition("/")[2].partition("?")[0]
    yield {"sku": sku, "name": response.get("h1"), "price": response.meta["price"]}
"""
RECORDS = """
def parse(self, response):
    yield from response.json()
"""
FORBIDDEN = reply("", 403)
THIRTY = {f"n{n:02}": 1 for n in range(30)}
either_way = pytest.mark.parametrize("keep", [True, False], ids=["responses", "no-responses"])


def listing(*more, **prices):
    """Links to the listings `more`, and to products, whose prices only it shows."""
    products = (f'<a href="/p/{sku}" title="{price}">x</a>' for sku, price in prices.items())
    return tagged(links(*more) + "".join(products))


@pytest.fixture
def shop(project, site):
    """A site on which every product's page answers, listed or not."""
    site.default = lambda hit: tagged("<h1>Pot") if hit.path.startswith("/p/") else reply("", 404)
    project.spider(site.url(), body=SHOP, item_key="sku")
    return site


def view(**which):
    return list(crawler.items("job", **which))


def unordered(rows):
    return sorted(json.dumps(row, sort_keys=True) for row in rows)


def prices():
    found = {item["sku"]: int(item["price"]) for item in view()}
    assert len(found) == len(view())
    return found


def changes(**since):
    return sorted((row["sku"], row["_change"]) for row in view(changes=True, **since))


def states(project):
    return [run["state"] for run in project.runs()]


# Today's site and today's code


@pytest.mark.core
def test_a_refresh_has_todays_prices_and_products_and_counts_the_difference(project, shop):
    shop.pages["/"] = listing(a=1, b=2, c=3, d=4)
    project.run()
    shop.pages["/"] = listing(a=9, b=2, e=5, f=6, g=7)
    shop.log.clear()
    assert "3 new, 1 changed, 2 gone" in project.crawl("job", "--refresh").stderr
    assert prices() == {"a": 9, "b": 2, "e": 5, "f": 6, "g": 7}
    assert shop.hits == dict.fromkeys(["/", *(f"/p/{sku}" for sku in "abefg")], 1)
    assert shop.last("/p/a").headers["if-none-match"]
    rows = {row["sku"]: row for row in project.items("--changes")}
    assert (rows["a"]["price"], rows["a"]["_before"]) == ("9", {"price": "1"})
    assert (rows["c"]["price"], rows["c"]["_change"]) == ("3", "gone")

    shop.pages["/"] = listing(a=9, b=2, c=8, e=5, f=6, g=7)
    project.run(refresh=True)
    assert (changes(), prices()["c"]) == ([("c", "new")], 8)


def test_a_mended_selector_passes_its_meta_down_offline_or_after_a_304(project, shop):
    shop.pages |= {"/": listing("/2", a=1), "/2": listing(b=2)}
    project.run()
    for zeros, how in (("0", "reparse"), ("00", "refresh")):
        mended = SHOP.replace(": price}", f": price + '{zeros}'}}")
        project.spider(shop.url(), body=mended, item_key="sku")
        shop.log.clear()
        project.run(**{how: True})
        assert prices() == {"a": int(f"1{zeros}"), "b": int(f"2{zeros}")}
        assert bool(shop.log) == (how == "refresh")


def test_an_archive_keeps_what_is_no_longer_linked_and_does_not_ask_for_it(project, shop):
    project.spider(shop.url(), body=SHOP, item_key="sku", settings={"unlinked": "keep"})
    shop.pages["/"] = listing(a=1, b=2)
    project.run()
    shop.pages["/"] = listing(b=3, c=4)
    project.run(refresh=True)
    assert (prices(), shop.hits["/p/a"]) == ({"a": 1, "b": 3, "c": 4}, 1)
    assert changes() == [("b", "changed"), ("c", "new")]


def test_a_reparse_of_an_archive_lets_no_old_page_hide_a_newer_item(project, shop):
    project.spider(shop.url(), body=SHOP, item_key="sku", settings={"unlinked": "keep"})
    for day in (1, 2):
        shop.pages["/"] = listing(**{f"a?day={day}": day})
        project.run(refresh=day > 1)
    project.run(reparse=True)
    assert (prices(), changes()) == ({"a": 2}, [])


@pytest.mark.parametrize("item_key", [None, "sku"])
def test_only_todays_cursors_and_tracking_parameters_are_requested(project, shop, item_key):
    project.spider(shop.url(), body=SHOP, item_key=item_key)
    for day in range(3):
        cursor, tracked = f"/?cursor={day}", f"b?visit={day}"
        shop.pages = {"/": listing(cursor, a=1), cursor: listing(**{tracked: 2})}
        shop.log.clear()
        project.run(refresh=day > 0)
        assert shop.hits == dict.fromkeys(["/", cursor, "/p/a", f"/p/{tracked}"], 1)
        assert prices() == {"a": 1, "b": 2}
        assert day == 0 or changes() == []


def test_a_known_request_takes_todays_callback_and_headers(project, site):
    site.pages = {"/": tagged("listing"), "/a": tagged("page")}
    body = """
    def parse(self, response):
        yield Request(response.urljoin("/a"), self.NAME, headers={"X-Edition": "NAME"})
    def NAME(self, response):
        yield {"by": "NAME", "text": response.text}
    """
    for name in ("old", "new"):
        project.spider(site.url(), body=body.replace("NAME", name))
        project.run(refresh=name == "new")
        assert view() == [{"by": name, "text": "page"}]
        assert site.last("/a").headers["x-edition"] == name


def test_a_reparse_in_mid_refresh_leaves_no_item_of_the_old_code(project, shop):
    shop.pages["/"] = listing(**THIRTY)
    project.run()
    project.run(refresh=True, limit=10)
    project.spider(shop.url(), body=SHOP.replace('"h1")', '"h1").upper()'), item_key="sku")
    project.run(reparse=True)
    project.run(refresh=True)
    assert [item["name"] for item in view()] == ["POT"] * 30


def test_a_reparse_with_a_wider_scope_brings_back_the_pages_that_were_skipped(project, shop):
    shop.pages["/"] = listing(a=1, b=2, c=3)
    project.run(limit=1)
    project.run(settings={"exclude": ["/p/b", "/p/c"]})
    assert prices() == {"a": 1}
    project.run(reparse=True, settings={"exclude": ["/p/c"]})
    project.run(settings={"exclude": ["/p/c"]})
    assert prices() == {"a": 1, "b": 2}


def test_two_listings_that_disagree_make_no_change_whichever_answers_first(project, shop):
    pages = {"/": listing("/1", "/2"), "/1": listing(a=1), "/2": listing(a=2)}
    for day, late in enumerate(["/2", "/1", "/2"]):
        shop.pages = pages | {late: slowly(0.2, pages[late])}
        project.run(refresh=day > 0)
        assert prices() in ({"a": 1}, {"a": 2})
        assert day == 0 or changes() == []
    shop.pages = pages | {"/1": listing()}
    project.run(refresh=True)
    assert prices() == {"a": 2}
    shop.pages = pages | {"/2": listing()}
    project.run(refresh=True)
    assert prices() == {"a": 1}


def test_a_download_takes_todays_meta_and_comes_back_if_its_file_was_deleted(project, site):
    site.pages["/a.txt"] = tagged("content")
    body = "def parse(self, r): yield Download(r.urljoin('/a.txt'), meta={'label': r.text})"
    project.spider(site.url(), body=body)
    for label in ("first", "second", "deleted"):
        site.pages["/"] = label
        if label == "deleted":
            Path(view()[0]["path"]).unlink()
        project.run(refresh=label != "first")
        [item] = view()
        assert (item["label"], Path(item["path"]).read_text()) == (label, "content")
        assert len(list(Path("downloads").glob("*.txt"))) == 1


# Nothing is gone on doubt


@either_way
def test_a_failed_listing_keeps_what_it_led_to_until_a_retry_mends_it(project, shop, keep):
    project.spider(shop.url(), body=SHOP, item_key="sku", settings={"keep_responses": keep})
    shop.pages |= {"/": listing("/1", "/2"), "/1": listing(a=1, both=2)}
    shop.pages |= {"/2": listing("/3", b=3, c=4, both=2), "/3": listing(deep=5)}
    project.run()
    shop.pages |= {"/1": listing(a=9), "/2": FORBIDDEN}
    for expected in ([("a", "changed")], []):
        project.run(refresh=True, code=5)
        assert prices() == {"a": 9, "both": 2, "b": 3, "c": 4, "deep": 5}
        assert changes() == expected
    shop.pages["/2"] = listing(b=3)
    project.crawl("retry", "job")
    project.run()
    assert prices() == {"a": 9, "b": 3}
    assert changes() == [("both", "gone"), ("c", "gone"), ("deep", "gone")]
    assert states(project) == ["accepted"] * 4


@either_way
def test_a_new_cursor_that_fails_keeps_what_the_old_one_led_to(project, shop, keep):
    project.spider(shop.url(), body=SHOP, item_key="sku", settings={"keep_responses": keep})
    shop.pages = {"/": listing("/?c=mon", a=1), "/?c=mon": listing(b=2, c=3)}
    project.run()
    shop.pages = {"/": listing("/?c=tue", a=1), "/?c=tue": reply("", 500)}
    project.run(refresh=True, code=5)
    assert (prices(), changes()) == ({"a": 1, "b": 2, "c": 3}, [])
    shop.pages = {"/": listing("/?c=wed", a=1), "/?c=wed": listing(b=2)}
    project.run(refresh=True)
    assert (prices(), changes()) == ({"a": 1, "b": 2}, [("c", "gone")])


@either_way
def test_a_stranded_host_keeps_its_items_and_those_it_led_to(project, shop, new_site, keep):
    other = new_site("127.0.0.2")
    other.pages = {"/": f'<a href="{shop.url("/p/b")}" title=2></a><a href=/p/c title=3></a>'}
    other.pages["/p/c"], shop.pages["/"] = "<h1>Pot", listing(a=1)
    settings = {"keep_responses": keep, "outage_patience": 0.3}
    project.spider(shop.url(), other.url(), body=SHOP, item_key="sku", settings=settings)
    project.run()
    other.stop()
    assert project.run(refresh=True, code=5).stranded
    assert prices() == {"a": 1, "b": 2, "c": 3}
    assert "gone" not in dict(changes()).values()


@either_way
def test_readers_have_the_last_run_until_a_limited_and_killed_refresh_ends(project, shop, keep):
    settings = {"keep_responses": keep, "concurrency": 2}
    project.spider(shop.url(), body=SHOP, item_key="sku", settings=settings)
    shop.pages["/"] = listing(old=1, **THIRTY)
    project.run()
    seen = lambda: [
        unordered(view(**which)) for which in ({}, {"changes": True}, {"history": True})
    ]
    before = seen()
    shop.pages["/"] = listing(**dict.fromkeys(THIRTY, 2))
    shop.log.clear()
    project.run(refresh=True, limit=8)
    assert seen() == before
    shop.brake_at = 15
    project.kill_when(lambda: len(shop.log) > 15, "job", "--refresh")
    assert seen() == before
    assert [(run["state"], run["ended"]) for run in project.runs()[1:]] == [("running", None)]
    shop.brake_at = None
    project.run(refresh=True)
    assert (prices(), len(changes())) == (dict.fromkeys(THIRTY, 2), 31)
    assert (shop.hits["/"], shop.hits["/p/old"]) == (1, 0)


def test_a_refresh_that_is_killed_while_it_writes_its_file_writes_it_next_time(project, site):
    records = [{"sku": n, "price": 1} for n in range(10_000)]
    site.pages["/"] = lambda hit: json.dumps(records)
    project.spider(site.url(), body=RECORDS, item_key="sku")
    project.run()
    records[0]["price"] = 2
    command = ("job", "--refresh", "-o", "out.xlsx")
    project.kill_when(lambda: site.hits["/"] == 2 and any(Path().glob(".out.xlsx*")), *command)
    assert not Path("out.xlsx").exists()
    project.crawl(*command)
    assert openpyxl.load_workbook("out.xlsx").active.max_row == 10_001
    assert (site.hits["/"], changes()) == (2, [(0, "changed")])


def test_a_refresh_is_refused_while_workers_run(project, shop):
    release = threading.Event()
    shop.pages["/"] = lambda hit: release.wait(60) and listing(a=1)
    worker = project.start("job", "-s", "read_timeout=60")
    wait_until(lambda: shop.hits)
    assert "running" in project.refusal("job", "--refresh", "-s", "read_timeout=60")
    release.set()
    assert (worker.wait(), prices()) == (0, {"a": 1})


# The hold


@pytest.fixture
def banned(project, shop):
    """After a good first crawl, every price doubles and 18 of 30 pages become a ban notice."""
    shop.pages["/"] = listing(**THIRTY)
    project.run()
    shop.pages["/"] = listing(**dict.fromkeys(THIRTY, 2))
    paths = [f"/p/{sku}" for sku in THIRTY][:18]
    shop.pages |= dict.fromkeys(paths, "<p>You are banned")
    return paths


@pytest.mark.core
def test_a_ban_is_held_until_it_is_accepted(project, shop, banned):
    items, history = unordered(view()), unordered(view(history=True))
    summary = project.crawl("job", "--refresh", "-o", "out.jsonl", code=4).stderr
    assert "name" in summary
    assert "crawl accept job" in summary
    assert any(shop.url(path) in summary for path in banned)
    assert not Path("out.jsonl").exists()
    assert (unordered(view()), unordered(view(history=True))) == (items, history)
    assert "changed" not in dict(changes()).values()
    assert states(project) == ["accepted", "held"]
    assert (
        "Held: readers still get run 1, not run 2"
        in project.crawl("export", "job", "--changes").stderr
    )
    assert "crawl export job" in project.crawl("accept", "job").stdout
    assert not project.crawl("export", "job", "--changes").stderr
    assert sum(not item["name"] for item in view()) == 18
    assert changes() == [(sku, "changed") for sku in THIRTY]
    assert states(project) == ["accepted", "accepted"]


def test_the_reparse_that_a_held_run_suggests_delivers_to_its_table(project, shop, banned):
    delivery = ["-o", "sqlite:///shop.db", "--table", "pots"]
    summary = project.crawl("job", "--refresh", *delivery, code=4).stderr
    [advice] = [line for line in summary.splitlines() if "crawl reparse job" in line]
    assert advice.startswith("If you mend the spider:") and advice.split()[-4:] == delivery


def test_a_good_refresh_replaces_a_held_one_and_a_failure_keeps_the_last_good_item(
    project, shop, banned
):
    for _ in range(2):  # the second is checked against the accepted run, not the held one
        project.run(refresh=True, code=4)
    shop.pages = {"/": shop.pages["/"], "/p/n00": FORBIDDEN}
    project.run(refresh=True, code=3)
    assert prices() == dict.fromkeys(THIRTY, 2) | {"n00": 1}
    assert {row["name"] for row in view(history=True)} == {"Pot"}
    assert [row["_before"] for row in view(changes=True)] == [{"price": "1"}] * 29
    assert states(project)[-1] == "accepted"


def test_no_task_carries_the_result_of_a_held_run_past_a_failure(project, site):
    body = """
    def parse(self, response):
        yield from (Task(sku, price) for sku, price in response.json().items())
    def process(self, task):
        if task.payload == "bad":
            raise Fail("no price")
        return {"sku": task.key, "price": task.payload}
    """
    project.spider(site.url("/1"), site.url("/2"), body=body, item_key="sku", stages=("process",))
    days = [
        (json.dumps(THIRTY), {"a": 1}, 0),
        (json.dumps(dict.fromkeys(THIRTY) | {"n00": 2}), {"a": 2}, 4),
        (FORBIDDEN, {"a": "bad"}, 5),
    ]
    for day, (first, second, code) in enumerate(days):
        site.pages = {"/1": first, "/2": json.dumps(second)}
        project.run(refresh=day > 0, code=code)
        assert prices() == THIRTY | {"a": 1}
    site.pages = {"/1": json.dumps(THIRTY | {"n00": 2}), "/2": '{"a": 2}'}
    project.run(refresh=True)
    assert prices() == THIRTY | {"n00": 2, "a": 2}


def test_a_selector_that_stops_matching_is_held_until_a_reparse_mends_it(project, shop):
    shop.pages["/"] = listing(**THIRTY)
    project.run()
    shop.pages |= {f"/p/{sku}": "<h2>Pan" for sku in THIRTY}
    project.run(refresh=True, code=4)
    project.run(reparse=True, code=4)
    assert [item["name"] for item in view()] == ["Pot"] * 30
    project.spider(shop.url(), body=SHOP.replace("h1", "h2"), item_key="sku")
    project.run(reparse=True)
    assert [row["_before"] for row in view(changes=True)] == [{"name": "Pot"}] * 30
    assert states(project) == ["accepted", "accepted"]


@pytest.mark.parametrize(
    ("before", "after", "settings", "code"),
    [
        (50, 40, {}, 0),
        (50, 39, {}, 4),
        (20, 10, {"max_drop": 0.5}, 0),
        (5, 0, {}, 4),
        (4, 0, {}, 0),
        (40, 35, {"max_drop": 0.1}, 4),
        (40, 0, {"max_drop": 1}, 0),
    ],
)
def test_max_drop(project, site, before, after, settings, code):
    project.spider(site.url(), body=RECORDS, settings=settings)
    site.pages["/"] = json.dumps([{"sku": n} for n in range(1, before + 1)])
    project.run()
    site.pages["/"] = json.dumps([{"sku": n} for n in range(1, after + 1)])
    project.run(refresh=True, code=code)
    assert len(view()) == (before if code else after)


def test_a_refresh_has_the_warnings_of_a_first_crawl(project, shop):
    shop.pages["/"] = listing(**dict.fromkeys("abcdef", 1))
    project.spider(shop.url(), body=SHOP, item_key="sku", settings={"max_drop": 1})
    project.run()
    shop.pages |= {f"/p/{sku}": "<h2>Pan" for sku in "abcdef"}
    assert "'name' is empty" in project.crawl("job", "--refresh").stderr
    shop.pages["/"] = listing()
    assert "no page gave an item" in project.crawl("job", "--refresh").stderr


# History


def test_runs_since_and_history(project, shop):
    for day, offer in enumerate([{"a": 1, "b": 1}, {"a": 2, "c": 1}, {"a": 1, "c": 1, "d": 1}]):
        shop.pages["/"] = listing(**offer)
        project.run(refresh=day > 0)
    runs = project.runs()
    counts = [[run[name] for name in ("run", "items", "new", "changed", "gone")] for run in runs]
    assert counts == [[1, 2, 2, 0, 0], [2, 2, 1, 1, 1], [3, 3, 1, 1, 0]]
    times = [datetime.fromisoformat(run[name]) for run in runs for name in ("started", "ended")]
    assert (times, {time.utcoffset() for time in times}) == (sorted(times), {timedelta(0)})
    assert len(project.crawl("runs", "job").stdout.splitlines()) >= 3

    assert changes() == changes(since=2) == [("a", "changed"), ("d", "new")]
    assert changes(since=1) == [("b", "gone"), ("c", "new"), ("d", "new")]
    assert changes(since=3) == []
    assert project.items("--changes", "--since", 1) == view(changes=True, since=1)
    assert "9" in project.refusal("export", "job", "--changes", "--since", 9)

    one, two, three = (run["started"] for run in runs)
    history = [[r["sku"], r["price"], r["_from"], r["_until"]] for r in project.items("--history")]
    assert unordered(history) == unordered(
        [
            ["a", "1", one, two],
            ["a", "2", two, three],
            ["a", "1", three, None],
            ["b", "1", one, two],
            ["c", "1", two, None],
            ["d", "1", three, None],
        ]
    )


def test_changes_without_a_key(project, site):
    project.spider(*map(site.url, ["/1", "/2", "/3", "/4"]), body=RECORDS)
    moved, same = {"v": "moved"}, {"v": "same"}
    days = [
        [[same, {"v": 1, "lost": 1}], [moved], [], [{"v": "a"}, {"v": "b"}]],
        [[same, {"v": 2, "added": 2}], [], [moved], [{"v": "c"}]],
    ]
    for day, pages in enumerate(days):
        site.pages = {f"/{n}": json.dumps(records) for n, records in enumerate(pages, 1)}
        project.run(refresh=day > 0)
    found = {row["v"]: (row["_change"], row.get("_before")) for row in view(changes=True)}
    assert found == {
        2: ("changed", {"v": 1, "lost": 1, "added": None}),
        "a": ("gone", None),
        "b": ("gone", None),
        "c": ("new", None),
    }


def test_prune_forgets_old_runs_and_gives_the_disk_back(project, site):
    site.pages["/"] = lambda hit: json.dumps(
        [{"sku": n, "text": os.urandom(4000).hex()} for n in range(100)]
    )
    project.spider(site.url(), body=RECORDS, item_key="sku")
    for day in range(6):
        project.run(refresh=day > 0)
    size = lambda: sum(path.stat().st_size for path in Path(".crawl").glob("job.db*"))
    seen = lambda: (unordered(view()), unordered(view(changes=True)))
    full, before = size(), seen()
    project.crawl("prune", "job", "--keep", 2)
    assert size() < 0.7 * full
    assert (seen(), len(view(history=True))) == (before, 200)
    with pytest.raises(crawler.UsageError):
        view(changes=True, since=1)
    project.run(refresh=True)
    assert [run["run"] for run in project.runs()] == [5, 6, 7]


def test_no_message_advises_erasing_a_history_without_saying_so(project, shop):
    shop.pages["/"] = listing(a=1)
    project.run(args={"colour": "red"})
    project.run(refresh=True)
    project.spider(shop.url(), body=SHOP + "# edited", item_key="sku")
    finished = project.crawl().stderr
    assert "--refresh" in finished
    for message in (finished, project.refusal("job", "-a", "colour=blue")):
        assert "--fresh" not in message or "history" in message
    project.run(fresh=True)
    assert [run["run"] for run in project.runs()] == [1]


def test_each_run_is_delivered_to_a_table_that_is_ours_or_to_gzip(project, shop):
    shop.pages["/"] = listing(a=1, b=2)
    project.crawl("job", "-o", "sqlite:///out.db", "--table", "pots")
    shop.pages["/"] = listing(a=9, c=3)
    project.crawl("job", "--refresh", "-o", "sqlite:///out.db", "--table", "pots")
    with contextlib.closing(sqlite3.connect("out.db", isolation_level=None)) as out:
        assert sorted(out.execute("SELECT sku, price FROM pots")) == [("a", "9"), ("c", "3")]
        out.execute("CREATE TABLE mine AS SELECT 1 AS n")
        assert "mine" in project.refusal("export", "job", "-o", "sqlite:///out.db", "--table=mine")
        assert list(out.execute("SELECT * FROM mine")) == [(1,)]
    project.crawl("export", "job", "-o", "out.jsonl.gz")
    with gzip.open("out.jsonl.gz") as file:
        assert [*map(json.loads, file)] == view()


# Retries and batch jobs


def test_a_replay_that_fails_again_is_fetched_again(project, shop):
    shop.pages |= {"/": listing(a=1), "/p/a": tagged("<p id=captcha>")}
    project.run(code=3)
    del shop.pages["/p/a"]
    project.crawl("retry", "job")
    project.run()
    assert (prices(), shop.hits["/p/a"]) == ({"a": 1}, 2)


def test_a_stored_page_that_is_now_taken_for_a_ban_is_fetched_whole(project, shop):
    date = {"last_modified": "Mon, 01 Jan 2024 00:00:00 GMT"}
    shop.pages = {"/": listing(a=1), "/p/a": reply("<h1>Robot?", **date)}
    project.run()
    check = """
def check_response(self, response):
    if "Robot?" in response.text:
        raise Blocked("a captcha")
"""
    project.spider(shop.url(), body=SHOP + check, item_key="sku", settings={"outage_patience": 2})
    shop.pages["/p/a"] = lambda hit: (
        reply("", 304) if hit.headers["if-modified-since"] else "<h1>Pot"
    )
    project.run(refresh=True)
    assert [item["name"] for item in view()] == ["Pot"]


def test_refetch_fetches_the_keys_named_although_a_replay_would_pass(project, shop):
    shop.pages |= {f"/p/{sku}": "<h1 id=captcha>Robot?" for sku in "abc"}
    shop.pages["/"] = listing(a=1, b=2, c=3)
    project.run(code=3)
    shop.pages.clear()
    project.spider(shop.url(), body=SHOP.replace("#captcha", "#none"), item_key="sku")
    keys = [f"--key={shop.url(path)}" for path in ("/p/a", "/p/b")]
    assert project.crawl("retry", "job", "--refetch", *keys).stdout.startswith("2 ")
    project.run(code=3)
    assert sorted((item["sku"], item["name"]) for item in view()) == [("a", "Pot"), ("b", "Pot")]


DOUBLE = """
def process(self, task):
    with open("calls", "a") as file:
        print(task.key, file=file)
    if not task.payload["n"].isdigit():
        raise Fail("not a number")
    return {"sku": task.key, "price": 2 * int(task.payload["n"])}
"""


def test_a_corrected_row_is_used_at_once_unless_its_task_is_done(project):
    project.batch(DOUBLE, {"concurrency": 1})
    project.write("in.csv", "key,n\ndone,1\nsame,1\nfailed,x\npending,1\n")
    project.run(input="in.csv", limit=3, code=3)
    assert project.lines("calls") == ["done", "same", "failed"]
    project.write("in.csv", "key,n\ndone,2\nsame,1\nfailed,3\npending,4\npending,5\nsame,6\n")
    project.run(input="in.csv")
    assert prices() == {"done": 2, "same": 2, "failed": 6, "pending": 8}
    project.run(input="in.csv", refresh=True)
    assert prices() == {"done": 4, "same": 2, "failed": 6, "pending": 8}
    assert (project.lines("calls")[5:], changes()) == (["done"], [("done", "changed")])


def test_results_and_failures_join_back_to_the_input(project):
    project.batch(DOUBLE)
    project.write("in.csv", "Key,N\nz,007\ny,x\na,1\n")
    project.run(input="in.csv", code=3)
    first, second, third = project.items("--with-input")
    assert [(row["Key"], row["N"], row["_state"]) for row in (first, second, third)] == [
        ("z", "007", "done"),
        ("y", "x", "failed"),
        ("a", "1", "done"),
    ]
    assert (first["price"], first["_error"], second["_error"]) == (14, None, "not a number")
    project.crawl("failed", "job", "-o", "failed.csv")
    with open("failed.csv", encoding="utf-8-sig", newline="") as file:
        assert [(r["key"], r["error"]) for r in csv.DictReader(file)] == [("y", "not a number")]


def test_a_changed_stage_runs_again_for_all_tasks_and_each_stage_counts_its_done(project):
    body = """
    def start(self):
        return (Task(n, n) for n in range(50))
    def costly(self, task):
        with open("calls", "a") as file:
            file.write("call\\n")
        return task.payload
    def scale(self, task):
        if task.payload * self.factor == 49:
            raise Fail("unlucky")
        return {"sku": task.payload, "price": task.payload * self.factor}
    """
    done = lambda: {name: counts["done"] for name, counts in project.status()["stages"].items()}
    project.batch(body, stages=("costly", "scale"), factor=1)
    project.run(code=3)
    assert done() == {"costly": 50, "scale": 49}
    project.batch(body, stages=("costly", "scale"), factor=10)
    assert project.crawl("retry", "job", "--from", "scale", "--all").stdout.startswith("50 ")
    project.run()
    assert (prices(), len(project.lines("calls"))) == ({n: 10 * n for n in range(50)}, 50)
    assert done() == {"costly": 50, "scale": 50}
