"""Faults of the network, on real sockets."""

import gzip
import itertools
import ssl
import time
import tracemalloc
import zlib

import brotli
import httpx
import pytest
import respx
import trustme
from conftest import Follow, crawl
from website import Raw, in_turn, links, redirect, reply, slowly

import crawler
from crawler.records.page import zstd

OK = b"HTTP/1.1 200 OK\r\nContent-Type: text/html\r\n"
PAGE = b"<title>whole</title>" + b"some text " * 5000


def deflate_raw(data):
    return zlib.compress(data, wbits=-15)


CODECS = [
    ("gzip", gzip.compress),
    ("deflate", zlib.compress),
    ("deflate", deflate_raw),
    ("br", lambda data: brotli.compress(data, quality=1)),
    ("zstd", zstd.compress),
]


@pytest.mark.parametrize(
    "fault",
    [
        *(reply("", status) for status in (500, 502, 503, 408, 429)),
        Raw([OK + b"Content-Length: 999\r\n\r\n<title>cut</title>"]),
        Raw([OK + b"Transfer-Encoding: chunked\r\n\r\n12\r\n<title>cut</title>\r\n"]),
        Raw([b"nonsense\r\n\r\n"]),
        Raw([]),
        Raw([3]),
        *(reply(pack(PAGE)[:-6], content_encoding=name) for name, pack in CODECS),
    ],
)
def test_a_passing_fault_is_retried_and_never_reaches_a_callback(site, fault):
    site.pages["/"] = in_turn(fault, fault, PAGE)
    crawl(site.url(), read_timeout=1)
    assert list(crawler.items("job")) == [{"url": site.url(), "title": "whole"}]
    assert site.hits["/"] == 3


def test_retries_back_off_and_end_in_a_dead_letter(project, site):
    site.pages = {
        "/": links("/bad", "/404", "/403"),
        "/bad": reply("", 500),
        "/403": reply("", 403),
    }
    summary, _ = crawl(site.url(), backoff_base=0.1, max_attempts=4)
    gaps = [b - a for a, b in itertools.pairwise(site.times("/bad"))]
    assert all(gap >= least for gap, least in zip(gaps, (0.1, 0.2, 0.4), strict=True))
    letters = {(f["url"], f["attempts"], f["status"], f["error"]) for f in project.failed()}
    assert letters == {
        (site.url("/bad"), 4, 500, "HTTP 500"),
        (site.url("/404"), 1, 404, "HTTP 404"),
        (site.url("/403"), 1, 403, "HTTP 403"),
    }
    assert (summary.failed, summary.succeeded, summary.exit_code) == (3, 1, 3)


def test_a_dripping_body_ends_at_the_request_timeout(project, site):
    site.pages["/"] = lambda _: Raw(itertools.chain([OK + b"\r\n"], itertools.cycle([b"x", 0.1])))
    crawl(site.url(), request_timeout=1, max_attempts=1)
    assert project.failed()[0]["cause"] == "request timeout"


@pytest.mark.parametrize(("name", "pack"), CODECS)
def test_compressed_bodies_are_read_within_max_body(project, site, name, pack):
    site.pages["/"] = reply(pack(PAGE), content_encoding=name)
    site.pages["/bomb"] = reply(pack(bytes(100_000_000)), content_encoding=name)
    crawl(site.url())
    tracemalloc.start()
    crawl(site.url("/bomb"), max_body="2 MB")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [item["title"] for item in crawler.items("job")] == ["whole"]
    assert [(f["cause"], f["attempts"]) for f in project.failed()] == [("over max_body", 1)]
    assert peak < 50_000_000  # it was not inflated and then measured


def test_an_endless_body_is_cut_off(project, site):
    site.pages["/"] = lambda _: Raw(itertools.chain([OK + b"\r\n"], itertools.repeat(b"x" * 9999)))
    crawl(site.url(), max_body=100_000)
    assert project.failed()[0]["cause"] == "over max_body"


def test_odd_but_usable_responses_are_read(site):
    many = b"".join(b"X-%d: y\r\n" % n for n in range(200))
    site.pages = {
        "/reason": Raw([b"HTTP/1.1 200 D\xe9j\xe0\r\nX-Name: \xe9\r\n\r\nx"]),
        "/headers": Raw([OK + many + b"X-Long: " + b"y" * 30_000 + b"\r\n\r\nx"]),
        "/binary": reply(bytes(range(256)) * 50, content_type="image/png"),
        "/members": reply(
            gzip.compress(b"<title>a") + gzip.compress(b"b"), content_encoding="gzip"
        ),
        "/label": reply("x", content_encoding="utf-8"),
        "/meta": "<p><meta",
        "/empty": reply("", 204),
    }
    _, urls = crawl(*map(site.url, site.pages))
    assert urls == sorted(map(site.url, site.pages))
    assert {"url": site.url("/members"), "title": "ab"} in crawler.items("job")


def test_certificates_are_verified_and_a_custom_authority_is_trusted(project, new_site):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    site = new_site(tls=context)
    site.pages["/"] = "secure"
    crawl(site.url())
    assert [(f["cause"], f["attempts"]) for f in project.failed()] == [("bad certificate", 1)]
    authority.cert_pem.write_to_path("ca.pem")
    assert crawl(site.url(), ca_file="ca.pem", options={"fresh": True})[1] == [site.url()]


