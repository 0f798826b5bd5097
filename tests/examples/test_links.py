"""The `links` example on a site with errors of every kind, and beside LinkChecker."""

import csv
import shutil
import ssl
import subprocess

import httpx
import pytest
import trustme
from conftest import need
from website import Raw, links, redirect, reply, slowly

import crawler

QUICK = ["-s", "delay=0", "-s", "backoff_base=0.02", "-s", "read_timeout=1", "-s", "max_attempts=2"]
MALFORMED = "http://[bad/"
PAGE = """
<link rel=stylesheet href=/no.css><link rel=stylesheet href=/css/site.css>
<link rel=preconnect href=/unasked><script src=/no.js></script>
<img src=/no.png srcset="/ok,1.png 1x, /no2.png 2x"><img src="data:image/gif;base64,R0lGODlh">
<iframe src=/no-frame></iframe><video src=/no.mp4><track src=/no.vtt></video>
<p style="background: url('/no3.png')"><style>p { background: url(/no4.png) }</style>
"""
CSS = '@import "no5.css"; /* url(unasked) */ p { background: url( "no6.png" ) }'
MISSING = "/no.css /no.js /no.png /no2.png /no-frame /no.mp4 /no.vtt /no3.png /no4.png /r1 /r2 /404"


def run(project, site, *words, start="/", code=3):
    return project.crawl("links", "-a", f"url={site.url(start)}", *QUICK, *words, code=code).stderr


def check(project, site, *words, **options):
    run(project, site, *words, **options)
    return {i["url"]: (i["status"], i["cause"], i["found_on"]) for i in crawler.items("links")}


@pytest.fixture
def errors(site, new_site):
    """Fills `site`, and gives the rows that it should have."""
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    trustme.CA().issue_cert("127.0.0.1").configure_cert(context)
    other, dead, sick, untrusted = new_site(), new_site(), new_site(), new_site(tls=context)
    dead.stop()
    sick.default = reply("", 500)
    other.pages = {"/": links("/unasked"), "/back": redirect(site.url("/hidden"))}
    failing = {
        site.url("/500"): (500, "HTTP 500"),
        site.url("/slow"): (None, "read timeout"),
        site.url("/loop"): (302, "redirect loop"),
        other.url("/404"): (404, "HTTP 404"),
        dead.url(): (None, "cannot connect"),
        sick.url(): (None, "robots.txt gives HTTP 500"),
        untrusted.url(): (None, "bad certificate"),
        MALFORMED: (None, "not a valid URL"),
    }
    sound = other.url(), other.url("/back"), "/barred", "mailto:?subject=hi", "javascript:go()"
    site.pages = {
        "/": PAGE + links(*failing, *sound, "/r1", "/r2", "/404"),
        "/robots.txt": reply("User-agent: *\nDisallow: /barred", content_type="text/plain"),
        "/css/site.css": reply(CSS, content_type="text/css"),
        "/ok,1.png": reply("<a href=/unasked>", content_type="image/png"),
        "/hidden": links("/no7"),
        "/500": reply("", 500),
        "/slow": slowly(3),
        "/loop": redirect("/loop"),
        **dict.fromkeys(["/r1", "/r2"], redirect("/404")),
    }
    missing = dict.fromkeys(MISSING.split(), "/") | {"/no7": "/hidden"}
    missing |= dict.fromkeys(["/css/no5.css", "/css/no6.png"], "/css/site.css")
    rows = {site.url(path): (404, "HTTP 404", site.url(on)) for path, on in missing.items()}
    return rows | {url: (*why, site.url()) for url, why in failing.items()}


def test_every_failure_is_a_row_and_a_refresh_sees_what_changed(project, site, errors):
    assert check(project, site) == errors
    site.pages |= {"/slow": "", "/404": "", "/hidden": reply("", 410)}
    for path in ("/slow", "/404", "/r1", "/r2", "/no7"):
        del errors[site.url(path)]
    found = check(project, site, "--refresh")
    [back] = [url for url in found if url.endswith("/back")]
    assert found == errors | {back: (410, "HTTP 410", site.url())}


