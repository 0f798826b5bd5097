"""robots.txt, sitemaps, and hosts that push back or go down."""

import email.utils
import gzip
import itertools
import socket
import sqlite3
import time

import httpx
import pytest
import respx
from conftest import Follow, crawl, shared
from project import wait_until
from website import Raw, in_turn, links, redirect, reply


def mocked(files):
    """Options under which every host serves `files`, and a page for any other path."""
    router = respx.Router()
    router.route().mock(
        side_effect=lambda request: httpx.Response(200, content=files.get(request.url.path, b""))
    )
    return {"transport": httpx.MockTransport(router.async_handler), "fresh": True}, router


def test_robots_with_a_bom_bars_everything_and_the_summary_says_so(project, site):
    site.pages = {"/robots.txt": "\ufeffUser-agent: *\r\nDisallow: /", "/": "x"}
    project.spider(site.url())
    assert "1  barred by robots.txt" in project.crawl(code=5).stderr
    assert (site.hits, project.status()["skipped"]) == ({}, 1)
    project.crawl("retry", "job", "--skipped")
    project.crawl("job", "-s", "robots=false")
    assert project.urls() == [site.url()]


@pytest.mark.parametrize(
    ("name", "agent", "barred", "allowed"),
    [
        ("rfc9309-example-simple-robots", "foobot", ["/x"], ["/example/page.html"]),
        ("rfc9309-example-simple-robots", "bazbot", ["/example/page.html"], ["/example/x"]),
        ("rfc9309-example-simple-robots", "quxbot", [], ["/example/x"]),
        ("rfc9309-example-simple-robots", "foobotanist", ["/example/x", "/a.gif"], ["/x"]),
        (
            "rfc9309-example-longest-match-robots",
            "foobot",
            ["/example/page/disallowed.gif"],
            ["/example/page/"],
        ),
        ("rfc9309-example-rule-group-merging", "ExampleBot", ["/foo", "/bar", "/baz"], ["/x"]),
        ("robots-with-utf8-bom", "crawler", ["/profile", "/a/output/print"], ["/x"]),
        ("robots-with-utf16le-bom", "crawler", ["/profile"], ["/x"]),
        ("relative-sitemap-robots", "crawler", ["/cache/a"], ["/x"]),
        ("crawl-delay-group-merging", "yourbot", ["/private/", "/login/"], ["/x"]),
        ("crawl-delay-group-merging", "mybot", ["/private/"], []),
        ("wildcards", "crawler", ["/a/gcrnsts", "/wishlist/x"], ["/wishlist/universal1"]),
    ],
)
def test_public_robots_files(name, agent, barred, allowed):
    options, _ = mocked({"/robots.txt": shared(f"robots-cases/{name}.txt").read_bytes()})
    urls = [f"http://a.test{path}" for path in barred + allowed]
    summary, found = crawl(
        *urls, options=options, user_agent=f"Mozilla/5.0 (compatible; {agent}/1)"
    )
    assert (found, summary.skipped) == (sorted(urls[len(barred) :]), len(barred))


def test_crawl_delay_is_kept_and_robots_is_stored_for_a_day(project, site):
    site.tree(5)
    site.pages |= {"/robots.txt": redirect("/rules"), "/rules": "User-agent: *\nCrawl-delay: 0.4"}
    crawl(site.url("/0"), options={"limit": 3})
    crawl(site.url("/0"), options={"limit": 1})
    times = site.times()
    assert site.hits["/rules"] == 1
    assert (times[-1] - times[0]) / 4 > 0.35
    with sqlite3.connect(".crawl/job.db") as db:
        db.execute("UPDATE crawler_notes SET changed = changed - 86401")
    crawl(site.url("/0"))
    assert site.hits["/rules"] == 2


def test_pages_wait_while_robots_gives_503(project, site):
    site.pages = {"/robots.txt": reply("", 503), "/": "x"}
    project.spider(site.url(), settings={"outage_patience": 1})
    assert "outage_patience" in project.crawl(code=5).stderr
    assert (site.hits, project.status()["pending"]) == ({}, 1)
    site.pages["/robots.txt"] = reply("", 403)
    project.crawl("job", "-s", "outage_patience=30")
    assert project.urls() == [site.url()]


