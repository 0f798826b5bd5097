"""On every kind of night, all that shows how a job is doing says the same."""

import json
import runpy
from pathlib import Path
from typing import NamedTuple

import pytest
from nights import BROKEN, NOTICE, Shop, named, page
from parsel import Selector
from webhook import Webhook
from website import reply

import crawler

SKUS = named(20)
LISTING = page(products=SKUS)


class Night(NamedTuple):
    verdict: str
    code: int
    says: str | None  # in the summary, `status`, the report, `Summary` and any message
    pages: dict = {}
    message: str | None = None  # the end of its title
    before: tuple = ({},)  # the options of each earlier command, on the healthy site
    options: dict = {}
    settings: dict = {}
    attributes: dict = {}


def products(answer, count):
    return {f"/p/{sku}": answer for sku in SKUS[:count]}


CUT_SHORT = {"refresh": True, "limit": 2}
NIGHTS = {
    "clean": Night("fine", 0, None),
    "a price changes": Night("fine", 0, None, {"/p/n000": page(rows={"n000": 2})}, "has changes"),
    "a few pages fail": Night("failures", 3, "Failures: 2 of 21 pages", products(BROKEN, 2)),
    "many fail": Night("stale", 5, "Stale: 9 of 20 items", products(BROKEN, 9), "is too stale"),
    "maintenance": Night("held", 4, "Held: readers still get run 1", {"/": NOTICE}, "is held"),
    "always dead": Night(
        "unanswered", 5, "no page answered", {"/": BROKEN}, "got no answer", before=()
    ),
    "no items": Night("empty", 0, "no page gave an item", {"/": NOTICE}, before=()),
    "cut short": Night("stopped", 0, "Stopped: run 2 has 19 pages pending", options={"limit": 2}),
    "cut short again": Night(
        "abandoned",
        5,
        "2 refreshes in a row have not finished",
        message="did not finish, again",
        before=({}, CUT_SHORT),
        options={"limit": 2},
        settings={"resume_within": 0.001},
    ),
    "told to wait": Night(
        "stranded",
        3,
        "Stranded: 1 host down or paused",
        {"/p/n019": reply("", 429, retry_after=3000)},
        settings={"outage_patience": 0.2, "max_attempts": 2, "per_host": 1},
        before=(),
    ),
    "a key is shared": Night(
        "fine", 0, "19 items hidden by a different one", before=(), attributes={"item_key": "price"}
    ),
    "faults": Night(
        "failures", 3, "Failures: 20 flaws", before=(), attributes={"item_fault": "flaw"}
    ),
    "nothing checked": Night(
        "unanswered",
        1,
        "nothing could be checked",
        {"/": BROKEN},
        "got no answer",
        before=(),
        attributes={"item_fault": "flaw"},
    ),
}


def text(node):
    return " ".join(node.xpath("string()").get().split())


@pytest.mark.parametrize("name", NIGHTS)
def test_all_agree(project, site, new_site, monkeypatch, name):
    night = NIGHTS[name]
    hook = Webhook(new_site())
    Shop(project, site).spider(settings=night.settings, **night.attributes)
    job = runpy.run_path("spiders/job.py")["Job"]
    site.pages["/"] = LISTING
    for db in (None, "program.db", "all.db"):
        for options in night.before:
            crawler.run(job, db=db, **options)
    site.pages |= night.pages
    monkeypatch.setenv("CRAWL_NOTIFY", hook.url)
    monkeypatch.setenv("CRAWL_NOTIFY_ON", "both")
    words = ["--refresh", *(f"--{option}={value}" for option, value in night.options.items())]

    shown = project.crawl("job", *words, code=night.code).stderr
    summary = crawler.run(job, db="program.db", refresh=True, **night.options)
    table = project.crawl("all", "--db", "all.db", *words, code=night.code).stderr.splitlines()
    status = project.status()
    [listed] = json.loads(project.crawl("list", "--json").stdout)
    closing = project.crawl("report", "--all", "-o", "health/").stderr
    report = Selector(Path("health/job.html").read_text())
    messages = hook.take()

    assert summary.exit_code == night.code
    assert {
        summary.verdict,
        status["verdict"],
        listed["verdict"],
        table[-2].split()[1].replace("finished", "fine"),
        report.css("title::text").get().partition(":")[0].lower(),
    } == {night.verdict}
    is_calm = night.verdict == "fine"
    assert ("none with trouble" in closing) == ("none with trouble" in table[-1]) == is_calm
    assert [one.kind for one in summary.findings] == [one["kind"] for one in status["findings"]]

    titles = [f"job: run {summary.run} {night.message}"] * 3 if night.message else []
    assert [message["title"] for message in messages] == titles
    if night.says is None:
        assert len(shown.splitlines()) == 2 and not summary.findings
        return
    accounts = [shown, project.crawl("status", "job").stdout, text(report.css("main"))]
    accounts += [str(summary.findings[0]), *(message["message"] for message in messages)]
    assert all(night.says in account for account in accounts), accounts
