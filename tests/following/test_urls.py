"""Which links are followed, what is requested, and what counts as one page."""

import json
import random
import socket

import ada_url
import pytest
from conftest import Follow, crawl, response_to, shared
from website import in_turn, links, redirect, reply

import crawler
from crawler import Request


def test_the_web_platform_tests_resolve():
    cases = json.loads(shared("wpt/urltestdata.json").read_text())
    valid = [c for c in cases if isinstance(c, dict) and c.get("protocol") in ("http:", "https:")]
    assert len(valid) > 200
    for case in valid:
        if (case["base"] or "").startswith("http"):
            found = response_to("", case["base"]).urljoin(case["input"])
        else:
            found = Request(case["input"]).url
        assert found == case["href"].partition("#")[0], case


def test_cached_resolution_agrees_with_the_standard_on_random_links():
    chance = random.Random(7)
    pieces = [
        "a",
        "b/",
        "/",
        "//",
        "..",
        ".",
        "?",
        "?q=/",
        "#",
        " ",
        "\n",
        "\\",
        "%2e",
        "http:",
        "é",
        ":",
    ]
    bases = ["http://h/", "http://h/a/b", "http://h/a/c?x=/y", "https://u:p@h:8/a/", "http://i/a/b"]
    responses = [response_to("", base) for base in bases]
    for _ in range(4000):
        href = "".join(chance.choices(pieces, k=chance.randrange(5)))
        for base, response in zip(bases, responses, strict=True):
            if (
                ada_url.URL.can_parse(href, base)
                and (url := ada_url.join_url(base, href))[:4] == "http"
            ):
                assert response.urljoin(href) == url.partition("#")[0], (base, href)


def test_respelling_a_url_keeps_its_identity_and_changing_it_does_not():
    chance = random.Random(11)
    for _ in range(500):
        path = "".join(chance.choices("abAB1-~", k=6))
        escaped = "".join(chance.choice([c, f"%{ord(c):02x}", f"%{ord(c):02X}"]) for c in path)
        identity = Request(f"http://h.test/{path}?a=1&b=2").identity
        assert Request(f"HTTP://H.test:80/x/../{escaped}?a=1&b=2#top").identity == identity
        for other in (
            f"{path}/?a=1&b=2",
            f"{path}?b=2&a=1",
            f"{path}c?a=1&b=2",
            f"/{path}?a=1&b=2",
        ):
            assert Request(f"http://h.test/{other}").identity != identity


def test_pages_that_may_differ_are_all_requested_as_written(site):
    paths = ["/Ab", "/ab", "/a/", "/a", "/a%2Fb", "/a/b", "/n%231", "/n%232", "/?q=%E9", "/?q=%E8"]
    paths += ["/%7euser", "/?b=1&a=2", "/?q=a+b|c[0]", "/a;v=1"]
    site.pages = {**dict.fromkeys(paths, "x"), "/": links(*paths)}
    crawl(site.url())
    assert site.hits == dict.fromkeys([*paths, "/"], 1)


def test_spellings_of_one_page_are_fetched_once(site):
    site.pages = {"/": links("/a#x", "/x/../a", f"HTTP://LOCALHOST:{site.port}/a", "%61"), "/a": ""}
    site.pages["/%61"] = ""
    crawl(f"http://localhost:{site.port}/")
    assert site.hits == {"/": 1, "/a": 1}


@pytest.mark.parametrize("each", [False, True])
def test_links_that_lead_nowhere_are_counted_and_the_rest_followed(project, site, each):
    site.pages = {
        "/": links("http://[oops", "javascript:x()", "mailto:a@b") + "<a href></a><a></a>"
    }
    site.pages |= {"/": site.pages["/"] + links("/ok"), "/ok": ""}

    class Each(Follow):
        def parse(self, response):
            return [response.follow(a.attributes.get("href")) for a in response.css("a[href]")]

    summary, _ = crawl(site.url(), spider=Each if each else Follow)
    assert (site.hits, summary.failed) == ({"/": 1, "/ok": 1}, 0)
    assert project.status()["dropped"]["not HTTP"] == 2


