"""An API that goes down under a batch job, and rows that are merely bad."""

import json
import os
import random
import re
import threading
import time

import pytest
from project import ROOT
from website import in_turn, links, reply

LOOKUP = """
def start(self):
    return (Task(n) for n in range(self.rows))

async def process(self, task):
    response = await self.fetch(Request(self.api + task.key, method=self.method))
    return response.raise_for_status().json()
"""
QUICK = {"delay": 0, "backoff_base": 0.05, "backoff_cap": 0.7, "max_attempts": 3}


def api(project, site, trouble, rows=200, method="GET", **settings):
    """`trouble` gets a row's number, and may give a reply in place of its record."""

    def answer(hit):
        number = int(hit.path[1:])
        return trouble(number) or json.dumps({"n": number})

    site.default = answer
    project.batch(LOOKUP, QUICK | settings, api=site.url("/"), rows=rows, method=method)


def outage(site, status, after, seconds):
    def trouble(_):
        is_down = len(site.log) > after and time.time() < site.log[after].time + seconds
        return is_down and reply('{"error": "boom"}', status)

    return trouble


def numbers(project):
    return sorted(item["n"] for item in project.items())


@pytest.mark.parametrize("status", [500, 408, 429])
def test_a_passing_status_is_retried_and_never_a_result(project, site, status):
    flaky = in_turn(reply('{"error": "boom"}', status), None)
    site.default = lambda hit: flaky(hit) or '{"n": 0}'
    body = LOOKUP.replace(".raise_for_status()", "")
    project.batch(body, QUICK, api=site.url("/"), rows=1, method="GET")
    project.crawl()
    assert project.items() == [{"n": 0}]


def test_an_accepted_status_reaches_the_stage_and_start_gets_any(project, site):
    site.default = reply("", 503)
    body = """
    async def start(self):
        yield Task("a", (await self.fetch(self.api)).status)
    async def process(self, task):
        return {"statuses": [task.payload, (await self.fetch(self.api + "500")).status]}
    """
    site.pages["/500"] = reply("", 500)
    project.batch(body, QUICK, api=site.url("/"), accept_statuses=[500])
    project.run()
    assert project.items() == [{"statuses": [503, 500]}]


@pytest.mark.parametrize(
    ("status", "rows", "after"), [(500, 200, 40), (401, 200, 40), (502, 100, 0), (500, 6, 3)]
)
def test_an_outage_or_an_expired_token_fails_no_task(project, site, status, rows, after):
    api(project, site, outage(site, status, after, seconds=2), rows, per_host=1)
    told = project.crawl().stderr
    assert numbers(project) == [*range(rows)]
    assert f"the stage process keeps failing (HTTP {status})" in told and "works again" in told
    assert len(site.log) < rows + 60


def test_a_stage_that_stays_down_leaves_its_tasks_pending(project, site):
    api(project, site, outage(site, 500, after=40, seconds=600), outage_patience=2)
    assert "Gave up waiting for stage process" in project.crawl(code=3).stderr
    assert (project.status()["failed"], project.status()["done"]) == (0, 40)
    site.default = lambda hit: json.dumps({"n": int(hit.path[1:])})
    project.crawl()
    assert numbers(project) == [*range(200)]


@pytest.mark.parametrize("method", ["GET", "POST"])
@pytest.mark.parametrize("status", [404, 500])
@pytest.mark.parametrize("bad", [range(40), range(60, 120), range(160, 200)], ids=str)
def test_bad_rows_that_stand_together_fail_and_stall_nothing(project, site, bad, status, method):
    # Bad rows at the very end are probed one by one, with a pause after each.
    api(project, site, lambda n: n in bad and reply("", status), method=method, backoff_cap=0.1)
    summary = project.run(code=3, max_time=40)
    assert (summary.failed, summary.pending) == (len(bad), 0)
    assert numbers(project) == [number for number in range(200) if number not in bad]


