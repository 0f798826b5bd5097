"""Whatever is merged, hidden, dropped or not getting current is counted and heard of."""

import json
import os
import pty
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from nights import BROKEN, NOTICE, Shop, named, page
from project import wait_until
from webhook import Webhook
from website import links, redirect, reply, slowly

SKUS = named(20)
YESTERDAY = "sku,price\n" + "".join(f"{sku},1\n" for sku in named(50))


@pytest.fixture
def shop(project, site):
    site.pages["/"] = page(products=SKUS)
    return Shop(project, site)


def said(result):
    return " ".join(result.stderr.split())


# Data that is not getting current


@pytest.mark.parametrize("death", ["refuses", 404, 500, "barred", "errback"])
def test_a_site_that_was_always_dead_is_told_and_empties_no_file(hook, project, shop, site, death):
    site.pages["/"] = reply("", death if isinstance(death, int) else 500)
    if death == "refuses":
        site.stop()
    elif death == "barred":
        site.pages["/robots.txt"] = "User-agent: *\nDisallow: /"
    elif death == "errback":
        shop.spider(f"""
        def start(self): yield Request({site.url()!r}, errback=self.shrug)
        def shrug(self, failure): pass
        def parse(self, response): pass
        """)
    old = project.write("out.csv", YESTERDAY)
    for night in (1, 2, 3):
        shown = said(project.crawl("job", "--refresh", "-o", old, "-o", "new.json", code=5))
        assert "no page answered" in shown and "Wrote nothing" in shown
        assert hook.titles() == [f"job: run {night} got no answer"]
    assert old.read_text() == YESTERDAY and not Path("new.json").exists()


@pytest.mark.parametrize("name", ["out.csv", "out.jsonl", "out.jsonl.gz", "out.json", "out.xlsx"])
def test_a_job_in_a_new_database_empties_no_file(project, shop, site, name):
    project.crawl("job", "--db", "lost.db", "-o", name)
    before = Path(name).read_bytes()
    site.pages["/"] = NOTICE
    for command in (["job"], ["export", "job"]):
        assert "has never had an item" in said(project.crawl(*command, "-o", name, code=2))
    assert Path(name).read_bytes() == before

    project.crawl("job", "--refresh", "-s", "max_drop=1", "-o", name)
    assert Path(name).read_bytes() != before
    project.crawl("job", "--refresh", "-o", name)  # it is empty already


def test_faults_and_changes_may_come_to_nothing(project, shop, site):
    site.pages["/"] = NOTICE
    old = project.write("out.jsonl", '{"url": "/broken"}\n')
    shop.spider(item_fault="fault")
    project.crawl("job", "-o", old)
    assert old.read_text() == ""

    shop.spider()
    old.write_text("{}\n")
    project.crawl("job", "--fresh")
    project.crawl("export", "job", "--changes", "-o", old)
    assert old.read_text() == ""


def test_a_time_limit_that_is_too_short_every_night_is_told(hook, project, shop, site):
    project.crawl()
    answer = site.default
    site.default = slowly(0.2, answer)
    night = ("job", "--refresh", "--max-time", 0.1, "-s", "per_host=1")
    shop.later(24).crawl(*night)
    assert hook.take() == []
    for hours in (48, 72):
        assert "-s budget=" in said(shop.later(hours).crawl(*night, code=5))
        assert hook.titles() == ["job: run 2 did not finish, again"]
    site.default = answer
    shop.later(96).crawl("job", "--refresh")
    assert hook.take() == []


def test_a_refresh_that_is_killed_every_night_is_told_by_the_next(hook, project, shop, site):
    project.crawl()
    site.pages["/"] = slowly(60)
    for hours, titles in ((24, []), (48, []), (72, ["job: run 2 did not finish, again"])):
        site.log.clear()
        shop.later(hours).kill_when(lambda: site.hits, "job", "--refresh")
        assert hook.titles() == titles


@pytest.mark.parametrize("status", [404, 410])
def test_a_link_that_has_always_been_dead_fails_once(db, project, shop, site, status):
    site.pages |= {"/": page("/dead", products=SKUS), "/dead": BROKEN}
    project.crawl(code=3)
    site.pages["/dead"] = reply("", status)
    project.crawl("job", "--refresh", code=3)
    project.crawl("reparse", "job", code=3)  # that is no second time
    assert f"1 dead link (HTTP {status})" in said(project.crawl("job", "--refresh"))
    project.crawl("reparse", "job")
    site.pages["/dead"] = page(rows={"born": 1})
    project.crawl("job", "--refresh")
    assert len(project.items()) == 21


