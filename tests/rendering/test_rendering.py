"""A rendered page is the page that Chromium shows."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from website import Raw, in_turn, redirect, reply, slowly

SHOW = "<body><h1></h1><script>const show = t => document.querySelector('h1').append(t);</script>"
NO_BROWSER = {**os.environ, "PATH": "", "PLAYWRIGHT_BROWSERS_PATH": "/nowhere"}


pytestmark = pytest.mark.usefixtures("chromium")


def script(code):
    return f"{SHOW}<script>{code}</script>"


def fetching(url):
    return script(f"fetch('{url}').then(r => r.text()).then(show)")


def in_chromium(urls):
    from playwright.sync_api import sync_playwright

    with sync_playwright() as driver:
        tab = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        return [tab.goto(url) and tab.inner_text("h1:not(:empty)") for url in urls]


def test_pages_are_as_in_chromium(project, site, new_site):
    other, js = new_site("127.0.0.2"), {"content_type": "text/javascript"}
    other.pages = {"/down": reply("", 502), "/frame": "<script>parent.postMessage(1, '*')</script>"}
    stream = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\n\r\n"
    overruled = """
        const set = name => document.cookie = name + '=script';
        setTimeout(() => ['same', 'gone', 'new', 'own'].forEach(set), 400);
        fetch('/set').then(() => show(document.cookie.split('; ').sort()))"""
    alike = {
        "/module": f"{SHOW}<script type=module src=/m.js></script>",
        "/style": "<link rel=stylesheet href=/s.css>"
        + script("onload = () => show(getComputedStyle(document.body).order)"),
        "/fetch": script("fetch('/moved').then(r => show(r.url + r.redirected))"),
        "/go": script("location = '/moved'"),
        "/stream": script("new EventSource('/events'); fetch('/poll'); show('live')"),
        "/others": script(f"fetch('{other.url('/down')}'); onmessage = () => show('framed')")
        + f"<iframe src={other.url('/frame')}></iframe>",
        "/cookies": reply(script(overruled), set_cookie=["same=site", "gone=site"]),
    }
    site.pages = alike | {
        "/set": slowly(1, reply(set_cookie=["same=site", "gone=; Max-Age=0", "new=site"])),
        "/m.js": redirect("/v2/m.js"),
        "/v2/m.js": reply("import {x} from './x.js'; show(x)", **js),
        "/v2/x.js": reply("export const x = 'module'", **js),
        "/s.css": redirect("/v2/s.css"),
        "/v2/s.css": reply("@import 'x.css';", content_type="text/css"),
        "/v2/x.css": reply("body {order: 7}", content_type="text/css"),
        "/moved": redirect("/v2/"),
        "/v2/": fetching("data"),
        "/v2/data": "arrived",
        "/events": Raw([stream, 30]),
        "/poll": slowly(30),
        "/flaky": fetching("/api"),
        "/api": in_turn(reply("", 502), reply("", 429), "mended"),
        "/slow": fetching("/late"),
        "/late": slowly(5.5, "late"),
        "/utf8": "<h1>café</h1>",
        "/shadow": "<h1><template shadowrootmode=open>a<slot name=n></slot><slot>c</slot>"
        "</template><i slot=n>b</i><i slot=none>hidden</i></h1>",
        "/": script("show(location.hash)") + "<a href='#/pears'></a><a href='/#!/plums'></a>"
        "<a href='#section'></a><a href='/?utm_source=x#/figs'></a>",
    }
    site.pages["/?utm_source=x"] = site.pages["/"]
    ours = {
        "/slow": "late",
        "/flaky": "mended",
        "/utf8": "café",
        "/shadow": "abc",
        "/#/pears": "#/pears",
    }
    ours |= {"/#!/plums": "#!/plums", "/?utm_source=x#/figs": "#/figs"}
    body = """
    def start(self):
        return [Request(url, render=True) for url in self.start_urls]
    def parse(self, response):
        yield {"url": response.request.url, "text": response.css_first("h1").text()}
        yield from response.follow_all("a", render=True)
    """
    starts = map(site.url, [*alike, "/slow", "/flaky", "/utf8", "/shadow", "/#/pears"])
    project.spider(*starts, body=body, settings={"read_timeout": 8})
    project.crawl()
    with ThreadPoolExecutor() as thread:
        shown = thread.submit(in_chromium, map(site.url, alike)).result()
    expected = [*zip(alike, shown, strict=True), *ours.items()]
    found = [(item["url"].removeprefix(site.url("")), item["text"]) for item in project.items()]
    assert sorted(found) == sorted(expected)
    assert site.hits["/flaky"] == 3


def test_wait_for_takes_any_selector_of_playwright(project, site):
    late = script("setTimeout(() => show('late'), 1500)")
    hidden = "<p><template shadowrootmode=open><b title='a\"b'>x</b></template></p>"
    waits = {"/css": "h1:not(:empty)", "/text": "text=late", "/shadow": """b[title='a"b']"""}
    site.pages = {"/css": late, "/text": late, "/shadow": "<h1>there</h1>" + hidden}
    mistyped = {"/square": "h1[id=a", "/round": "h1:not(.b"}
    waits |= mistyped
    site.pages |= dict.fromkeys(mistyped, "<h1 id=a>mistyped</h1>")
    body = f"""
    def start(self):
        return [Request(self.start_urls[0] + p[1:], wait_for=css) for p, css in {waits}.items()]
    def parse(self, response):
        yield {{"text": response.get("h1")}}
    """
    project.spider(site.url(), body=body, settings={"max_attempts": 1})
    project.crawl(code=3)
    assert sorted(item["text"] for item in project.items()) == ["late", "late", "there"]
    assert {row["url"] for row in project.failed()} == {*map(site.url, mistyped)}


def test_signing_in_and_what_carries_over(project, site):
    cookies = ["sid=1; HTTPOnly", "old=1", "kept=1"]
    site.pages = {
        "/login": "<form method=post action=/in><input id=password name=p><button>in</button>",
        "/in": lambda hit: redirect("/home", set_cookie=cookies if hit.body == b"p=pw" else []),
        "/home": "<p id=account>me</p><script>sessionStorage.a = localStorage.a = 'token';"
        "document.cookie = 'old=; max-age=0'; document.cookie = 'sid=2'</script>",
        "/": script("show([document.cookie, sessionStorage.a, localStorage.a])"),
    }
    body = """
    async def login(self):
        await self.fetch(Request(self.start_urls[0] + "login", actions=self.sign_in))
    async def sign_in(self, page):
        await page.fill("#password", "pw")
        await page.click("button")
        await page.wait_for_selector("#account")
    def start(self):
        yield Request(self.start_urls[0], render=True)
    def parse(self, response):
        yield {"text": response.get("h1")}
    """
    project.spider(site.url(), body=body)
    project.crawl()
    assert project.items() == [{"text": "kept=1,,token"}]
    assert sorted(site.last("/").headers["cookie"].split("; ")) == ["kept=1", "sid=1"]


def test_an_infinite_scroll_is_captured_and_reparsed_with_no_browser(project, site):
    site.pages = {f"/api?page={n}": json.dumps([2 * n, 2 * n + 1]) for n in range(4)}
    site.pages |= {"/api?page=1": redirect("/moved"), "/moved": "[2, 3]"}
    site.pages["/"] = "<a href=/shop>shop</a>"
    site.pages["/shop"] = "<img src=/logo>" + script("""
        let page = 0, busy;
        const more = async () => {
          if (busy || page == 4) return;
          busy = await (busy = fetch('/api?page=' + page++));
          document.body.insertAdjacentHTML('beforeend', '<p style="height: 2000px">x');
          busy = false;
        };
        fetch('/other'); more(); onscroll = more""")
    body = """
    def parse(self, response):
        return response.follow_all(
            "a", self.shop, capture="/api*", actions=self.scroll, screenshot=True
        )
    async def scroll(self, page):
        while await page.locator("p").count() < 4:
            await page.mouse.wheel(0, 3000)
    def shop(self, response):
        products = [one for answer in response.captured for one in answer.json()]
        yield {"products": products, "png": response.screenshot, "p": len(response.css("p"))}
    """
    project.spider(site.url(), body=body)
    project.crawl()
    [item] = project.items()
    assert (item["products"], item["p"], site.hits["/logo"]) == ([*range(8)], 4, 1)
    assert Path(item["png"]).read_bytes().startswith(b"\x89PNG")
    site.log.clear()
    project.spider(site.url(), body=body.replace('"p":', '"again":'))
    project.crawl("reparse", "job", env=NO_BROWSER)
    item["again"] = item.pop("p")
    assert (project.items(), site.log) == ([item], [])


def test_site_renders_an_empty_shell_or_names_the_way_out(project, site):
    site.pages["/"] = script("show('Fresh pears')")
    words = ("site", "-a", f"url={site.url()}")
    assert "and Chromium" in project.crawl(*words, "--job", "bare", env=NO_BROWSER).stderr
    project.crawl(*words)
    [line] = project.crawl("export", "site", "-o", "-").stdout.splitlines()
    assert "Fresh pears" in json.loads(line)["text"]


@pytest.mark.parametrize(
    ("mode", "wanted"), [("auto", "....-"), ("always", "....."), ("never", "-----")]
)
def test_site_renders_what_a_script_has_yet_to_fill(project, site, mode, wanted):
    shells = [
        "<div id=app>Loading...</div>",
        "<p>Please wait…</p>",
        "<div></div><footer>All rights reserved</footer>",
        "<noscript>This needs scripts</noscript>",
        "<h1>A short page</h1>",
    ]
    for n, shell in enumerate(shells):
        fill = f"<script>document.body.innerHTML = '<p>Filled {n}'</script>"
        site.pages[f"/{n}"] = f"<body>{shell}{fill}"
    site.pages["/"] = "".join(f"<a href=/{n}>link</a>" for n in range(5))
    project.crawl("site", "-a", f"url={site.url()}", "-s", "delay=0", "-a", f"render={mode}")
    texts = project.crawl("export", "site", "-o", "-").stdout
    assert "".join("." if f"Filled {n}" in texts else "-" for n in range(5)) == wanted


RENDER = """
def start(self):
    return [Request(url, render=True) for url in self.start_urls]
