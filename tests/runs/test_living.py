"""Mending, re-extracting, refreshing and exporting a crawl."""

import csv
import hashlib
import importlib.util
import json
import resource
import subprocess
import sys
from pathlib import Path

import openpyxl
import pytest
from conftest import Follow, crawl, need
from project import FOLLOW
from warcio.archiveiterator import ArchiveIterator
from website import links, redirect, reply

import crawler

SHOP = """
def parse(self, response):
    if response.css("h1"):
        yield {"sku": response.get("h1"), "price": response.get("%s"),
               "n": 1 // int(response.get("i", "1"))}
    yield from response.follow_all()
"""


class Shop:
    """Answers conditional requests, and notes which bodies it sent."""

    def __init__(self, site, pages):
        self.pages, self.sent = pages, []
        site.default = self._answer

    def _answer(self, hit):
        page = self.pages.get(hit.path, reply("", 404))
        if isinstance(page, tuple):
            return page
        tag = f'"{hashlib.md5(page.encode()).hexdigest()}"'
        if hit.headers["if-none-match"] == tag:
            return reply("", 304)
        self.sent.append(hit.path)
        return reply(page, etag=tag)


def product(sku, price, more=""):
    return f"<h1>{sku}</h1><b class=price>{price}</b>{more}"


def read_back(path):
    if path.suffix == ".jsonl":
        return [*map(json.loads, path.read_text().splitlines())]
    if path.suffix == ".json":
        return json.loads(path.read_text())
    if path.suffix == ".csv":
        return list(csv.DictReader(path.open(encoding="utf-8-sig", newline="")))
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.iter_rows(values_only=True)
        return [dict(zip(header, row, strict=True)) for row in rows]
    import pyarrow.parquet

    return pyarrow.parquet.read_table(path).to_pylist()


@pytest.mark.parametrize("item_key", [None, "sku"])
def test_the_life_of_a_crawl(project, site, item_key):
    paths = [f"/{n}" for n in range(8)]
    shop = Shop(site, {"/": links(*paths), **{p: product(f"茶{p[1]}", p[1]) for p in paths}})
    shop.pages |= {"/1": reply("", 500), "/2": reply("", 403), "/3": product("茶3", 3, "<i>0</i>")}
    project.spider(site.url(), body=SHOP % ".prcie", item_key=item_key)
    assert "'price' is empty" in project.crawl(code=3).stderr
    assert len(project.failed()) == 3

    # Retrying fetches only what failed, and a page whose callback raised not at all.
    shop.pages |= {"/1": product("茶1", 1), "/2": product("茶2", 2)}
    mended = SHOP.replace('int(response.get("i", "1"))', "1")
    project.spider(site.url(), body=mended % ".prcie", item_key=item_key)
    site.log.clear()
    assert project.crawl("retry", "job", "--status", 403).stdout.startswith("1 ")
    assert project.crawl("retry", "job", "--match", "127.*/1").stdout.startswith("1 ")
    assert project.crawl("retry", "job", "--key", site.url("/3")).stdout.startswith("1 ")
    project.crawl()
    assert site.hits == {"/1": 1, "/2": 1}

    project.spider(site.url(), body=mended % ".price", item_key=item_key)
    site.log.clear()
    project.crawl("reparse", "job")
    assert not site.log
    assert sorted(item["price"] for item in project.items()) == list("01234567")

    shop.sent.clear()
    shop.pages |= {"/": links(*paths, "/8"), "/8": product("茶8", 8), "/0": product("茶0", 99)}
    shop.pages |= {"/4": reply("", 404), "/5": reply("", 410), "/6": reply("", 500)}
    project.crawl("job", "--refresh", code=3)
    assert sorted(shop.sent) == ["/", "/0", "/8"]
    changes = {(item["_change"], item["price"]) for item in project.items("--changes")}
    assert changes == {("changed", "99"), ("new", "8"), ("gone", "4"), ("gone", "5")}
    items = project.items()
    assert sorted(item["price"] for item in items) == ["1", "2", "3", "6", "7", "8", "99"]
    assert project.status()["items"] == 7

    project.crawl("export", "job", "-o", "out.warc.gz")
    subprocess.run([Path(sys.executable).with_name("warcio"), "check", "out.warc.gz"], check=True)
    with open("out.warc.gz", "rb") as file:
        bodies = {
            r.rec_headers["WARC-Target-URI"]: r.content_stream().read()
            for r in ArchiveIterator(file)
            if r.rec_type == "response"
        }
    assert (len(bodies), bodies[site.url("/0")]) == (10, shop.pages["/0"].encode())
    for suffix in ("jsonl", "json", "csv", "xlsx"):
        project.crawl("export", "job", "-o", f"out.{suffix}")
        assert read_back(Path(f"out.{suffix}")) == [
            i | {"n": "1"} if suffix == "csv" else i for i in items
        ]


def test_a_killed_refresh_resumes_where_it_was(project, site):
    urls = site.tree(200, wait=0.01)
    project.spider(site.url("/0"), settings={"concurrency": 4})
    project.crawl()
    site.log.clear()
    site.brake_at = 120
    project.kill_when(lambda: len(site.hits) > 80, "job", "--refresh")
    site.brake_at = None
    project.crawl("job", "--refresh")
    assert len(site.hits) == 200
    assert site.hits.total() <= 208
    assert (project.urls(), project.items("--changes")) == (urls, [])


