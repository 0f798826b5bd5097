"""Remembered settings, time limits, progress, help, and trying one callback."""

import json
import shlex

import pytest
from project import wait_until
from website import links, redirect, reply

from crawler.cli.invocation import Invocation
from crawler.cli.wording import Commands


def test_settings_are_remembered_and_secrets_asked_for(project, site):
    site.tree(30)
    project.spider(site.url("/0"))
    secret = ("-s", 'headers={"X-Shop": "hush"}')
    first = project.crawl("job", "--limit", 1, "-s", "user_agent=mine", *secret).stderr
    assert "hush" not in first
    assert all(b"hush" not in file.read_bytes() for file in project.folder.glob(".crawl/*.db"))
    suggested = shlex.split(first.partition("To resume:")[2])[1:]
    assert "replace FILL_IN" in project.refusal(*suggested)
    project.crawl("reparse", "job")
    assert "give -s headers=... again" in project.refusal("job")
    project.crawl("job", *secret, "-s", "proxy=ftp://h", code=2)
    assert "-s user_agent=mine" in project.crawl("job", "--limit", 1, *secret).stderr
    assert (site.log[-1].headers["user-agent"], site.log[-1].headers["x-shop"]) == ("mine", "hush")
    project.crawl("job", "--limit", 1, "-s", "headers=")
    assert (site.log[-1].headers["user-agent"], site.log[-1].headers["x-shop"]) == ("mine", None)
    project.run(limit=1, fresh=True)
    project.run(limit=1)
    assert site.log[-1].headers["user-agent"] == "crawler/0.1"


def test_help_and_unread_arguments_of_a_spider_in_a_package_elsewhere(project):
    project.write("far/x", "")
    project.write("far/shop/__init__.py", "")
    project.write("far/shop/near.py", "N = 7")
    path = project.write(
        "far/shop/job.py",
        '''
        import near, shop.near, crawler
        from .near import N
        class Job(crawler.Spider):
            """Sells hats."""
            size = N
            def __init__(self, colour="red"): pass
            def parse(self, response): yield {"a": self.late, "b": getattr(self, "maybe", 0)}
        ''',
    )
    shown = project.crawl(path, "--help").stdout
    assert all(part in shown for part in ("Sells hats.", "default: 7", "default: 'red'"))
    given = [f"-a{name}=1" for name in ("size", "colour", "late", "maybe", "include")]
    [warning] = [x for x in project.crawl(path, *given).stderr.splitlines() if "never reads" in x]
    assert warning.endswith("-a include; did you mean -s include?")


@pytest.mark.parametrize("workers", [1, 2])
def test_max_time_ends_a_wait_on_a_paused_host(project, site, workers):
    site.pages["/"] = reply("", 429, retry_after="300")
    project.spider(site.url())
    assert "1 pending" in project.crawl("job", "--max-time", 2, "--workers", workers).stderr
    assert "30m" in project.refusal("job", "--max-time", "soon")


def test_progress_says_what_it_waits_for(project, site, new_site):
    site.default = "ok"
    slow, paused = new_site(), new_site()
    slow.pages = {"/robots.txt": "User-agent: *\nCrawl-delay: 60", "/": links("/a")}
    paused.default = reply("", 429, retry_after="300")
    project.write(
        "spiders/job.py",
        f"""
        import asyncio, crawler
        class Delay(crawler.Batch):
            settings = {{"concurrency": 4}}
            def start(self): return [crawler.Task(str(n)) for n in range(500)]
            async def process(self, task): await self.fetch({site.url()!r})
        class Rate(Delay):
            settings = {{"rate_limit": 0.5, "delay": 0}}
        class Login(Delay):
            async def login(self): await asyncio.sleep(100)
        class Slow(crawler.Spider):
            start_urls = [{slow.url()!r}, {slow.url("/b")!r}, {paused.url()!r}]
            def parse(self, response): pass
        """,
    )
    expected = {
        "delay": ["delay"],
        "rate": ["rate_limit"],
        "login": ["a login"],
        "slow": ["Crawl-delay", "a pause"],
    }
    runs = {
        name: project.start(name, "--log-format", "json", "--workers", 1 + (name == "delay"))
        for name in expected
    }

    def lines(name):
        return [
            json.loads(x) for x in runs[name].log.read_text().splitlines() if "waiting_for" in x
        ]

    for name, waits in expected.items():
        wait_until(lambda name=name, w=waits: any(x["waiting_for"] == w for x in lines(name)), 25)
    wait_until(lambda: any(line["seconds_left"] for line in lines("delay")), 25)


def test_parse_uses_the_stored_page_or_else_the_live_one(project, site):
    site.pages = {
        "/": reply(links("/old"), set_cookie="id=7"),
        "/old": redirect("/new"),
        "/new": "<title>then</title>",
        "/other": "<title>live</title>",
    }
    body = """
    def parse(self, response):
        yield Request(response.url + "old", self.detail, meta={"n": 1})
    def detail(self, response):
        yield {"title": response.get("title"), **response.meta}
    def broken(self, response):
        yield 1 / 0
    """
    project.spider(site.url(), body=body)
    assert f"{site.url('/old')} -> detail" in project.crawl("parse", "job", site.url()).stderr
    assert not (project.folder / ".crawl").exists()
    project.run()
    before, seen = project.items(), len(site.log)
    stored = project.crawl("parse", "job", site.url("/old")).stdout
    assert (json.loads(stored), len(site.log)) == ({"title": "then", "n": 1}, seen)
    live = project.crawl("parse", "job", site.url("/other"), "--callback", "detail").stdout
    assert (json.loads(live), site.last("/other").headers["cookie"]) == ({"title": "live"}, "id=7")
    assert "1 / 0" in project.crawl("parse", "job", site.url(), "--callback=broken", code=1).stderr
    assert project.items() == before


@pytest.mark.parametrize(
    ("word", "shown"),
    [
        ("postgresql://me@h:5432/db", "postgresql://me@h:5432/db"),
        ("postgresql://me:a@b/c@h/db", "postgresql://me:FILL_IN@h/db"),
        ('headers={"Accept": "a/b"}', 'headers={"Accept": "a/b"}'),
        ("api_token=hush", "api_token=FILL_IN"),
        ("proxy=me:hush@h", "proxy=FILL_IN@h"),
    ],
)
def test_a_suggested_command_hides_only_secrets(word, shown):
    assert shlex.split(Commands(Invocation(words=[word])).repeat) == ["crawl", shown]