@pytest.mark.parametrize(
    ("name", "count", "sample"),
    [
        ("atom.xml", 1, "http://example.org/2003/12/13/atom03"),
        ("sitemap.ns.xml", 2, "http://www.example.com/1"),
        ("sitemap.badns.xml", 2, "http://www.example.com/2"),
        ("sitemap-with-bom.txt", 2, "http://www.domain.com/page1.html"),
        ("sitemap.txt", 2, "http://www.domain.com/page2.html"),
        ("sitemap.txt.gz", None, None),
        ("sitemap-images.xml", None, "http://www.example.com/images/some_image_landing_page.html"),
        ("sitemap-links.xml", None, "http://www.example.com/deutsch/"),
        ("xmlSitemap.gz", 5, "http://www.example.com/catalog?item=12&desc=vacation_hawaii"),
    ],
)
def test_public_sitemaps(name, count, sample):
    options, _ = mocked({"/map": shared(f"sitemaps/{name}").read_bytes()})
    _, urls = crawl(
        spider=type("S", (Follow,), {"sitemap_urls": "http://a.test/map"}), options=options
    )
    assert urls
    assert not any(url.endswith(".jpg") for url in urls)
    assert count in (None, len(urls))
    assert sample in (None, *urls)


def test_a_public_index_without_loc_elements():
    index = shared("sitemaps/sitemap.index.xml").read_bytes()
    options, router = mocked({"/map": index})
    crawl(spider=type("S", (Follow,), {"sitemap_urls": ["http://a.test/map"]}), options=options)
    asked = [call for call in router.calls if call.request.url.path == "/sitemap.jss"]
    assert len(asked) == index.count(b"<sitemap>")


def test_sitemaps_are_found_through_robots_and_indexes(project, site):
    urlset = f"""\n<?xml version="1.0"?><!DOCTYPE x [<!ENTITY e SYSTEM "file:///etc/hostname">]>
        <urlset><url><!-- new --><loc>\n {site.url("/a")} \n</loc></url>
        <url><loc>{site.url("/b?x=1&y=2")}</loc></url><url><loc>&e;</loc></url>
        <url><loc><![CDATA[{site.url("/c?x=1&y=2")}]]></loc></url></urlset>"""
    parts = ("/map.gz", "/map.txt", "/html", "/bomb.gz", "/index.xml")
    index = "".join(f"<sitemap><loc>{site.url(path)}</loc></sitemap>" for path in parts)
    site.default = "page"
    site.pages = {
        "/robots.txt": "Sitemap: /index.xml",
        "/index.xml": f"<sitemapindex>{index}</sitemapindex>",
        "/map.gz": gzip.compress(urlset.encode()),
        "/map.txt": f"\r\n{site.url('/d')}\r\n".encode("utf-16"),
        "/html": "<!doctype html><html><p>Not found",
        "/bomb.gz": gzip.compress(b" " * 53_000_000, 1),
    }
    _, urls = crawl(
        spider=type("S", (Follow,), {"sitemap_urls": [site.url("/robots.txt")]}), max_depth=0
    )
    assert urls == [*map(site.url, ["/a", "/b?x=1&y=2", "/c?x=1&y=2", "/d"])]
    assert {f["url"] for f in project.failed()} == {site.url("/html"), site.url("/bomb.gz")}


@pytest.mark.parametrize("as_date", [False, True])
def test_retry_after_pauses_the_whole_host_across_a_restart(project, site, as_date):
    urls = site.tree(8)

    def refuse(_):
        return reply(
            "",
            429,
            retry_after=email.utils.formatdate(time.time() + 6, usegmt=True) if as_date else 5,
        )

    site.pages["/1"] = in_turn(refuse, site.pages["/1"])
    project.spider(site.url("/0"), settings={"per_host": 1})
    project.kill_when(lambda: site.hits["/1"] and "paused" in project.status()["hosts"][0]["state"])
    project.crawl()
    refused = site.times("/1")[0]
    assert min(moment for moment in site.times() if moment > refused) >= refused + 5
    assert project.urls() == urls