def test_links_are_requested_as_a_browser_would(site):
    gbk = (
        '<meta charset=gbk><base href="/base/">' + links("中?q=中😀".replace("😀", "&#128512;"))
    ).encode("gbk")
    site.pages = {"/": links(" /a b\n/c ", "/中文?q=中", "/gbk", "\\back"), "/gbk": gbk}
    crawl(site.url())
    assert site.hits.keys() - site.pages.keys() == {
        "/a%20b/c",
        "/%E4%B8%AD%E6%96%87?q=%E4%B8%AD",
        "/base/%E4%B8%AD?q=%D6%D0%26%23128512%3B",
        "/back",
    }
    assert Request("http://Bücher.example/").url == "http://xn--bcher-kva.example/"


def test_scope_of_follow_all_follow_and_allowed_domains():
    html = links(
        "//www.example.com/1", "//sub.example.com/2", "//other.org/3", "/a.PDF", "/b.zip?x"
    )

    class Both(crawler.Spider):
        def parse(self, response):
            yield from response.follow_all()
            yield response.follow("//notexample.com/4")

    spider = Both()
    assert [r.url[-1] for r in crawler.parse_html(spider.parse, html).requests] == ["1", "4"]
    spider.allowed_domains = ["Example.com", "https://other.org/"]
    assert [r.url[-1] for r in crawler.parse_html(spider.parse, html).requests] == ["1", "2", "3"]


@pytest.mark.parametrize(
    "trap",
    [
        lambda hit: links("a/"),
        lambda hit: links("1/"),
        lambda hit: links(f"{hit.path}{'&' if '?' in hit.path else '?'}p=1"),
        lambda hit: links(f"{hit.path}{'x' * 200}"),
    ],
)
def test_traps_end_and_are_counted(project, site, trap):
    site.default = trap
    crawl(site.url("/a/"), robots=False)
    assert len(site.hits) < 30
    assert sum(project.status()["dropped"].values()) == 1


def test_max_depth_goes_by_the_shortest_road_even_if_it_arrives_last(project, site):
    def after_the_long_road(_):
        while not site.hits["/shared"]:
            pass
        return links("/shared")

    site.pages = {"/": links("/slow", "/a"), "/a": links("/b"), "/b": links("/shared")}
    site.pages |= {"/slow": after_the_long_road, "/shared": links("/leaf"), "/leaf": links("/deep")}
    _, urls = crawl(site.url(), max_depth=3)
    assert urls == sorted(map(site.url, site.pages))
    assert "/deep" not in site.hits
    assert project.status()["dropped"]["too deep"]


def test_higher_priority_goes_first(site):
    site.default = ""

    class Ranked(Follow):
        def start(self):
            return [Request(site.url(f"/{p}"), priority=p) for p in (0, 5, -3, 9, 1)]

    crawl(spider=Ranked, concurrency=1)
    assert list(site.hits) == ["/9", "/5", "/1", "/0", "/-3"]


@pytest.mark.parametrize("via", ["/a", "/set"])
def test_a_redirect_that_sets_a_cookie_and_comes_back_gives_one_item(site, via):
    site.pages["/set"] = redirect("/a", set_cookie="seen=1")
    first = redirect(via, set_cookie="seen=1") if via == "/a" else redirect(via)
    site.pages["/a"] = lambda hit: "in" if hit.headers["cookie"] else first
    assert crawl(site.url("/a"))[1] == [site.url("/a")]


@pytest.mark.parametrize("linked", [["/new"], []])
def test_many_roads_to_one_page_give_one_item(site, linked):
    site.pages = {"/": links("/old1", "/old2", *linked), "/new": links("/new")}
    site.pages |= {"/old1": redirect("/new"), "/old2": redirect("/old1", 301)}
    assert crawl(site.url())[1] == [site.url(), site.url("/new")]


def test_bad_redirects_end_at_once_with_their_reason(project, site):
    site.pages = {"/a": redirect("/b"), "/b": redirect("/a"), "/broken": redirect("http://[x")}
    site.pages |= {"/mail": redirect("mailto:a@b"), "/nowhere": reply("", 302)}
    crawl(*map(site.url, ["/a", "/broken", "/mail", "/nowhere"]))
    assert {f["cause"] for f in project.failed()} == {"redirect loop", "bad redirect", "HTTP 302"}
    assert (site.hits["/a"], site.hits["/b"]) == (1, 1)
    assert project.status()["skips"] == {"redirect: not HTTP": 1}


