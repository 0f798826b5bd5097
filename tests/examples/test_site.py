"""Which pages `site` finds and keeps."""

import ast
import gzip
import json

import pytest
from project import ROOT
from website import links, redirect, reply

import crawler

XML, TEXT = {"content_type": "application/xml"}, {"content_type": "text/plain"}


def crawl(project, site, *words, start="/", code=0):
    project.crawl("site", "-a", f"url={site.url(start)}", "-s", "delay=0", *words, code=code)
    return sorted(item["url"].removeprefix(site.url("")) for item in crawler.items("site"))


def urlset(*urls):
    return f"<urlset>{''.join(f'<url><loc>{url}</loc></url>' for url in urls)}</urlset>"


@pytest.mark.parametrize(
    "start", ["/next", "/sitemap.xml", "/index.xml.gz", "/llms.txt", "/feed", "/commented", "/home"]
)
def test_every_page_is_found(project, site, new_site, start):
    other, pages = new_site("127.0.0.2"), ["/2031/05/a", "/b"]
    listed = urlset(*map(site.url, pages), other.url())
    index = f"<sitemapindex><sitemap><loc>{site.url('/sitemap.xml')}</loc></sitemap></sitemapindex>"
    site.pages = {
        pages[0]: "<p>A<link rel=next href=/b>" if start == "/next" else "<p>A",
        "/b": "<p>B",
        "/next": redirect(pages[0]),
        "/sitemap.xml": reply(listed, **XML),
        "/commented": reply(f"<?xml version='1.0'?><!-- not a <feed> -->{listed}", **XML),
        "/index.xml.gz": reply(gzip.compress(index.encode()), content_type="application/gzip"),
        "/llms.txt": reply("# Site\n\n- [A](/2031/05/a): first\n- [B](b)", **TEXT),
        "/feed": reply(
            '<feed xml:base="/2031/"><entry xml:base="05/"><link href="a"/></entry>'
            '<entry><link href="../b"/></entry></feed>',
            **XML,
        ),
        "/home": "<link rel=alternate type=application/atom+xml href=/feed>",
    }
    assert crawl(project, site, start=start) == pages
    assert not other.log


def test_the_sitemaps_of_robots_txt_are_read_within_include(project, site):
    site.default = lambda hit: f"<p>{hit.path}"
    site.pages["/robots.txt"] = reply(f"Sitemap: {site.url('/map.xml')}", **TEXT)
    site.pages["/map.xml"] = reply(urlset(site.url("/docs/orphan"), site.url("/shop")), **XML)
    crawl(project, site, "--limit", 1, start="/docs/")
    assert crawl(project, site, "-s", "include=/docs/*", start="/docs/") == [
        "/docs/",
        "/docs/orphan",
    ]


def test_a_missing_robots_txt_is_no_news(project, site):
    site.pages["/"] = "<p>Home"
    said = project.crawl("site", "-a", f"url={site.url()}", "-s", "delay=0").stderr
    assert "0 failed, 1 item." in said and len(said.splitlines()) == 1


def test_a_feeds_links_follow_xml_base():
    feed = '<feed><entry xml:base="2031/05/"><link href="a"/></entry></feed>'
    for parse in (lambda r: r.follow_all("link"), lambda r: r.follow(r.select("link")[0])):
        [request] = crawler.parse_html(parse, feed).requests
        assert request.url == "https://example.com/2031/05/a"


@pytest.mark.parametrize("words", [[], ["-a", "chunks=500"]])
def test_of_equal_copies_the_canonical_one_is_kept(project, site, words):
    copy = (
        "<link rel=canonical href=/latest/auth><p>Sign <a href=tokens#a>in</a> <a href=#b>now</a>"
    )
    site.pages = dict.fromkeys(["/v1/auth", "/latest/auth"], copy)
    site.pages |= dict.fromkeys(["/v1/tokens", "/latest/tokens"], "")
    site.pages["/v0/auth"] = "<link rel=canonical href=/latest/auth><p>An older way"
    site.pages["/"] = links("/v0/auth", "/v1/auth", "/_sources/auth.rst.txt")
    assert crawl(project, site, *words) == ["/", "/latest/auth", "/v0/auth"]


def test_keep_follows_pages_that_it_does_not_keep(project, site):
    site.pages = {"/": links("/tags"), "/tags": links("/posts/1", "/a"), "/posts/1": "1", "/a": "a"}
    assert crawl(project, site, "-a", "keep=/posts/*,/a") == ["/a", "/posts/1"]


@pytest.mark.parametrize("word", ["keep=posts", "chunks=big", "chunks=0", "render=yes"])
def test_a_bad_argument_is_refused(project, site, word):
    assert word.partition("=")[2] in project.refusal("site", "-a", f"url={site.url()}", "-a", word)