def test_a_command_by_hand_does_not_silence_the_nightly_one(project, shop, site, new_site):
    hook = Webhook(new_site())
    project.crawl()
    site.pages["/"] = lambda hit: wait_until(Path("go").exists) and page(products=SKUS[:2])
    site.log.clear()
    cron = project.start("job", "--refresh", "-s", f"notify={hook.url}")
    wait_until(lambda: site.hits)
    by_hand = project.start()
    wait_until(lambda: len(project.status()["workers"]) == 2)
    project.write("go", "")
    assert (cron.wait(), by_hand.wait()) == (4, 4)
    assert hook.titles() == ["job: run 2 is held"]


def test_a_few_stale_items_have_one_verdict(project, shop, site):
    shop.spider("""
    def parse(self, response):
        yield from response.follow_all("a.product", self.product, errback=self.shrug)
    def product(self, response): yield {"sku": response.url}
    def shrug(self, failure): pass
    """)
    project.crawl()
    site.pages["/p/n000"] = BROKEN
    assert "Stale: 1 of 20 items" in said(project.crawl("job", "--refresh"))
    [listed] = json.loads(project.crawl("list", "--json").stdout)
    assert listed["verdict"] == "fine"
    assert "none with trouble" in said(project.crawl("report", "--all", "-o", "health/"))


# What is merged, hidden or kept


SELLERS = """
def parse(self, response):
    yield from response.follow_all("a.product", self.product)

def product(self, response):
    sku = response.url[-4:]
    url = f"/seller/{int(sku[1:]) % 2}"
    yield response.follow(url, self.seller, OPTIONS)

def seller(self, response):
    yield {"sku": response.meta.get("sku") or response.request.headers["X-Sku"]}
"""


@pytest.fixture
def sellers(shop, site):
    site.pages |= {"/seller/0": "zero", "/seller/1": "one"}
    return lambda options, more="": shop.spider(SELLERS.replace("OPTIONS", options) + more)


@pytest.mark.parametrize(
    ("options", "workers"), [("meta={'sku': sku}", 2), ("headers={'X-Sku': sku}", 1)]
)
def test_merged_requests_are_counted_and_explained(db, project, sellers, site, options, workers):
    sellers(options)
    for night in ([], ["--refresh"]):
        shown = said(project.crawl("job", "--workers", workers, *night))
        assert len(project.items()) == 2
        assert "18 requests merged" in shown and site.url("/seller/") in shown
        assert "key=" in shown and "self.fetch" in shown


@pytest.mark.parametrize("method", ["start(self)", "parse(self, response)"])
@pytest.mark.parametrize("order", [1, -1])
def test_so_are_those_of_one_page_or_of_the_start(project, site, method, order):
    site.default = ""
    body = f"""
    def {method}:
        for headers in [{{}}, {{"Accept-Language": "de"}}][::{order}]:
            yield Request({site.url("/a")!r}, self.page, headers=headers)
    def page(self, response): yield {{"n": 1}}
    """
    project.spider(site.url(), body=body)
    assert "1 request merged" in said(project.crawl())
    assert "1 request merged" in said(project.crawl())


def test_the_counts_outlast_a_budget_and_a_reparse_but_not_a_mended_spider(project, sellers):
    sellers("meta={'sku': sku}")
    project.crawl()
    assert "18 requests merged" in said(project.crawl("reparse", "job"))
    for _ in range(2):
        assert "18 requests merged" in said(project.crawl("job", "--refresh", "-s", "budget=3"))
    sellers("meta={'sku': sku}, key=sku")
    assert "merged" not in said(project.crawl("job", "--refresh", code=None))


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ("f'/old/{n}', meta={'n': n}", "8 requests merged"),
        ("f'/new/{n}', key=n % 2", "8 requests with the key of another URL"),
    ],
)
def test_a_redirect_or_a_key_merges_in_no_silence(project, site, options, word):
    site.default = ""
    site.pages = {f"/old/{n}": redirect(f"/new/{n % 2}", 301) for n in range(10)}
    body = f"""
    def parse(self, response):
        yield from (response.follow({options}, callback=self.page) for n in range(10))
    def page(self, response): yield {{"url": response.url}}
    """
    project.spider(site.url(), body=body)
    assert word in said(project.crawl())


def test_a_job_that_never_finishes_its_first_refresh_is_told_too(shop):
    shop.later(0).crawl("job", "--refresh", "--limit", 3)
    shop.later(24).crawl("job", "--refresh", "--limit", 3, code=5)