@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_callback_that_blocks_for_five_seconds_fails_no_other_page(project, site, kind):
    paths = [f"/{n}" for n in range(30)]
    site.pages = {"/": links("/block", *paths), "/block": "", **dict.fromkeys(paths, slowly(0.2))}
    body = f"""
    {kind} parse(self, response):
        if "block" in response.url: time.sleep(5)
        yield {{"url": response.url}}
        yield response.follow_all()
    """
    project.spider(site.url(), body=body, settings={"max_attempts": 1, "request_timeout": 3})
    project.crawl()
    assert len(project.items()) == 32


def test_per_host_and_delay_hold(site):
    site.tree(30, wait=0.05)
    crawl(site.url("/0"), per_host=3)
    assert site.peak == 3
    site.log.clear()
    crawl(site.url("/0"), delay=0.06, options={"fresh": True})
    times = site.times()
    assert (times[-1] - times[0]) / 29 >= 0.045


def test_a_slow_host_holds_up_no_other(new_site):
    slow, quick = new_site(), new_site("127.0.0.2")
    quick.tree(60)

    def held_until_the_other_is_done(_):
        deadline = time.monotonic() + 8
        while len(quick.hits) < 60 and time.monotonic() < deadline:
            time.sleep(0.01)
        return reply("", 200 if len(quick.hits) == 60 else 404)

    slow.pages = {f"/{n}": held_until_the_other_is_done for n in range(100)}
    summary, _ = crawl(*map(slow.url, slow.pages), quick.url("/0"), concurrency=8, per_host=8)
    assert (summary.succeeded, summary.failed) == (160, 0)


def test_proxies_come_from_the_setting_in_rotation_or_from_the_environment(new_site, monkeypatch):
    proxies = [new_site(), new_site()]
    for proxy in proxies:
        proxy.default = "proxied"
    urls = [f"http://shop.test/{n}" for n in range(4)]
    listed = [proxies[0].url("").replace("//", "//me:secret@"), proxies[1].url("")]
    assert crawl(*urls, proxy=listed, robots=False)[1] == urls
    assert [len(proxy.log) for proxy in proxies] == [2, 2]
    assert proxies[0].log[0].headers["proxy-authorization"] == "Basic bWU6c2VjcmV0"

    direct = new_site("127.0.0.2")
    direct.pages["/"] = "direct"
    monkeypatch.setenv("HTTP_PROXY", proxies[1].url(""))
    monkeypatch.setenv("NO_PROXY", "127.0.0.2")
    crawl("http://shop.test/env", direct.url(), robots=False)
    assert (proxies[1].log[-1].path, direct.hits) == ("http://shop.test/env", {"/": 1})


def test_default_headers_and_the_hook_reach_the_site_but_not_where_it_redirects(new_site):
    site, other = new_site(), new_site("127.0.0.2")
    site.pages["/?signed=1"], other.pages["/"] = redirect(other.url()), "x"

    class Signing(Follow):
        async def prepare_request(self, request):
            request.headers["X-Signed"] = request.url.path
            request.url = request.url.copy_with(query=b"signed=1")

    headers = {"Accept-Language": "de", "X-Api-Key": "k"}
    crawl(site.url(), spider=Signing, headers=headers, user_agent="mybot/2", robots=False)
    names = ("user-agent", "accept-language", "x-api-key", "x-signed")
    assert [site.log[0].headers[name] for name in names] == ["mybot/2", "de", "k", "/"]
    assert [other.log[0].headers[name] for name in names] == ["mybot/2", "de", None, None]


def test_requests_are_built_as_asked_and_told_apart_by_method_body_and_key():
    router = respx.Router()
    route = router.route(host="api.test").respond(418, json={"n": 1})

    class Api(Follow):
        accept_statuses = [418]

        def start(self):
            url = "https://api.test/q"
            yield from [
                crawler.Request(url),
                crawler.Request(url),
                crawler.Request(url, key="again"),
            ]
            for _ in range(2):
                yield crawler.Request(url, method="post", json={"a": "中"}, meta={"page": 2})
                yield crawler.Request(url, method="POST", data={"a": [1, 2]}, headers={"x-a": "b"})

        def parse(self, response):
            yield {**response.json(), **response.meta, "status": response.status}

    crawl(
        spider=Api, robots=False, options={"transport": httpx.MockTransport(router.async_handler)}
    )
    sent = [call.request for call in route.calls]
    assert sorted((r.method, r.content, r.headers.get("content-type", "")) for r in sent) == [
        ("GET", b"", ""),
        ("GET", b"", ""),
        ("POST", b"a=1&a=2", "application/x-www-form-urlencoded"),
        ("POST", '{"a":"中"}'.encode(), "application/json"),
    ]
    assert {"n": 1, "page": 2, "status": 418} in crawler.items("job")


def test_a_line_break_in_a_header_fails_that_request_alone(project, site):
    site.default = "x"

    class Injecting(Follow):
        def start(self):
            yield crawler.Request(site.url("/bad"), headers={"X-A": "a\r\nX-B: b"})
            yield site.url()

    assert crawl(spider=Injecting)[1] == [site.url()]
    assert [f["cause"] for f in project.failed()] == ["bad request"]
    assert site.hits == {"/": 1}