def test_a_host_that_pushed_back_is_slowed_and_then_recovers(project, site):
    site.tree(60)
    site.pages["/1"] = in_turn(reply("", 503), site.pages["/1"])
    crawl(site.url("/0"), backoff_base=0.8, per_host=1, options={"limit": 4})
    assert project.status()["hosts"][0]["state"] == "slowed"
    assert min(b - a for a, b in itertools.pairwise(site.times()[1:])) > 0.05
    crawl(site.url("/0"))
    assert project.status()["hosts"][0]["state"] == "ok"


def test_fifteen_seconds_down_costs_no_page_under_default_settings(project, site):
    urls = site.tree(20)
    project.job(
        "Spider",
        "def parse(s, r): return [{'url': r.url}, *r.follow_all()]",
        start_urls=[site.url("/0")],
    )
    process = project.start()
    wait_until(lambda: len(site.hits) >= 6)
    site.stop()
    time.sleep(15)
    site.start()
    assert process.wait(90) == 0
    assert project.urls() == urls


@pytest.mark.parametrize("shape", ["chain", "wide"])
@pytest.mark.parametrize("symptom", [reply("", 502), reply("", 503), reply("", 500), Raw([])])
@pytest.mark.slow
def test_an_outage_behind_an_open_port_uses_no_attempts(site, symptom, shape):
    pages = {f"/{n}": links(f"/{n + 1}") for n in range(19)} | {"/19": "", "/robots.txt": ""}
    if shape == "wide":
        pages["/0"] = links(*pages)

    def answer(hit):
        times = site.times()
        is_down = len(times) > 4 and hit.time < times[4] + 2
        return symptom if is_down else pages[hit.path]

    site.default = answer
    summary, _ = crawl(site.url("/0"), max_attempts=2, backoff_cap=0.3)
    assert summary.failed == summary.pending == 0


def test_pages_stay_pending_after_outage_patience(project, site):
    urls = site.tree(30)
    crawl(site.url("/0"), options={"limit": 5})
    site.stop()
    summary, _ = crawl(site.url("/0"), outage_patience=1)
    assert (summary.exit_code, summary.failed, summary.stranded) == (
        3,
        0,
        [f"127.0.0.1:{site.port}"],
    )
    site.start()
    assert crawl(site.url("/0"))[1] == urls


@pytest.mark.parametrize("path", ["/robots.txt", "/"])
def test_a_redirect_to_a_host_that_stays_down_ends(project, site, new_site, path):
    target = new_site("127.0.0.2")
    target.pages[path] = reply("", 503, retry_after=7200 * (path == "/"))
    site.pages["/"] = redirect(target.url())
    crawl(site.url(), outage_patience=0.5)
    assert [letter["cause"] for letter in project.failed()] == ["redirect: host down"]


@pytest.mark.parametrize("robots", [True, False])
def test_a_host_that_never_answered_fails_all_its_pages_without_trying_each(project, robots):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        urls = [f"http://127.0.0.1:{closed.getsockname()[1]}/{n}" for n in range(200)]
        summary, _ = crawl(*urls, delay=0.25, robots=robots)
    assert summary.failed == 200
    assert project.status()["failures"] == {"cannot connect": 200}
    assert sum(letter["attempts"] for letter in project.failed()) < 250


@pytest.mark.parametrize("count", [1, 12])
@pytest.mark.parametrize("status", [500, 503])
def test_pages_that_always_fail_are_not_an_outage(site, status, count):
    bad = [f"/bad{n}" for n in range(count)]
    site.pages = {"/": links(*bad), **dict.fromkeys(bad, reply("", status))}
    summary, _ = crawl(site.url(), max_attempts=3)
    assert (summary.failed, summary.pending) == (count, 0)
    assert {site.hits[path] for path in bad} == {3}


def test_hosts_with_a_long_crawl_delay_hold_no_slots(project, new_site):
    slow, quick = [new_site() for _ in range(3)], new_site()
    for one in slow:
        one.pages["/robots.txt"] = "User-agent: *\nCrawl-delay: 100"
    urls = quick.tree(5)
    project.spider(*(one.url() for one in slow), quick.url("/0"), settings={"concurrency": 2})
    project.kill_when(lambda: len(quick.hits) == len(urls))
    assert not any(one.hits for one in slow)