def test_a_killed_reparse_loses_nothing_and_new_links_wait(project, site):
    urls = site.tree(100)
    project.spider(site.url("/0"))
    project.crawl()
    slow = (
        FOLLOW
        + "    yield response.follow('/new'); print(file=open('calls', 'a')); time.sleep(0.05)"
    )
    project.spider(site.url("/0"), body=slow, settings={"concurrency": 4})
    site.log.clear()
    project.kill_when(lambda: len(project.lines("calls")) > 20, "reparse", "job")
    assert project.urls() == urls
    project.crawl("reparse", "job")
    assert (project.urls(), project.status()["pending"], site.log) == (urls, 1, [])


def test_reparse_has_the_attributes_that_start_sets(project, site):
    site.pages["/"] = ""
    body = """
    def start(self):
        self.label = "set"
        yield self.start_urls[0]
    def parse(self, response): return {"label": self.label}
    """
    project.spider(site.url(), body=body)
    project.crawl()
    project.crawl("reparse", "job")
    assert (project.items(), site.hits) == ([{"label": "set"}], {"/": 1})


def test_a_record_on_two_pages_outlives_one_and_a_moved_page_stays_one_item(project, site):
    shop = Shop(site, {"/a": product("x", 1), "/b": product("x", 1), "/c": product("y", 2)})
    project.spider(
        *map(site.url, shop.pages),
        body=SHOP % ".price",
        item_key="sku",
        settings={"concurrency": 1},
    )
    project.crawl()
    shop.pages |= {"/a": reply("", 404), "/c": redirect("/d"), "/d": product("y", 2)}
    for _ in range(2):
        project.crawl("job", "--refresh")
        assert [item["sku"] for item in project.items()] == ["x", "y"]
        assert (project.items("--changes"), project.status()["items"]) == ([], 2)


AWKWARD = [
    {"text": "=1+1", "nested": {"a": [1, 2]}, "mixed": 1, "n": -5},
    {"text": '中文, "quoted"\nline\u2028', "nested": {"b": "x"}, "mixed": "one", "n": 2.5},
    {"text": "<r>x</r>", "long": "x" * 40_000, "id": 2**60, "late": "@cmd"},
]


@pytest.fixture
def awkward(project):
    crawler.run_tasks(
        lambda task: task.payload, enumerate(AWKWARD), job="job", settings={"concurrency": 1}
    )

    def export(suffix):
        project.crawl("export", "job", "-o", f"out.{suffix}")
        first = Path(f"out.{suffix}").read_bytes()
        project.crawl("export", "job", "-o", f"out.{suffix}")
        assert Path(f"out.{suffix}").read_bytes() == first
        return read_back(Path(f"out.{suffix}"))

    return export


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
def test_json_exports_are_exact(awkward, suffix):
    assert awkward(suffix) == AWKWARD


def test_csv_has_every_column_a_bom_and_no_formulas(awkward):
    first, second, third = awkward("csv")
    assert Path("out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert (first["text"], first["n"], json.loads(first["nested"])) == (
        "'=1+1",
        "-5",
        {"a": [1, 2]},
    )
    assert (second["text"], third["late"], first["late"]) == (AWKWARD[1]["text"], "'@cmd", "")


def test_xlsx_keeps_text_as_text_and_loses_nothing(awkward):
    first, _, third = awkward("xlsx")
    assert openpyxl.load_workbook("out.xlsx").active["A2"].data_type == "s"
    assert (first["text"], first["n"], third["text"], third["id"]) == (
        "=1+1",
        -5,
        "<r>x</r>",
        str(2**60),
    )
    assert third["long"] + third["long (2)"] == "x" * 40_000


def test_parquet_keeps_nested_values_and_types(awkward):
    need(importlib.util.find_spec("pyarrow"), "the parquet extra")
    first, second, third = awkward("parquet")
    assert [row["text"] for row in (first, second, third)] == [row["text"] for row in AWKWARD]
    assert (first["nested"], second["nested"]) == ({"a": [1, 2], "b": None}, {"a": None, "b": "x"})
    assert (first["mixed"], second["n"], third["id"]) == ("1", 2.5, 2**60)


def test_an_export_of_nothing_is_valid_and_one_that_fails_leaves_the_old_file(project, site):
    site.pages["/"] = "<title>" + "x" * 300_000
    crawl(site.url(), spider=type("S", (Follow,), {"parse": lambda *_: None}))
    for suffix in ("json", "jsonl", "csv"):
        project.crawl("export", "job", "-o", f"out.{suffix}")
        assert read_back(Path(f"out.{suffix}")) == []
    crawl(site.url(), options={"fresh": True})
    small = lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
    assert (
        "cannot write"
        in project.crawl("export", "job", "-o", "out.json", code=1, preexec_fn=small).stderr
    )
    assert (read_back(Path("out.json")), list(Path().glob(".out*"))) == ([], [])


def test_a_refresh_follows_redirects_that_change_and_goes_on_past_a_dead_host(
    project, site, new_site
):
    dying = new_site("127.0.0.2")
    dying.pages["/"] = ""
    site.default = lambda hit: product("x", hit.path[-1])
    starts = (site.url("/r1"), site.url("/r2"), dying.url())
    project.spider(*starts, body=SHOP % ".price", settings={"outage_patience": 0.3})
    for signature in range(3):
        site.pages = dict.fromkeys(("/r1", "/r2"), redirect(f"/file?sig={signature}"))
        project.crawl("job", "--refresh", code=3 if signature else 0)
        assert [item["price"] for item in project.items()] == [str(signature)]
        dying.stop()
    site.pages["/r1"] = reply("", 404)
    project.crawl("job", "--refresh", code=3)
    assert (len(project.items()), project.status()["items"]) == (1, 1)