def test_it_finds_all_that_linkchecker_finds(project, site, errors):
    command = [need(shutil.which("linkchecker"), "linkchecker"), "--check-extern", "--no-warnings"]
    project.write("rc", "[checking]\nmaxrequestspersecond=1000\n")
    site.pages["/robots.txt"][1]["LinkChecker"] = "unthrottled"
    words = ["--config=rc", "--timeout=1", "--no-status", "--output=csv", site.url()]
    home = {"HOME": str(project.folder)}
    report = subprocess.run([*command, *words], capture_output=True, text=True, env=home).stdout
    rows = csv.DictReader((x for x in report.splitlines() if x[:1] != "#"), delimiter=";")
    names = [row["urlname"] for row in rows if row["valid"] == "False"]
    ours = check(project, site)
    assert len(names) > 15
    assert [name for name in names if not any(url.endswith(name) for url in ours)] == []


def test_a_new_dead_link_does_not_keep_a_removed_page_and_a_lost_host_is_not_awaited(
    project, site, new_site
):
    other = new_site()
    other.pages["/"] = lambda hit: other.stop() or Raw([])  # once it has given robots.txt
    site.pages = {"/": links("/old"), "/old": links("/404")}
    assert [*check(project, site)] == [site.url("/404")]
    site.pages["/"] = links(other.url())
    assert [*check(project, site, "--refresh")] == [other.url()]


def test_a_body_that_is_not_parsed_is_not_downloaded(project, site, new_site):
    sent = []

    def large(kind, framing):
        def parts():
            yield b"HTTP/1.1 200 OK\r\nContent-Type: %s\r\n%s\r\n\r\n" % (kind, framing)
            for _ in range(80):
                sent.append(1)
                yield bytes(2**20)

        return lambda hit: Raw(parts())

    other = new_site()
    other.pages["/"] = large(b"text/html", b"Connection: close")
    site.pages["/file"] = large(b"application/zip", b"Content-Length: %d" % (80 * 2**20))
    site.pages["/"] = links("/file", "/file?utm_source=x", other.url())
    assert check(project, site, code=0) == {}
    assert site.hits == {"/": 1, "/file": 1} and other.hits == {"/": 1}
    assert len(sent) < 40  # what the sockets' buffers took


@pytest.mark.parametrize(
    ("broken", "words", "code"), [(10, "10 broken", 3), (0, "no broken links", 0)]
)
def test_the_exit_code_summary_and_report_agree(project, site, broken, words, code):
    site.pages["/"] = links(*(f"/{n}" for n in range(broken)))
    for said in (run(project, site, code=code), run(project, site, code=code)):
        assert words in said and "Warning" not in said
    project.crawl("report", "links", "-o", "report.html")
    report = (project.folder / "report.html").read_text()
    assert words in report and ("Fine" in report) == (not broken)


def test_include_limits_the_walk_and_not_the_checks(project, site):
    site.pages["/docs/"] = links("/docs/a", "/shop", "/shop#no", "/gone") + "<img src=/no.png>"
    site.pages |= {"/docs/a": links("/gone2"), "/shop": links("/unasked")}
    run(project, site, "--limit", 1, start="/docs/", code=0)
    found = check(project, site, "-s", "include=/docs/*", start="/docs/")
    assert found.keys() == {*map(site.url, ["/gone", "/gone2", "/no.png", "/shop#no"])}


def test_the_urls_of_a_sitemap_are_checked(project, site):
    entries = "".join(f"<url><loc>{site.url(path)}</loc></url>" for path in ("/a", "/gone"))
    site.pages = {"/map.xml": f"<urlset>{entries}</urlset>", "/a": links("/gone2")}
    assert check(project, site, start="/map.xml").keys() == {site.url("/gone"), site.url("/gone2")}


@pytest.mark.parametrize("why", ["cannot connect", "HTTP 404", "-s robots=false", "lists no URL"])
def test_checking_nothing_is_an_error(project, site, why):
    if why == "cannot connect":
        site.stop()
    elif why == "-s robots=false":
        site.pages = {"/robots.txt": "User-agent: *\nDisallow: /", "/": "fine"}
    elif why == "lists no URL":
        site.pages["/"] = "<urlset><url><loc>http://127.0.0.2:9/</loc></url></urlset>"
    said = run(project, site, code=1)
    assert why in said and "nothing could be checked" in said and "no broken" not in said
    if why == "-s robots=false":
        run(project, site, "--refresh", "-s", "robots=false", code=0)


def test_newer_attributes_are_checked(project, site):
    ways = [
        "<meta property=og:image content={}>",
        "<meta name=twitter:image content={}>",
        "<link rel=preload as=image imagesrcset='{} 2x'>",
        "<svg><use href={} /></svg>",
        "<svg><image xlink:href={} /></svg>",
        "<img data-src={}>",
        "<style>p {{ background: image-set('data:,' 1x, '{}' 2x) }}</style>",
    ]
    site.pages["/"] = "".join(way.format(f"/{n}") for n, way in enumerate(ways))
    site.pages["/"] += "<meta property=og:image:width content=600><meta name=description content=a>"
    assert check(project, site).keys() == {site.url(f"/{n}") for n in range(len(ways))}