@pytest.mark.parametrize("first_bad", [0, 50])
def test_a_bug_or_a_refusal_in_a_stage_fails_its_tasks(project, first_bad):
    body = f"""
    def start(self):
        return (Task(n, n) for n in range(100))
    def process(self, task):
        if task.payload >= {first_bad}:
            raise Fail("too large")
    """
    project.batch(body, QUICK | {"backoff_cap": 0.1})
    summary = project.run(code=3, max_time=40)
    assert (summary.failed, summary.pending) == (100 - first_bad, 0)


def test_a_callbacks_fetch_waits_out_an_outage_and_its_404_is_not_the_pages(
    project, site, new_site
):
    other = new_site("127.0.0.2")
    other.default = lambda hit: outage(other, 500, after=3, seconds=1.5)(hit) or "1"
    paths = [f"/{n}" for n in range(12)]
    site.default, site.pages["/"] = "", links(*paths)
    body = """
    async def parse(self, response):
        price = (await self.fetch(self.api)).raise_for_status().text
        yield {"url": response.url, "price": price}
        yield response.follow_all()
    """
    project.spider(
        site.url(), body=body, api=other.url("/price"), settings=QUICK | {"max_attempts": 2}
    )
    project.run()
    assert [item["price"] for item in project.items()] == ["1"] * 13
    other.default = reply("", 404)
    assert project.run(refresh=True, code=5).items == 13


def test_the_run_says_which_setting_holds_a_stage_back(project, site):
    api(project, site, lambda number: None, rows=12, rate_limit=150, delay=0.1)
    told = project.crawl().stderr
    assert "rate_limit of 150 a second, but delay=0.1 allows 10 requests a second" in told
    advice = re.search(r"-s '(delay=.*)'", told)[1]
    assert "delay=" not in project.crawl("job", "--fresh", "-s", advice).stderr


class Bucket:
    """A rate limit, as an API keeps one."""

    def __init__(self, rate):
        self.rate, self.tokens, self.filled_at, self.lock = (
            rate,
            rate,
            time.time(),
            threading.Lock(),
        )

    def take(self):
        with self.lock:
            now = time.time()
            self.tokens = min(self.rate, self.tokens + (now - self.filled_at) * self.rate)
            self.filled_at, allowed = now, self.tokens >= 1
            self.tokens -= allowed
            return allowed


@pytest.mark.timeout(0)
def test_the_manuals_example_comes_through_a_bad_api(project, site):
    """At full size: TEST_FULL_SIZE=1 pytest -k manuals_example"""
    rows, seconds = (20_000, 30) if os.environ.get("TEST_FULL_SIZE") else (400, 3)
    manual = (ROOT / "docs/reference/batch.md").read_text()
    source = re.search(r"```python\n(# spiders/lookup.py\n.*?)```", manual, re.S)[1]
    project.write("spiders/lookup.py", source.replace("https://books.example", site.url("")))
    project.write("isbns.csv", "key\n" + "\n".join(map(str, range(rows))))
    chance, bucket, down = random.Random(1), Bucket(80), outage(site, 503, rows // 3, seconds)

    def answer(hit):
        isbn = hit.path.rpartition("/")[2]
        if failure := down(isbn) or (chance.random() < 0.05 and reply('{"error": "boom"}', 500)):
            return failure
        if not bucket.take():
            return reply('{"error": "slow down"}', 429, retry_after="1")
        return reply('{"error": "no"}', 404) if int(isbn) % 97 == 0 else json.dumps({"isbn": isbn})

    site.default = answer
    process = project.start("lookup", "--input", "isbns.csv", "-o", "books.jsonl")
    assert process.wait(1800) == 3
    failed = project.failed("--job", "lookup")
    assert {(int(row["key"]), row["status"]) for row in failed} == {
        (n, 404) for n in range(0, rows, 97)
    }
    found = sorted(int(json.loads(line)["isbn"]) for line in project.lines("books.jsonl"))
    assert found == [n for n in range(rows) if n % 97]
