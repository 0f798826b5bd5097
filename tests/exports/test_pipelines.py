"""Jobs that an orchestrator runs: dated files, types, arguments that vary, and feeds."""

import asyncio
import csv
import dataclasses
import gzip
import json
import shutil
import time
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

import pydantic
import pytest
from conftest import need
from website import links, reply

import crawler

FEED = """
def parse(self, response):
    yield from response.json()
"""
NOON = datetime(2031, 5, 1, 14, tzinfo=timezone(timedelta(hours=2)))


def as_json(value):
    return reply(json.dumps(value), content_type="application/json")


def duck(query):
    need(find_spec("duckdb") and find_spec("pyarrow"), "the dev extra")
    import duckdb

    return duckdb.connect().sql(query).fetchall()


@pytest.fixture
def night(site):
    """Runs a night on which the site's one page gives these items."""
    tonight = []

    class Shop(crawler.Spider):
        name = "job"
        start_urls = [site.url()]
        settings = {"delay": 0}

        def parse(self, response):
            yield from tonight

    def run(items, **options):
        tonight[:] = items
        return crawler.run(Shop, refresh=True, **options)

    site.pages["/"] = "shop"
    return run


def test_nightly_parquet_files_have_one_schema(night):
    duck("SELECT 1")
    first = {"n": 1, "price": Decimal(10), "ends": date(2031, 1, 1), "tags": [{"fee": Decimal(1)}]}
    second = {"price": Decimal("9.49"), "n": 2, "ends": None, "tags": []}
    for item in first, second, {"n": 3, "price": 7}:
        night([item], output="out-{run}.parquet")
    assert len({str(duck(f"DESCRIBE FROM 'out-{run}.parquet'")) for run in (1, 2, 3)}) == 1
    assert duck("SELECT price, tags FROM 'out-*.parquet' ORDER BY n") == [
        (Decimal(10), [{"fee": Decimal(1)}]),
        (Decimal("9.49"), []),
        (Decimal(7), None),
    ]


@pytest.mark.parametrize("other", ["99.95", "123456789012345678.91"])
def test_a_quotient_beside_other_amounts_is_read_exactly(night, other):
    duck("SELECT 1")
    amounts = [Decimal(10) / 3, Decimal(other)]
    night([{"amount": amount} for amount in amounts], output="out.parquet")
    assert [Decimal(amount) for (amount,) in duck("FROM 'out.parquet'")] == amounts


def test_a_column_that_must_change_its_type_is_told_of(night, caplog):
    duck("SELECT 1")
    for price in 10, 9.49, 8:
        night([{"price": price}], output="out-{run}.parquet")
    assert caplog.text.count("'price' is now double, where earlier files have int64") == 1
    assert duck("SELECT typeof(price) FROM 'out-3.parquet'") == [("DOUBLE",)]


def test_a_csv_keeps_its_columns_until_the_code_changes(project, site):
    def header():
        project.run(refresh=True, output="out.csv.gz")
        with gzip.open("out.csv.gz", "rt", encoding="utf-8-sig") as file:
            return next(csv.reader(file))

    project.spider(site.url(), body=FEED)
    site.pages["/"] = as_json([{"a": 1, "b": 2}])
    assert header() == ["a", "b"]
    site.pages["/"] = as_json([{"c": 3, "a": 1}])
    assert header() == ["a", "b", "c"]
    project.spider(site.url(), body=FEED.replace("response.json()", "[{'c': 3}]"))
    assert header() == ["c"]


@dataclasses.dataclass
class Offer:
    price: Decimal


class Model(pydantic.BaseModel):
    offers: list[Offer]
    at: datetime


def test_items_are_read_as_they_were_yielded(night):
    mixed = [Decimal(1), "1", None, {"day": date(2031, 1, 1)}]
    plain = {"price": Decimal("9.50"), "code": "9.50", "at": NOON, "mixed": mixed}
    night([plain, {"price": "free"}, Model(offers=[Offer(Decimal(2))], at=NOON)])
    wanted = [plain, {"price": "free"}, {"offers": [{"price": Decimal(2)}], "at": NOON}]
    assert [*crawler.items("job")] == wanted
    assert repr(next(crawler.items("job"))) == repr(plain)


def test_every_view_has_the_types(night):
    for price in "1.10", "2.20":
        night([{"price": Decimal(price)}])
    [change] = crawler.items("job", changes=True)
    assert change["price"] - change["_before"]["price"] == Decimal("1.10")
    assert sum(item["price"] for item in crawler.items("job", history=True)) == Decimal("3.30")
    assert sum(item["price"] for item in crawler.items("job", with_source=True)) == Decimal("2.20")


