"""Cookies, against what Chromium sends and what the released version stored."""

import subprocess
import sys

import httpx
import pytest
from conftest import Follow, crawl
from website import links, reply

from crawler.records.page import Page

PAST = "Thu, 01 Jan 2015 00:00:00 GMT"
DATES = [
    PAST,
    "Thursday, 01-Jan-15 00:00:00 GMT",
    "01-Jan-69 00:00:00",
    "01-Jan-70 00:00:01",
    "Thu Jan  1 0:0:0 2015",
    "2015 january 1 00:00:00",
    "01 Foo 2015 00:00:00",
    "31 Feb 2015 00:00:00",
    "01 Jan 2015 25:00:00",
    "01 Jan 2015",
    "31 Dec 9999 23:59:59",
    "0",
]
ATTRIBUTES = [
    *(f"Expires={date}" for date in DATES),
    *(f"Max-Age={age}" for age in ("3600.5", "0", "-1", "+0", "", "0x", "9" * 30)),
    *(f"Path={path}" for path in ("foo", "", "/", "/a/", "/a/b", "/A", "/x; Path=", "/" * 1025)),
    *(f"Domain={d}" for d in ("", "shop.co.uk", ".SHOP.co.uk", "www.shop.co.uk", "co.uk", "uk")),
    *(f"Domain={d}" for d in ("hop.co.uk", "x.shop.co.uk", "shop.co.uk.", "127.0.0.1", "0.0.1")),
    *("Domain=localhost", "Domain=a.test; Domain=shop.co.uk", "Version=2", "Port=1", "HttpOnly"),
    *("Secure", "secure=no", "SameSite=None", "SameSite=None; Secure", "SameSite=Strict"),
    f"Max-Age=99; Expires={PAST}",
    f"Max-Age=x; Expires={PAST}",
]
LINES = [
    *(f"c{n}=1; {attributes}" for n, attributes in enumerate(ATTRIBUTES)),
    *("bare", "=", "empty=", " a b = c d ", 'q="x;y"', "json={a:[1,2]}==", "$v=1", "path=1"),
    *("latin=caf\xe9", "utf=caf\xc3\xa9", "nbsp=\xa0x\x85", "control=a\x01b"),
    *("twice=1", "twice=2", "twice=3; Path=/", "gone=1", "gone=; Max-Age=0"),
    *("fits=" + "x" * 4092, "large=" + "x" * 4092),
    *("__Secure-a=1", "__Secure-b=1; Secure", "__secure-c=1", "=__Host-x; Path=/"),
    *("__Host-a=1; Secure; Path=/", "__Host-b=1; Secure", "__HOST-c=1; Path=/"),
    "__Host-d=1; Secure; Path=/; Domain=shop.co.uk",
]


def test_we_send_what_chromium_sends(site, chromium):
    from playwright.sync_api import sync_playwright

    # The site is the proxy of every host.
    setters = ["www.shop.co.uk", f"127.0.0.1:{site.port}", f"localhost:{site.port}"]
    hosts = [*setters, "shop.co.uk", "x.www.shop.co.uk", "rival.co.uk"]
    setting = [f"http://{host}/a/set" for host in setters]
    asking = [f"http://{host}{path}" for host in hosts for path in ("/", "/a", "/a/b/c", "/ab")]
    site.default, site.pages = "page", dict.fromkeys(setting, reply("page", set_cookie=LINES))

    def sent():
        cookies = {url: (site.last(url).headers["cookie"] or "").split("; ") for url in asking}
        site.log.clear()
        return cookies

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=chromium, proxy={"server": site.url("")})
        tab = tab.new_page()
        for url in setting + asking:
            tab.goto(url)
    theirs = sent()
    assert "latin=caf\xe9" in theirs["http://www.shop.co.uk/a"]
    for visited in (setting, asking):  # the second run has only what the first stored
        crawl(*visited, proxy=site.url(""))
    ours = sent()
    assert not {cookie for url in asking for cookie in {*ours[url]} ^ {*theirs[url]}}
    assert ours == theirs  # in the same order


class Hooked(Follow):
    def prepare_request(self, request):
        request.headers["X-Length"] = str(len(request.headers.get("cookie", "")))


@pytest.mark.parametrize("spider", [Follow, Hooked])
@pytest.mark.parametrize("transport", [None, httpx.AsyncHTTPTransport])
def test_a_value_goes_back_as_the_bytes_that_came(site, spider, transport):
    cookies = ["a=caf\xe9", "b=caf\xc3\xa9", "\xd6\xd0=\xff"]
    site.pages = {"/": reply(links("/next"), set_cookie=cookies), "/next": ""}
    crawl(site.url(), spider=spider, options={"transport": transport and transport()})
    assert site.last("/next").headers["cookie"] == "; ".join(cookies)


def receive(jar, line, url):
    for cookie in jar.offered(Page(url, 200, [("set-cookie", line)])):
        jar.set(cookie)


def test_http_cannot_replace_a_secure_cookie_and_the_oldest_goes():
    from crawler.fetch.cookies.jars import Jar, Jars
    from crawler.fetch.notes import Notes

    now = 1000
    jar = Jar("cookies a.test", Jars(Notes(None), lambda: now, has_cookies=False))
    receive(jar, "id=1; Secure", "https://a.test/")
    for line in ("id=2", "id=; Max-Age=0", "id=3; Domain=a.test; Path=/x", "b=1; Max-Age=5"):
        receive(jar, line, "http://a.test/")
    assert [jar.header(f"{s}://a.test/x") for s in ("https", "http")] == ["id=1; b=1", "b=1"]
    now += 5
    assert jar.header("https://a.test/") == "id=1"
    for n in range(180):
        receive(jar, f"c{n}=1", "http://a.test/")
    assert jar.header("https://a.test/") == "; ".join(f"c{n}=1" for n in range(180))


def test_the_released_version_s_cookies_are_still_sent(released, project, site):
    cookies = ["a=1", "bare", 'q="x y"; HttpOnly; Max-Age=999', "far=1; Path=/far", "gone=1"]
    start = f"http://localhost:{site.port}/"
    site.pages = {
        "/": reply(links("/clear"), set_cookie=cookies),
        "/clear": reply(links("/last"), set_cookie="gone=; Max-Age=0"),
        "/last": "",
    }
    released.spider(start)
    released.crawl("job", "--limit", "2", code=None)
    assert "/last" not in site.hits
    project.crawl()
    assert site.last("/last").headers["cookie"] == 'a=1; bare; q="x y"'


def test_a_crawl_imports_nothing_for_cookies_files_or_outputs_that_it_lacks(site):
    site.pages["/"] = "page"
    program = f"""
import sys, crawler
crawler.run(type("S", (crawler.Spider,), dict(
    name="job", start_urls=[{site.url()!r}], parse=lambda self, response: None)))
unwanted = {{"http.cookiejar", "publicsuffixlist", "crawler.fetch.cookies.set_cookie"}}
unwanted |= {{"pathvalidate", "crawler.exports.output"}}
print(unwanted & sys.modules.keys())
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
    assert site.hits == {"/": 1}
