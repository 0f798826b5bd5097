"""Databases of format 2, with a history and unfinished runs, opened by this version."""

import json

import pytest
from nights import BROKEN, WARY, named, page, priced, unordered
from test_migrations import kill_on_the_way_to_format_3, layout, new_layout  # noqa: F401
from website import redirect, reply

SKUS = named(24)


@pytest.fixture
def old(second_release, db, site):
    """Three accepted runs, in which a key changes hands twice and a listing fails at the last."""
    second_release.spider(site.url(), body=WARY, item_key="sku", settings={"max_attempts": 1})
    for day in (1, 2, 3):
        contested = {"both": day} if day != 2 else {}
        site.pages = {
            "/": page("/old", "/flaky", rows={f"day{day}": 1, "same": 1, **contested}),
            "/old": redirect("/list"),
            "/list": page(products=SKUS, rows={"both": 9}),
            "/flaky": page(products=["behind"]) if day < 3 else BROKEN,
        }
        set_prices(site, 1)
        second_release.crawl("job", *["--refresh"] * (day > 1), code=3 if day == 3 else 0)
    return second_release


def set_prices(site, price):
    site.pages |= {f"/p/{sku}": page(rows={sku: price}) for sku in [*SKUS, "behind"]}


def reports(project):
    told = {
        words: unordered(project.items(*words.split()))
        for words in ("--job job", "--changes", "--since 1", "--history")
    }
    fields = ("run", "started", "ended", "state", "items", "new", "changed", "gone")
    told["runs"] = [{name: run[name] for name in fields} for run in project.runs()]
    status = project.status()
    counts = ("pending", "done", "failed", "skipped", "items", "failures")
    return told | {name: status[name] for name in counts} | {"letters": project.failed()}


def prices(project):
    return {item["sku"]: int(item["price"]) for item in project.items()}


def stale(project):
    return sorted(item["sku"] for item in project.items("--with-source") if item["_stale"])


TODAY = {"day3": 1, "same": 1, "both": 3, "behind": 1}


def test_a_history_opens_whole_and_goes_on(project, site, db, new_layout, old):  # noqa: F811
    before = reports(old)
    assert [row["price"] for row in before["--history"] if row["sku"] == "both"] == ["1", "9", "3"]
    assert (reports(project), layout(db)) == (before, new_layout)
    assert "upgrade the crawler" in old.refusal("job")
    assert stale(project) == ["behind"]
    first, second, _ = before["runs"]
    [seen] = [item["_seen"] for item in project.items("--with-source") if item["_stale"]]
    assert first["ended"] < seen <= second["ended"]

    # The links of a redirected listing, and a rival that was hidden, are still known.
    site.pages |= {"/": page("/list", "/flaky", rows={"same": 1}), "/list": BROKEN}
    for _ in range(3):
        project.crawl("job", "--refresh", code=5)
    assert prices(project) == priced(SKUS) | {"same": 1, "both": 9, "behind": 1}


@pytest.mark.parametrize("way_out", ["accept", "refresh"])
def test_a_held_run_stays_held(project, site, db, old, way_out):
    site.pages |= {f"/p/{sku}": reply("", 404) for sku in SKUS}
    old.crawl("job", "--refresh", code=4)
    assert reports(old) == reports(project)
    assert "items fell from 28 to 4" in project.crawl(code=4).stderr
    if way_out == "accept":
        project.crawl("accept", "job")
        assert prices(project) == TODAY
    else:
        site.pages["/list"] = BROKEN
        project.crawl("job", "--refresh", code=5)
        assert prices(project) == TODAY | priced(SKUS)


def test_an_unfinished_refresh_is_resumed(project, site, db, old):
    set_prices(site, 2)
    site.log.clear()
    old.crawl("job", "--refresh", "--limit", 12, code=None)
    assert reports(old) == reports(project)
    project.crawl("job", "--refresh", code=3)
    assert prices(project) == TODAY | priced(SKUS, 2)
    assert (max(site.hits.values()), stale(project)) == (1, ["behind"])
    assert [run["state"] for run in project.runs()] == ["accepted"] * 4


def test_a_reparse_that_was_killed_is_finished(project, site, db, old):
    doubling = WARY.replace(
        "def product(self, response):",
        "def product(self, response):\n"
        "    print(file=open('calls', 'a'))\n"
        "    time.sleep(0.05 * os.path.exists('slow'))\n"
        "    return {'sku': response.get('li', attr='sku'), 'price': 2}\n"
        "def unused(self, response):",
    )
    old.spider(site.url(), body=doubling, item_key="sku", settings={"concurrency": 2})
    slow = project.write("slow", "")
    old.kill_when(lambda: len(project.lines("calls")) > 10, "reparse", "job")
    slow.unlink()
    assert unordered(old.items("--job", "job")) == unordered(project.items())
    site.log.clear()
    project.crawl("reparse", "job", code=3)
    assert (prices(project), site.log) == (TODAY | priced([*SKUS, "behind"], 2), [])


def test_an_unfinished_first_crawl_forgets_only_its_max_drop(project, site, db, second_release):
    urls = site.tree(30)
    second_release.spider(site.url("/0"))
    second_release.crawl("job", "--limit", 10, "-s", "max_drop=1", "-s", "per_host=2")
    assert reports(second_release) == reports(project)
    told = project.crawl().stderr
    assert "per_host=2" in told and "max_drop" not in told
    assert (project.urls(), max(site.hits.values()), len(project.runs())) == (urls, 1, 1)


def test_an_upgrade_killed_after_each_change_is_finished_later(project, db, new_layout, old):  # noqa: F811
    before = json.dumps(reports(old))
    kill_on_the_way_to_format_3(db, found=2)
    assert (layout(db), json.dumps(reports(project))) == (new_layout, before)