def test_accept_passes_only_other_sites(project, site, new_site):
    other = new_site()
    other.pages = {"/a": reply("", 403), "/b": reply("", 999)}
    site.pages = {"/": links("/a", *map(other.url, ["/a", "/b", "/c"])), "/a": reply("", 403)}
    assert check(project, site, "-a", "accept=403,999").keys() == {site.url("/a"), other.url("/c")}


def test_fragments_are_checked_with_one_request_for_each_page(project, site, db):
    sound = ["/a#id", "/a#name", "/a#caf%C3%A9", "/a#top", "/a#", "/a#:~:text=x", "/a#/route"]
    sound += ["/old#id", "/image#x", "#own"]
    site.pages = {
        "/": "<p id=own>" + links(*sound, "/a#no", "/old#lost", "#nor", "/gone#x", "/b"),
        "/a": slowly(0.3, "<p id=id><a name=name></a><p id=caf&eacute;>"),
        "/b": links("/a#no", "/gone"),
        "/old": redirect("/c"),
        "/c": "<p id=id>",
        "/image": reply("", content_type="image/png"),
    }

    def broken(*words):
        site.log.clear()
        run(project, site, *words)
        assert set(site.hits.values()) == {1}
        return {item["url"].removeprefix(site.url("")) for item in crawler.items("links", db=db)}

    assert broken() == {"/a#no", "/old#lost", "/#nor", "/gone"}
    graph = [*crawler.items("links", db=db, links=True)]
    for target in ("/a#no", "/gone"):
        pages = {link["from"] for link in graph if link["to"] == site.url(target)}
        assert pages == {site.url(), site.url("/b")}
    site.pages["/a"] = "<p id=no><a name=name></a><p id=caf&eacute;>"
    assert broken("--refresh") == {"/a#id", "/old#lost", "/#nor", "/gone"}
    project.crawl("reparse", "links", code=3)
    assert len([*crawler.items("links", db=db)]) == 4


def test_body_types_hold_for_a_transport_too():
    class Job(crawler.Spider):
        def start(self):
            for kind in ("html", "csv"):
                yield crawler.Request(f"https://example.com/text/{kind}", body_types="text/html")

        def parse(self, response):
            yield {"url": response.url, "size": len(response.content)}

    def answer(request):
        headers = {"content-type": f"{request.url.path[1:].upper()}; charset=utf-8"}
        return httpx.Response(200, headers=headers, content=bytes(100_000))

    crawler.run(Job, transport=httpx.MockTransport(answer), settings={"robots": False})
    assert {i["url"][-3:]: i["size"] for i in crawler.items("job")} == {"tml": 100_000, "csv": 0}


def test_a_page_may_name_its_future_address(project, site, new_site):
    public = new_site("127.0.0.2")
    head = "<link rel=canonical href={0}><meta property=og:url content={0}>"
    site.pages = {
        "/": head.format(public.url()) + links("/new/index.html", "/old"),
        "/new/index.html": head.format(public.url("/project/new/")),
        "/old": head.format(public.url("/elsewhere")),
    }
    assert check(project, site).keys() == {public.url("/elsewhere")}


@pytest.mark.parametrize(("folder", "local"), [("", ""), ("/docs", ""), ("/docs", "/docs")])
@pytest.mark.parametrize("start", ["/", "/sitemap.xml"])
def test_links_to_an_alias_are_checked_here(project, site, new_site, folder, local, start):
    public = new_site("127.0.0.2")
    there = lambda path: public.url(folder + path)
    site.pages = {
        f"{local}/": links(there("/new?a=1#part"), there("/new?a=1#no"), there("")),
        f"{local}/new?a=1": f"<p id=part><img src={there('/no.png')}>",
        f"{local}/sitemap.xml": reply(
            f"<urlset><url><loc>{there('/')}</loc></url></urlset>", content_type="text/xml"
        ),
    }
    rows = check(project, site, "-a", f"alias={there('/')}", start=local + start)
    assert rows.keys() == {site.url(f"{local}/new?a=1#no"), site.url(f"{local}/no.png")}
    assert not public.log


def test_an_alias_must_be_a_url(project, site):
    said = project.refusal("links", "-a", f"url={site.url()}", "-a", "alias=example.com")
    assert "'example.com'" in said