def test_a_bare_link_or_an_equal_request_loses_nothing(project, site):
    site.pages = {path: links("/", "/a", "/b") for path in ("/", "/a", "/b")}
    body = """
    def parse(self, response):
        headers = {"Referer": response.url}
        yield from response.follow_all(callback=self.parse, meta={"shop": 1}, headers=headers)
        yield from response.follow_all()
        yield {"url": response.url}
    def start(self): yield Request(self.start_urls[0], meta={"shop": 1})
    """
    project.spider(site.url(), body=body)
    assert len(project.crawl().stderr.splitlines()) == 1


REUSING = "meta={'sku': sku}, key=f'seller of {sku}', reuse=True"


def test_a_reused_page_that_nobody_requests_is_a_failure(db, project, sellers):
    sellers(REUSING)
    project.crawl(code=3)
    assert len(project.failed()) == 20
    assert "nothing requests its URL" in project.failed()[0]["error"]


def test_a_reused_page_may_be_found_late_and_may_fail(project, sellers, site):
    site.pages["/late"] = slowly(1, page("/seller/0", "/seller/1"))
    more = """
def start(self): yield from [self.start_urls[0], Request(self.start_urls[0] + "late", self.late)]
def late(self, response): yield from response.follow_all("a.more")
"""
    sellers(REUSING, more)
    project.crawl()
    assert len(project.items()) == 20
    site.pages["/seller/0"] = BROKEN
    project.crawl("job", "--refresh", code=5)
    assert sum(item["_stale"] for item in project.items("--with-source")) == 10


@pytest.mark.parametrize("pages", [1, 5, 100])
def test_items_behind_a_different_one_are_counted_and_explained(project, site, pages):
    rows = [{"title": n % 10, "n": n} for n in range(100)]
    size = 100 // pages
    site.pages = {f"/{n}": json.dumps(rows[n * size : (n + 1) * size]) for n in range(pages)}
    body = "def parse(self, response): yield from response.json()"
    project.spider(*map(site.url, site.pages), body=body, item_key="title")
    for night in ([], ["--refresh"]):
        shown = said(project.crawl("job", *night))
        assert "90 items hidden by a different one" in shown
        assert "item_key" in shown and site.url() in shown


def test_an_equal_item_is_counted_only_where_one_asks(project, site):
    site.pages = {"/a": "", "/b": ""}
    body = "def parse(self, response): yield from ({'n': 1, 'at': time.time()} for _ in 'ab')"
    project.spider(*map(site.url, site.pages), body=body, item_key="n", ignore_fields="at")
    assert len(project.crawl().stderr.splitlines()) == 1
    assert "1 item hidden as a copy" in project.crawl("status", "job").stdout


def test_each_download_has_a_row_whatever_key_its_meta_has(project, site):
    site.default = lambda hit: reply(hit.path, content_type="image/png")
    site.pages["/"] = ""
    body = """
    def parse(self, response):
        yield {"sku": 1, "price": 2}
        for side in ("front", "back"):
            yield Download(f"{response.url}{side}.png", meta={"sku": 1})
    """
    project.spider(site.url(), body=body, item_key="sku")
    project.crawl("job", "-o", "sqlite:///out.db")
    assert len(project.items()) == 3
    assert "0 new, 0 changed, 0 gone" in said(project.crawl("job", "--refresh"))


@pytest.mark.parametrize("late", ["/a", "/b"])
def test_a_callback_that_skips_what_it_has_seen_loses_nothing_in_silence(project, site, late):
    site.pages = {"/a": page(products=SKUS), "/b": page(products=SKUS)}
    site.pages[late] = slowly(1, site.pages[late])
    site.default = ""
    body = """
    seen = set()
    def parse(self, response):
        yield from response.follow_all("a", self.product, meta={"category": response.url[-1]})
    def product(self, response):
        if response.url not in self.seen:
            self.seen.add(response.url)
            yield {"url": response.url}
    """
    project.spider(site.url("/a"), site.url("/b"), body=body)
    for night in ([], ["--refresh"]):
        result = project.crawl("job", *night, code=None)
        assert len(project.items()) == 20
        assert result.returncode == 0 or "item_key" in project.failed()[0]["error"]


def test_a_downloads_meta_that_gives_way_is_counted(project, site):
    site.default = "a file"
    project.spider(body=f"def start(self): yield Download({site.url()!r}, meta={{'size': 'XL'}})")
    assert "1 downloads lost a field of meta" in said(project.crawl())