def test_a_feed_accumulates(project, site, db):
    project.spider(site.url(), body=FEED, item_key="id", settings={"unlinked": "keep"})
    for first in range(0, 150, 30):
        site.pages["/"] = as_json([{"id": n, "night": first} for n in range(first, first + 50)])
        summary = project.run(refresh=True, output="sqlite:///out.db")
        assert (summary.written[0].records, summary.gone, summary.stale) == (first + 50, 0, 0)
    nights = {item["id"]: item["night"] for item in project.items()}
    assert nights == {n: min(n // 30 * 30, 120) for n in range(170)}


def test_an_archive_does_not_hide_a_broken_feed(project, site):
    def night(first, price, code=0):
        rows = [{"id": n, "name": "x", "price": price} for n in range(first, first + 10)]
        site.pages["/"] = as_json(rows if first else [])
        return project.run(refresh=True, code=code)

    project.spider(site.url(), body=FEED, item_key="id", settings={"unlinked": "keep"})
    for first in 10, 20, 30:
        night(first, 1)
    assert night(40, None, code=4).held
    assert "found no item, and kept 30 items" in str(night(0, 1).findings[0])


def test_what_a_page_gave_earlier_outlasts_its_404_and_a_reparse_tells_of_it(project, site):
    project.spider(site.url(), body=FEED, item_key="id", settings={"unlinked": "keep"})
    for n in 1, 2:
        site.pages["/"] = as_json([{"id": n}])
        project.run(refresh=True)
    assert "1 item that could not be reparsed" in str(project.run(reparse=True).findings[0])
    del site.pages["/"]
    project.crawl("job", "--refresh", code=None)
    assert project.items() == [{"id": 1}]


DAILY = """
def start(self):
    yield f"{self.start_urls[0]}{self.day}"
def parse(self, response):
    yield {"day": self.day, "text": response.text}
"""


def test_an_argument_that_the_class_lets_vary(project, site):
    site.default = lambda hit: hit.path
    settings = {"unlinked": "keep"}
    project.spider(site.url(), body=DAILY, settings=settings, varying_arguments=["day"])
    project.crawl("job", "--refresh", "-a", "day=1", "-a", "shop=a")
    assert "add --refresh" in project.refusal("job", "-a", "day=2")
    assert "varying_arguments" in project.refusal("job", "--refresh", "-a", "shop=b")
    project.crawl("job", "--refresh", "-a", "day=2")
    project.crawl("job")
    project.run(reparse=True)
    assert project.items() == [{"day": "1", "text": "/1"}, {"day": "2", "text": "/2"}]


def test_a_replay_for_a_new_day_keeps_the_days_before(project, site):
    body = """
        def start(self):
            yield Request(self.start_urls[0], max_age="7d")
        def parse(self, response):
            yield {"day": self.day}
    """
    attributes = {"item_key": "day", "varying_arguments": "day", "settings": {"unlinked": "keep"}}
    project.spider(site.url(), body=body, **attributes)
    site.pages["/"] = "page"
    for day in "123":
        project.run(refresh=True, args={"day": day})
    assert [item["day"] for item in project.items()] == [*"123"]


def test_a_page_that_a_budget_passes_over_is_asked_for_again(project, site):
    body = """
        def start(self):
            yield f"{self.start_urls[0]}?{self.last_run.number if self.last_run else 0}"
        def parse(self, response):
            yield from response.follow_all(callback=self.row)
        def row(self, response):
            yield {"url": response.url, "text": response.text}
    """
    project.spider(site.url(), body=body, settings={"unlinked": "keep"})
    rows = [f"/{n}" for n in range(8)]
    site.default = "no news"
    site.pages = {"/?0": links(*rows), "/?1": links(*rows)} | dict.fromkeys(rows, "old")
    project.run()
    site.pages |= dict.fromkeys(rows, "new")
    for _ in range(4):
        project.run(refresh=True, settings={"budget": 4})
    assert [item["text"] for item in project.items()] == ["new"] * 8


def test_a_held_run_whose_files_were_lost_fetches_them_again(project, site):
    body = """
        def start(self):
            yield Download(self.start_urls[0])
        def check_run(self, run):
            if run.number == 2:
                raise Fail("look first")
    """
    project.spider(site.url("/a.bin"), body=body)
    for content, code in ("old", 0), ("new", 4):
        site.pages["/a.bin"] = content
        project.run(refresh=True, code=code)
    shutil.rmtree("downloads/.pending")
    assert "lacks 1 downloaded file" in project.crawl("accept", "job").stderr
    project.run()
    assert Path(project.items()[0]["path"]).read_text() == "new"


def test_a_refresh_with_another_day_does_not_resume_the_one_that_was_killed(project, site):
    body = DAILY.replace("def start(self):", "def start(self):\n    yield self.start_urls[0]")
    project.spider(site.url(), body=body, varying_arguments="day")
    site.default = lambda hit: time.sleep(1 if hit.path == "/2" else 0) or "page"
    project.run(refresh=True, args={"day": "1"})
    project.kill_when(lambda: "/2" in site.hits, "job", "--refresh", "-a", "day=2")
    project.run(refresh=True, args={"day": "3"})
    assert [item["day"] for item in project.items()] == ["3", "3"]


def test_a_resume_on_a_new_disk_fetches_the_missing_files(project, site, db):
    site.pages = {f"/{n}.bin": f"file {n}" for n in range(6)}
    body = "def start(self):\n    yield from map(Download, self.start_urls)"
    project.spider(*map(site.url, site.pages), body=body)
    project.crawl("job", "--limit", 3, code=None)
    shutil.rmtree("downloads")
    assert "lacks 3 downloaded files" in project.crawl("job").stderr
    contents = sorted(Path(item["path"]).read_text() for item in project.items())
    assert contents == [f"file {n}" for n in range(6)]
    requests = len(site.log)
    project.run()
    assert len(site.log) == requests


def test_a_name_is_that_of_the_run_that_is_delivered(project, site):
    project.spider(site.url())
    site.pages["/"] = "<title>home"
    target = "out/day={date}/{job}-{time}-{run}.ndjson"
    assert "no folder out" in project.refusal("job", "-o", target)
    Path("out").mkdir()
    project.crawl("job", "-o", target)
    started = datetime.fromisoformat(project.runs()[0]["started"]).astimezone(UTC)
    time.sleep(1)
    project.crawl("export", "job", "-o", target, "-o", "out-{date}.jl")
    [file] = Path("out").rglob("*.*")
    assert str(file) == f"out/day={started:%Y-%m-%d}/job-{started:%H%M%S}-1.ndjson"
    assert project.lines(f"out-{started:%Y-%m-%d}.jl") == file.read_text().splitlines() != []


@pytest.mark.parametrize("target", ["out-{day}.csv", "out-%(time)s.csv"])
def test_an_unknown_placeholder_is_refused(project, site, target):
    project.spider(site.url())
    assert "{date}" in project.refusal("job", "-o", target) and not site.log


def test_python_delivers_as_the_command_does(project, site):
    site.pages = {"/": links("/a", "/gone"), "/a": "<title>a"}
    project.spider(site.url())
    with pytest.raises(crawler.UsageError, match="cannot tell the format"):
        crawler.run("job", output="out.txt")
    assert not site.log
    summary = asyncio.run(crawler.arun("job", output=[Path("a.csv"), "sqlite:///o.db"], table="t"))
    assert summary.written == [("a.csv", 2, None), ("sqlite:///o.db", 2, "t")]
    project.crawl("export", "job", "-o", "b.csv")
    assert Path("a.csv").read_bytes() == Path("b.csv").read_bytes()
    assert crawler.export("job", "failed-{run}.json", failed=True)[:2] == ("failed-1.json", 1)


def test_python_writes_nothing_for_a_held_run(night):
    night([{"n": n} for n in range(20)], output="out-{run}.jsonl")
    summary = night([{"n": 1}], output="out-{run}.jsonl")
    assert summary.held and not summary.written and not Path("out-2.jsonl").exists()


SINCE = """
def start(self):
    since = self.last_run.started.timestamp() if self.last_run else 0
    yield f"{self.start_urls[0]}api?since={since}&page=0"
def parse(self, response):
    yield from response.json()["rows"]
    if more := response.json()["next"]:
        yield response.follow(more)
def check_run(self, run):
    if os.path.exists("hold"):
        raise Fail("not tonight")
"""


class Api:
    """It gives the rows that have changed since some time, five to a page."""

    def __init__(self):
        self.rows = {}
        self.second_page = lambda: None
        self.asked = []

    def change(self):
        for n in [0, *range(len(self.rows), len(self.rows) + 12)]:
            self.rows[n] = {"id": n, "at": time.time()}
        time.sleep(0.01)

    def __call__(self, hit):
        if not hit.path.startswith("/api"):
            return ""
        query = parse_qs(urlsplit(hit.path).query)
        since, page = query["since"][0], int(query["page"][0])
        self.asked.append(since)
        if page == 1 and (trouble := self.second_page()):
            return trouble
        rows = [row for row in self.rows.values() if row["at"] >= float(since)][5 * page :]
        more = f"?since={since}&page={page + 1}" if len(rows) > 5 else None
        return as_json({"rows": rows[:5], "next": more})


def test_an_api_that_is_read_since_the_last_run_loses_no_row(project, site):
    site.default = api = Api()
    settings = {"unlinked": "keep", "max_attempts": 1, "outages": "fail"}
    project.spider(site.url(), body=SINCE, item_key="id", settings=settings)

    def night(code=0):
        api.change()
        project.crawl("job", "--refresh", code=code)

    def is_whole():
        return {item["id"]: item for item in project.items()} == api.rows

    night()
    api.change()
    api.asked.clear()
    api.second_page = lambda: time.sleep(1)
    project.kill_when(lambda: len(api.asked) == 2, "job", "--refresh")
    api.second_page = lambda: None
    project.crawl("job", "--refresh")
    assert len({*api.asked}) == 1 and float(api.asked[0]) > 0 and is_whole()

    for status in 500, 404:
        api.second_page = lambda: reply("", status)
        night(code=3)
        api.second_page = lambda: None
        night()
        assert is_whole()

    Path("hold").touch()
    night(code=4)
    Path("hold").unlink()
    night()
    assert is_whole()

    api.second_page = lambda: reply("", 500)
    night(code=3)
    api.second_page = lambda: None
    api.rows[1]["at"] = time.time()  # too late for the first page, which the retry leaves alone
    project.crawl("retry", "job")
    project.crawl("job")
    api.asked.clear()
    night()
    assert is_whole() and len(api.asked) < 7