def test_a_redirect_keeps_or_drops_the_body_and_reads_a_raw_location(site):
    site.pages = {
        "/307": redirect("/kept", 307),
        "/303": redirect("/é".encode().decode("latin-1"), 303),
    }
    site.pages |= {"/kept": "", "/%C3%A9": ""}

    class Posting(Follow):
        def start(self):
            return [Request(site.url(path), method="POST", data="x") for path in ("/307", "/303")]

    crawl(spider=Posting)
    assert [(h.method, h.body) for h in map(site.last, ("/kept", "/%C3%A9"))] == [
        ("POST", b"x"),
        ("GET", b""),
    ]


def test_a_start_url_may_move_to_another_host_without_its_credentials(project, new_site):
    old, new, outside = new_site(), new_site("127.0.0.2"), new_site("127.0.0.3")
    old.pages["/"] = redirect(new.url(), set_cookie="old=1")
    new.pages = {"/": links("/a", "/out", "/in"), "/a": "", "/out": redirect(outside.url())}
    new.pages |= {"/in": redirect("/private"), "/robots.txt": "User-agent: *\nDisallow: /private"}

    class Authorised(Follow):
        def start(self):
            yield Request(old.url(), headers={"authorization": "Bearer t", "Cookie": "a=b"})

    assert crawl(spider=Authorised)[1] == [new.url(), new.url("/a")]
    assert old.last("/").headers["authorization"] == "Bearer t"
    assert not any(hit.headers["authorization"] or hit.headers["cookie"] for hit in new.log)
    assert not outside.log
    assert project.status()["skips"] == {"redirect: out of scope": 1, "barred by robots.txt": 1}
    crawl(spider=Authorised, options={"refresh": True})
    assert not any(hit.headers["authorization"] for hit in new.log)


def test_a_password_in_a_url_is_sent_and_never_shown(project, site):
    site.pages = {"/": links("/a?token=hush"), "/a?token=hush": in_turn(reply("", 404))}
    project.spider(site.url().replace("//", "//me:hush@"))
    shown = project.crawl("job", "--log-level", "debug", "-o", "-", code=3)
    assert site.last("/a?token=hush").headers["authorization"] == "Basic bWU6aHVzaA=="
    assert "hush" not in shown.stderr + shown.stdout + json.dumps(project.failed())


def test_a_public_site_cannot_lead_to_a_private_address(project, new_site, monkeypatch):
    shop, inside = new_site(), new_site("127.0.0.2")
    addresses = {"shop.test": "127.0.0.1", "inside.test": "127.0.0.2"}
    lookup = socket.getaddrinfo
    monkeypatch.setattr(
        socket, "getaddrinfo", lambda host, *a, **k: lookup(addresses[host], *a, **k)
    )
    named = f"http://inside.test:{inside.port}"
    targets = [inside.url("/1"), f"{named}/2", f"http://0x7f000002:{inside.port}/3", "/hop"]
    targets.append(f"http://[::ffff:127.0.0.2]:{inside.port}/5")
    shop.pages = {"/": links(*targets), "/hop": redirect(f"{named}/4")}
    inside.default = ""

    class Anywhere(Follow):
        start_urls = [f"http://shop.test:{shop.port}/"]

        def parse(self, response):
            return map(response.follow, response.css("a"))

    crawl(spider=Anywhere)
    assert not inside.log
    assert project.status()["skips"] == {"private address": 5}
    crawl(spider=Anywhere, private_hosts="inside.test", options={"fresh": True})
    assert inside.hits.keys() == {"/2", "/4"}


def test_a_redirect_keeps_its_results_if_the_known_page_failed_or_had_another_callback(
    project, site
):
    site.pages = {"/p": "", "/id": redirect("/p"), "/door": redirect("/locked", set_cookie="key=1")}
    site.pages["/locked"] = lambda hit: "" if hit.headers["cookie"] else reply("", 403)

    class Two(Follow):
        def start(self):
            yield from (site.url("/p"), site.url("/locked"), site.url("/door"))
            yield Request(site.url("/id"), self.product)

        def product(self, response):
            return {"url": "product"}

    crawl(spider=Two, concurrency=1, options={"limit": 2})
    summary, urls = crawl(spider=Two)
    assert (urls, summary.failed) == ([site.url("/locked"), site.url("/p"), "product"], 0)
    assert project.status("--key", site.url("/id"))["redirects_to"] == site.url("/p")