def test_a_program_runs_it_by_name_and_gets_what_the_page_states(site):
    site.pages["/"] = (
        "<html lang=fr><title>T</title><meta property=og:description content=D>"
        "<meta property=article:published_time content=2031-05-01><p>Text"
        '<script type=application/ld+json>{"dateModified": "2031-05-02"}</script>'
    )
    assert crawler.run("site", args={"url": site.url()}, settings={"delay": 0}).exit_code == 0
    [item] = crawler.items("site")
    stated = [item[name] for name in ("language", "description", "published", "modified")]
    assert stated == ["fr", "D", "2031-05-01", "2031-05-02"]


@pytest.mark.parametrize("name", ["site", "links"])
def test_it_uses_only_public_names(name):
    nodes = [*ast.walk(ast.parse((ROOT / "spiders" / f"{name}.py").read_text()))]
    ours = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("crawler")]
    assert {node.module for node in ours} == {"crawler"}
    assert {alias.name for node in ours for alias in node.names} <= {*crawler.__all__}
    private = [n for n in nodes if isinstance(n, ast.Attribute) and n.attr.startswith("_")]
    assert {ast.unparse(node.value) for node in private} <= {"self"}


def texts():
    return {item["url"]: item["text"] for item in crawler.items("site")}


@pytest.mark.parametrize(
    ("html", "expected"),
    [
        ("log<sub>2</sub>8 m<span style='vertical-align: super'>2</span>", "log~2~8 m^2^"),
        ("<span style='color:red; text-decoration: line-through'>$20</span> $9", "~~$20~~ $9"),
        ("<div class=line-through><p>Old<p>price</div>New", "~~Old~~\n\n~~price~~\n\nNew"),
        ("A <img src=/a.png alt='' width=800 height=600>", "A ![](/a.png)"),
        ("<figure><img src=/a.png alt=''><figcaption>A</figure>", "![](/a.png)\n\nA"),
        ("A<img src=/a.png alt='' width=800 height=2><img src=/b.png alt=''>", "A"),
    ],
    ids=["shifted", "struck", "struck-blocks", "large", "captioned", "decoration"],
)
def test_what_only_its_looks_say_is_marked(project, site, html, expected):
    site.pages["/"] = f"<main>{html}</main>"
    crawl(project, site)
    assert texts()[site.url()].replace(site.url(""), "").replace("\\", "") == expected


@pytest.mark.parametrize("words", [[], ["-a", "chunks=500"], ["-a", "content=main"]])
def test_without_leaves_elements_out_and_still_follows_their_links(project, site, words):
    site.pages["/"] = (
        f"<body class=en><main><p>Keep</p><p class=ad>Buy <b class=ad>now</b>{links('/a')}"
    )
    site.pages["/a"] = "<main><p>More"
    assert "-a without='p['" in project.refusal(
        "site", "-a", f"url={site.url()}", "-a", "without=p["
    )
    crawl(project, site, "-a", "without=body.en .ad, .ad .ad", *words)
    assert texts() == {site.url(): "Keep", site.url("/a"): "More"}


def test_without_changes_no_later_search():
    def parse(response):
        [card] = response.select("div")
        yield {"card": card.markdown(without="main i"), "none": card.markdown(without="div")}
        yield {"page": response.markdown(without="b"), "all": response.markdown()}

    items = crawler.parse_html(parse, "<main><div><b>A</b> <i>B</i></div></main>").items
    assert items == [{"card": "**A**", "none": ""}, {"page": "*B*", "all": "**A** *B*"}]


def test_dates_and_counters_in_json_ld_are_no_change_but_a_price_is(project, site):
    def night(day, price, *flags):
        stated = {
            "dateModified": f"2031-05-0{day}",
            "interactionStatistic": [{"userInteractionCount": day}],
            "offers": {"price": price, "priceValidUntil": f"2032-05-0{day}"},
        }
        site.pages["/"] = f"<p>Text<script type=application/ld+json>{json.dumps(stated)}</script>"
        crawl(project, site, *flags)
        assert next(iter(crawler.items("site")))["json_ld"] == [stated]
        return [[*change.get("_before", ())] for change in crawler.items("site", changes=True)]

    night(1, 9)
    assert night(2, 9, "--refresh") == []
    assert night(3, 8, "--refresh") == [["json_ld"]]


def test_chunks_are_cut_alike_on_every_port():
    page = "".join(f"<p><a href=/{n}>{n % 7}</a> {'word ' * (n % 13)}" for n in range(200))

    def cuts(port):
        parse = lambda response: response.chunks(400)
        chunks = crawler.parse_html(parse, page, url=f"http://localhost:{port}/").items
        assert all(len(chunk["text"]) <= 400 and f":{port}/" in chunk["text"] for chunk in chunks)
        return [chunk["text"].replace(f":{port}/", "/") for chunk in chunks]

    assert cuts(81) == cuts(8000) == cuts(8001) == cuts(43210)