def parse(self, response):
    yield {"url": response.request.url, "body": response.content.hex(), "text": response.get("h1")}
    yield from response.follow_all("a", render=True)
"""


def rendered(project, site, field):
    return {item["url"].removeprefix(site.url("")): item[field] for item in project.items()}


def test_what_is_not_a_web_page_comes_as_it_was_sent(project, site):
    files = {
        "/json": reply(b'{"a": "<b>"}', content_type="application/json"),
        "/mislabelled": reply(b'{"a": "<b>"}'),
        "/xml": reply(b"<feed><a/></feed>", content_type="application/xml"),
        "/text": reply(b"caf\xe9 <b>", content_type="text/plain; charset=latin1"),
        "/csv": reply(b"a,b\r\n", content_type="text/csv"),
        "/pdf": reply(b"%PDF-1.4", content_type="application/pdf"),
        "/zip": reply(b"PK\3\4", content_type="application/zip"),
        "/attached": reply(b"<p>x", content_disposition="attachment"),
        "/nothing": reply(b"", 204),
    }
    site.pages = files | {
        "/to-json": script("location = '/json'"),
        "/to-pdf": script("location = '/pdf'"),
        "/later-pdf": script("setTimeout(() => location = '/pdf', 50)"),
        "/to-zip": script("location = '/zip'"),
        "/to-csv": script("show('saving'); onload = () => location = '/csv'"),
    }
    project.spider(*map(site.url, site.pages), body=RENDER)
    project.crawl()
    expected = {path: body.hex() for path, (_, _, body) in files.items()}
    bodies = rendered(project, site, "body")
    assert b"<h1>saving" in bytes.fromhex(bodies.pop("/to-csv"))
    led = ("/to-json", "/to-pdf", "/later-pdf", "/to-zip")
    assert bodies == expected | {path: expected[f"/{path.partition('-')[2]}"] for path in led}


def test_a_slow_api_is_waited_for_or_asked_again(project, site):
    later = "setTimeout(() => fetch('/api/2').then(r => r.text()).then(show), 50)"
    pages = {
        "/slow": fetching("/api/0"),
        "/stuck": fetching("/api/1"),
        "/chained": script(f"fetch('/api/0').then(() => {later})"),
    }
    site.pages = {path: f"{page}<p>menu" for path, page in pages.items()} | {
        "/api/0": slowly(4.6, "data"),
        "/api/1": in_turn(slowly(30), "data"),
        "/api/2": slowly(3, "data"),
    }
    project.spider(*map(site.url, pages), body=RENDER, settings={"read_timeout": 5})
    project.crawl()
    assert rendered(project, site, "text") == dict.fromkeys(pages, "data")
    assert [site.hits[path] for path in pages] == [1, 2, 1]


@pytest.mark.parametrize(("address", "loads"), [("/poll?at=", 1), ("/poll/", 2)])
def test_a_long_poll_is_known_by_a_second_load(project, site, address, loads):
    polling = script(f"const poll = () => fetch('{address}' + Math.random()); poll().catch(poll)")
    site.pages = {"/": f"{polling}<a href=/next>next</a>", "/next": f"{polling}text"}
    site.pages["/robots.txt"], site.default = "", slowly(30)
    project.spider(site.url(), body=RENDER, settings={"read_timeout": 2})
    assert "a request unanswered" in project.crawl().stderr
    assert (site.hits["/"], site.hits["/next"]) == (2, loads)