def test_earlier_runs_that_kept_results_hinder_no_message(hook, project):
    project.batch("def start(self): return map(Task, 'abc')\ndef process(self, task): return 1")
    for _ in range(3):
        project.crawl("job", "--refresh")
    project.batch("""
    def process(self, task): pass
    def check_run(self, run): raise Fail("no good")
    """)
    project.crawl("job", "--refresh", code=4)
    assert hook.titles() == ["job: run 4 is held"]


def test_a_refresh_counts_the_results_that_it_keeps(project):
    project.batch("""
    stages = ("look_up",)
    def start(self): return map(Task, "abc")
    def look_up(self, task): return {"price": open("price").read()}
    """)
    project.write("price", "1")
    project.crawl()
    project.write("price", "2")
    shown = said(project.crawl("job", "--refresh"))
    assert "kept the results of 3 finished tasks" in shown
    project.crawl(*shown.partition("To run them again: crawl ")[2].split())
    assert "kept" not in said(project.crawl())
    assert project.items() == [{"price": "2"}] * 3


# At a terminal, and in Python


@pytest.mark.parametrize("words", [["job"], ["all"], ["all", "spiders/job.py"]])
def test_fresh_asks_at_a_terminal_before_it_erases_a_history(project, shop, words):
    def typed(answer):
        ours, theirs = pty.openpty()
        os.write(ours, answer)
        command = [*project.command, *words, "--fresh"]
        code = subprocess.run(command, stdin=theirs, stdout=theirs, stderr=theirs).returncode
        os.close(theirs)
        screen = os.read(ours, 9999).decode()
        os.close(ours)
        return code, "job has 2 runs" in screen, len(project.runs())

    project.crawl()
    project.crawl("job", "--refresh")
    assert typed(b"\n") == (2, True, 2)
    assert typed(b"y\n") == (0, True, 1)
    assert typed(b"") == (0, False, 1)
    project.crawl("job", "--refresh")
    project.crawl(*words, "--fresh")  # as a script
    assert len(project.runs()) == 1


BLOCKED = "the spider's code has been blocked"


def test_a_machine_that_keeps_us_waiting_is_not_blamed_on_the_spider(project, site):
    site.default = lambda hit: links(*(f"{hit.path}{n}" for n in range(3))) + "<p>word" * 20_000
    project.spider(site.url("/0"), settings={"per_host": 16})
    process = project.start()
    wait_until(lambda: len(site.log) > 20)
    for _ in range(16):  # as a throttled container gets a sliver of each period
        os.kill(process.pid, signal.SIGSTOP)
        time.sleep(0.4)
        os.kill(process.pid, signal.SIGCONT)
        time.sleep(0.03)
    assert process.poll() is None
    assert BLOCKED not in process.log.read_text()


def test_a_spider_that_sleeps_is(project, site):
    site.tree(150)
    body = "def parse(self, response):\n    time.sleep(0.03)\n    yield from response.follow_all()"
    project.spider(site.url("/0"), body=body)
    assert BLOCKED in project.crawl().stderr


NOTEBOOK = """
import asyncio, sys, crawler

def cell(selector):
    exec(f'''
class Job(crawler.Spider):
    start_urls = [{sys.argv[1]!r}]
    def parse(self, response): yield dict(title=response.get({selector!r}))
''', globals())
    print("cell", file=sys.stderr, flush=True)
    asyncio.run(crawler.arun(Job))

for selector in ("h2", "h2", "h1"):
    cell(selector)
"""


def python(code, *words):
    result = subprocess.run([sys.executable, "-c", code, *words], capture_output=True, text=True)
    assert not result.returncode, result.stderr
    return result


def test_a_notebook_gets_the_hints_of_the_command(site):
    site.pages["/"] = "<h1>Title</h1>"
    _, first, same, mended = python(NOTEBOOK, site.url()).stderr.split("cell\n")
    assert first == ""
    assert "refresh=True" in same and "has changed" not in same
    assert "code has changed" in mended and "reparse=True" in mended


DAEMON = """
import multiprocessing, crawler

def process(task): pass

def run(_):
    try:
        crawler.run_tasks(process, {"a": 1}, workers=2)
    except crawler.UsageError as error:
        return str(error)

with multiprocessing.get_context("fork").Pool(1) as pool:
    print(*pool.map(run, [0]))
"""


def test_a_daemon_process_is_told_why_it_has_no_workers():
    assert "use workers=1" in python(DAEMON).stdout


def test_a_file_that_the_spider_leaves_open_is_flushed(project):
    project.batch("""
    log = open("log", "a")
    def start(self): yield Task("a")
    def process(self, task): self.log.write("done")
    """)
    subprocess.run([*project.command, "job"], check=True, capture_output=True)
    assert project.lines("log") == ["done"]
